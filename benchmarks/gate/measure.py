"""Times the gate's workloads in this process, and prints the result as JSON."""

import argparse
import gc
import importlib
import json
import os
import sys
import time
import warnings
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

PASSES, SECONDS_PER_VISIT = 4, 0.03


CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def move_to_core(turn):
    """On a shared host, one core is often a third slower than the next for seconds on end."""
    if CORES:
        os.sched_setaffinity(0, [CORES[turn % len(CORES)]])


def workloads():
    found = {}
    for path in sorted((HERE / "workloads").glob("*.py")):
        found |= importlib.import_module(f"workloads.{path.stem}").WORKLOADS
    return found


def yardstick():
    """Fixed work, half vector arithmetic and half interpreter, that uses none of the package."""
    import torch

    matrix, product = torch.ones(128, 128), torch.empty(128, 128)

    def work():
        for _ in range(20):
            torch.mm(matrix, matrix, out=product)
        return sum(number * number for number in range(20_000))

    return work


def seconds(work):
    # Processor time leaves out what other processes take.
    start = time.process_time()
    work()
    return time.process_time() - start


def slowed(work):
    def run():
        deadline = 0.5 * seconds(work) + time.process_time()
        while time.process_time() < deadline:
            pass

    return run


def kernels_called_by(calls):
    """Runs each call once, which also warms it up. Returns the names of kernels (used, all)."""
    from maskedncm_fast._native import cpu

    table, used = cpu._kernels[cpu.instruction_set()], set()
    originals = dict(table)
    for name, kernel in originals.items():
        table[name] = lambda *a, name=name, kernel=kernel: used.add(name) or kernel(*a)
    for call in calls:
        call()
    table.update(originals)
    return used, {name for name in originals if not name.startswith("probe_")}


def main():
    import harness
    from maskedncm_fast import _native

    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--plant")
    options = parser.parse_args()
    if _native.obstacle():
        sys.exit(f"The gate times the native kernels, but {_native.obstacle()}.")
    warnings.simplefilter("ignore")
    harness.keep_freed_memory()
    known = workloads()
    if unknown := {*options.names, options.plant} - {*known, None}:
        sys.exit(f"No workload is called {', '.join(unknown)}. There are: {', '.join(known)}.")
    calls = {name: known[name]() for name in options.names or known}
    used, kernels = kernels_called_by(calls.values())
    if options.plant in calls:
        calls[options.plant] = slowed(calls[options.plant])

    fixed, best, unit = yardstick(), dict.fromkeys(calls, float("inf")), float("inf")
    gc.collect()
    gc.freeze()
    # A few workloads alone are watched for longer, to give each a chance of a quiet moment.
    for visit in range(max(PASSES, 24 // len(calls))):
        move_to_core(visit)
        for name, call in calls.items():
            unit = min(unit, seconds(fixed), seconds(fixed))
            times = [seconds(call)]
            while sum(times) < SECONDS_PER_VISIT:
                times.append(seconds(call))
            best[name] = min(best[name], *times)
    result = {
        "processor": harness.processor(),
        "isa": _native.instruction_set(),
        "seconds": best,
        "yardstick": unit,
        "unused_kernels": sorted(kernels - used),
    }
    print(json.dumps(result))


main()
