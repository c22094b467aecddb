"""Runs the workloads of one checkout, and times them when asked: `worker.py CHECKOUT`.

Each line of its input is a request in JSON, and each line of its output is the answer.
"""

import gc
import importlib
import json
import os
import sys
import time
import warnings
from pathlib import Path

SECONDS_PER_TURN = 0.02
SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def clock():
    """Real time, so that sleeping counts, less the time that other processes kept us waiting."""
    if not SCHEDULER_STATISTICS.exists():
        return time.perf_counter()
    while True:
        before, now = SCHEDULER_STATISTICS.read_text().split()[1], time.perf_counter()
        if before == SCHEDULER_STATISTICS.read_text().split()[1]:
            return now - int(before) / 1e9


class Worker:
    def __init__(self, checkout):
        sys.path[:0] = [str(checkout / part) for part in ("", "benchmarks", "benchmarks/gate")]
        import harness
        from maskedncm_fast._native import cpu

        if cpu.obstacle() or not Path(cpu.__file__).is_relative_to(checkout):
            sys.exit(f"The native kernels of {checkout} are not built.")
        harness.keep_freed_memory()
        self.processor = f"{harness.processor()}, {cpu.instruction_set()}"
        self.kernels, self.used_kernels = cpu._kernels[cpu.instruction_set()], set()
        self.workloads, self.calls = {}, {}
        for path in sorted((checkout / "benchmarks/gate/workloads").glob("*.py")):
            self.workloads |= importlib.import_module(f"workloads.{path.stem}").WORKLOADS

    def describe(self):
        unused = sorted(n for n in self.kernels.keys() - self.used_kernels if "probe_" not in n)
        return {"processor": self.processor, "names": list(self.workloads), "unused": unused}

    def prepare(self, name):
        """Makes the inputs and runs once, which warms up and shows which kernels are called."""
        self.calls[name], originals = self.workloads[name](), dict(self.kernels)
        for kernel, call in originals.items():
            self.kernels[kernel] = lambda *a, k=kernel, f=call: self.used_kernels.add(k) or f(*a)
        self.calls[name]()
        self.kernels.update(originals)
        gc.collect()
        gc.freeze()

    def time(self, name, turn, slowdown=1):
        # On a shared host one core is often a third slower than the next, so both sides take
        # each turn on the same core.
        if CORES:
            os.sched_setaffinity(0, [CORES[turn % len(CORES)]])
        times = []
        while sum(times) < SECONDS_PER_TURN:
            start = clock()
            self.calls[name]()
            deadline = start + slowdown * (clock() - start)
            while (now := clock()) < deadline:
                pass
            times.append(now - start)
        return min(times)


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr  # in case a workload prints
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = "1"
    warnings.simplefilter("ignore")
    del sys.path[0]  # this folder, whose workloads may be another checkout's
    worker = Worker(Path(sys.argv[1]).resolve())
    for request, *arguments in map(json.loads, sys.stdin):
        print(json.dumps(getattr(worker, request)(*arguments)), file=answers, flush=True)
