"""The regression gate: fails when a kernel or job has become slower than its committed figure.

A figure is a workload's best time over that of a fixed yardstick timed between its runs, on one
thread. Noise only ever adds time, so the best of many runs is steady on a busy machine. Ratios
still differ between processors, so figures are kept by processor and instruction set.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIGURES = HERE / "figures.json"
ALLOWED = 1.33
# A workload that looks slow is timed again in new processes, since memory layout and neighbours
# on the machine can hold one process back for its whole life.
ATTEMPTS = 6


def measure(names=(), planted=None):
    command = [sys.executable, str(HERE / "measure.py"), *names]
    command += ["--plant", planted] if planted else []
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def stored():
    return json.loads(FIGURES.read_text()) if FIGURES.exists() else {}


def check(names=(), planted=None):
    """Prints a table, and returns whether the gate passes."""
    run = measure(names, planted)
    ratios, figures = run["ratios"], stored().get(run["processor"], {}).get(run["isa"], {})

    def suspects():
        return [name for name in ratios if ratios[name] > ALLOWED * figures.get(name, float("inf"))]

    for _ in range(ATTEMPTS - 1):
        if suspects():
            again = measure(suspects(), planted)["ratios"]
            ratios.update({name: min(ratio, ratios[name]) for name, ratio in again.items()})

    print(f"{run['processor']}, {run['isa']}")
    for name, ratio in ratios.items():
        change = f"{ratio / figures[name]:.2f} of its figure" if name in figures else "no figure"
        print(f"  {name:<44}{ratio:8.3f}  {change}{'  SLOWER' * (name in suspects())}")
    if not figures:
        print("This processor has no figures, so the gate passes. --update records them.")
    if suspects():
        print(f"Over {ALLOWED}x slower: {', '.join(suspects())}. If that is meant, run --update.")
    if unwatched := [] if names else run["unused_kernels"]:
        print(f"No workload calls {', '.join(unwatched)}. Add one in {HERE / 'workloads'}.")
    return not suspects() and not unwatched


def update(names):
    runs = [measure(names) for _ in range(4)]
    figures = stored()
    by_isa = figures.setdefault(runs[0]["processor"], {})
    kept = by_isa.get(runs[0]["isa"], {}) if names else {}
    best = {name: min(run["ratios"][name] for run in runs) for name in runs[0]["ratios"]}
    by_isa[runs[0]["isa"]] = kept | {name: float(f"{r:.4g}") for name, r in best.items()}
    FIGURES.write_text(json.dumps(figures, indent=2, sort_keys=True) + "\n")
    print(f"Recorded {len(best)} figures in {FIGURES}")


def self_test():
    """Runs the gate 20 times as it is, and 10 times with one workload slowed by half."""
    first = measure()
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
