"""Rows of the results table, and the interleaved timing behind each ratio."""

import ctypes
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class Row:
    measure: str
    figure: str
    target: str = ""
    met: bool | None = None
    detail: str = ""


ROWS: list[Row] = []


def report(measure, value, *, at_least=None, at_most=None, unit="", detail=""):
    """Add one figure to the table. A missed target is marked there, and fails nothing."""
    target, met = "", None
    if at_least is not None:
        target, met = f"{at_least:,g}{unit} or more", bool(value >= at_least)
    if at_most is not None:
        target, met = f"{at_most:,g}{unit} or less", bool(value <= at_most)
    figure = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    ROWS.append(Row(measure, figure + unit, target, met, detail))


def duration(seconds):
    for unit, size in (("h", 3600), ("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            count = seconds / size
            return f"{count:,.0f} {unit}" if count >= 100 else f"{count:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def keep_freed_memory():
    """Otherwise one side pays for handing the other's memory back, and for faulting in its own."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, mmap_max = -1, -4
        mallopt(trim_threshold, -1)
        mallopt(mmap_max, 0)


def seconds_of(work, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def timed(function, *arguments, **options):
    """(the result, the seconds that it took)."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


_MEMORY_PROBE = """
import ctypes, gc, pathlib, re
import maskedncm_fast as mf
{setup}
def kilobytes(field):
    return int(re.search(field + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
gc.collect()
ctypes.CDLL(None).malloc_trim(0)  # or the work could hide in memory that the setup freed
pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets the peak
before = kilobytes("VmRSS")
{work}
print((kilobytes("VmHWM") - before) * 1024 / 1e6)
"""


def peak_megabytes(setup, work):
    """How far `work` raises a new process's resident memory after `setup`. Both are source code."""
    if sys.platform != "linux":
        pytest.skip("reads the process's memory from /proc")
    command = [sys.executable, "-c", _MEMORY_PROBE.format(setup=setup, work=work)]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent).split()[-1])


def interleave(benchmark, ours, baselines: dict[str, Callable], rounds, repeats=1, warm_up=True):
    """Median seconds of `ours` and of each baseline, timed turn by turn."""
    times = {name: [] for name in baselines}

    def time_baselines():
        for name, baseline in baselines.items():
            times[name].append(seconds_of(baseline, repeats))

    for work in [ours, *baselines.values()] if warm_up else []:
        work()
    benchmark.pedantic(lambda: seconds_of(ours, repeats), setup=time_baselines, rounds=rounds)
    benchmark.extra_info.update(baseline_seconds=times, repeats=repeats)
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    return benchmark.stats.stats.median / repeats, medians


@contextmanager
def threads(count):
    """Run torch and the kernels on this many threads."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def processor():
    """The processor's name, with the numbers that tell its generations apart."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    numbers = ", ".join(f"{key} {facts[key]}" for key in keys if key in facts)
    name = facts.get("model name") or platform.processor() or platform.machine()
    return f"{name} ({numbers})" if numbers else name


def table():
    lines = ["| Measure | Result | Target | Detail |", "| --- | --- | --- | --- |"]
    for row in ROWS:
        target = f"{row.target}: **missed**" if row.met is False else row.target
        cells = [text.replace("|", "\\|") for text in (row.measure, row.figure, target, row.detail)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
