"""The regression gate: fails when a kernel or job has become slower than its committed figure.

A figure is a workload's best time over that of a fixed yardstick timed between its runs, on one
thread. Noise only ever adds time, so the best of many runs is steady on a busy machine. Ratios
still differ between processors, so figures are kept by processor and instruction set.
"""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIGURES = HERE / "figures.json"
ALLOWED = 1.3
# A workload over one of these limits is timed again in a new process, since memory layout and
# neighbours on the machine can hold one process back for its whole life. The first limits are
# tighter, because a yardstick that was held back would hide a slowdown.
RETRIES_ABOVE = [1.15] * 3 + [ALLOWED] * 5
RECORDING_RUNS = 6


class Timings:
    """The best times of the workloads and of the yardstick, over any number of processes."""

    def __init__(self, planted=None):
        self.planted, self.seconds, self.yardstick = planted, {}, math.inf

    def add(self, names):
        """Times these workloads, or all, in a new process. Returns what it said."""
        command = [sys.executable, str(HERE / "measure.py"), *names]
        command += ["--plant", self.planted] if self.planted else []
        run = json.loads(subprocess.check_output(command).splitlines()[-1])
        self.yardstick = min(self.yardstick, run["yardstick"])
        for name, seconds in run["seconds"].items():
            self.seconds[name] = min(seconds, self.seconds.get(name, math.inf))
        return run

    def ratios(self):
        return {name: seconds / self.yardstick for name, seconds in self.seconds.items()}


def stored():
    return json.loads(FIGURES.read_text()) if FIGURES.exists() else {}


def check(names=(), planted=None):
    """Prints a table, and returns whether the gate passes."""
    timings = Timings(planted)
    run = timings.add(names)
    figures = stored().get(run["processor"], {}).get(run["isa"], {})

    def above(limit):
        return [n for n, ratio in timings.ratios().items() if ratio > limit * figures.get(n, ratio)]

    for limit in RETRIES_ABOVE:
        if suspects := above(limit):
            timings.add(suspects)

    slower = above(ALLOWED)
    print(f"{run['processor']}, {run['isa']}")
    for name, ratio in timings.ratios().items():
        change = f"{ratio / figures[name]:.2f} of its figure" if name in figures else "no figure"
        print(f"  {name:<44}{ratio:8.3f}  {change}{'  SLOWER' * (name in slower)}")
    if not figures:
        print("This processor has no figures, so the gate passes. --update records them.")
    if slower:
        print(f"Over {ALLOWED}x slower: {', '.join(slower)}. If that is meant, run --update.")
    if unwatched := [] if names else run["unused_kernels"]:
        print(f"No workload calls {', '.join(unwatched)}. Add one in {HERE / 'workloads'}.")
    return not slower and not unwatched


def update(names):
    timings = Timings()
    for _ in range(RECORDING_RUNS):
        run = timings.add(names)
    figures = stored()
    by_isa = figures.setdefault(run["processor"], {})
    kept = by_isa.get(run["isa"], {}) if names else {}
    by_isa[run["isa"]] = kept | {name: float(f"{r:.4g}") for name, r in timings.ratios().items()}
    FIGURES.write_text(json.dumps(figures, indent=2, sort_keys=True) + "\n")
    print(f"Recorded {len(timings.seconds)} figures in {FIGURES}")


def self_test():
    """Runs the gate 20 times as it is, and 10 times with one workload slowed by half."""
    first = Timings().add(())
    names = sorted(stored()[first["processor"]][first["isa"]])
    passed = sum(check() for _ in range(20))
    slowed = [names[trial * len(names) // 10] for trial in range(10)]
    caught = sum(not check([name], planted=name) for name in slowed)
    print(f"Passed {passed} of 20 clean runs, and caught {caught} of 10 planted slowdowns.")
    return passed == 20 and caught == 10


def main():
    parser = argparse.ArgumentParser(prog="python benchmarks/gate", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these workloads")
    parser.add_argument("--update", action="store_true", help="record this processor's figures")
    parser.add_argument("--plant", metavar="NAME", help="make one workload take 1.5x its time")
    parser.add_argument("--self-test", action="store_true", help=self_test.__doc__)
    options = parser.parse_args()
    if options.update:
        return update(options.names)
    return 0 if (self_test() if options.self_test else check(options.names, options.plant)) else 1


sys.exit(main())
