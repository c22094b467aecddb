import os
from pathlib import Path

import pytest
import torch

import harness
from maskedncm_fast import _native


def pytest_configure():
    harness.keep_freed_memory()


@pytest.fixture
def compare(benchmark):
    """Times `ours` against the fastest of `baselines`, and reports the ratio with both times."""

    def run(measure, ours, baselines, *, at_least=None, rounds=7, repeats=1, warm_up=True):
        own, others = harness.interleave(benchmark, ours, baselines, rounds, repeats, warm_up)
        times = ", ".join(f"{name} {harness.duration(t)}" for name, t in others.items())
        ratio = min(others.values()) / own
        detail = f"{harness.duration(own)}; {times}"
        harness.report(measure, ratio, at_least=at_least, unit="x", detail=detail)
        return own, others

    return run


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("MASKEDNCM_DATA"):
        pytest.skip("set MASKEDNCM_DATA to the folder of public networks and data")
    return Path(os.environ["MASKEDNCM_DATA"])


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    machine = (
        f"{harness.processor()}, {_native.instruction_set()}, {_native.thread_count()} threads, "
        f"torch {torch.__version__}"
    )
    text = f"{machine}\n\n{harness.table()}\n"
    terminalreporter.write(f"\n{text}\n")
    results = Path(__file__).with_name("results")
    results.mkdir(exist_ok=True)
    (results / "table.md").write_text(text)
