"""The feed-forward method on Barley against the first release, turn by turn.

MASKEDNCM_DATA=FOLDER python benchmarks/feedforward_targets.py [two_states] [own_states]
"""

import argparse
import os
from pathlib import Path

import harness
from attention_targets import RELEASE, Worker, report_ratio
from gate.pin import ROOT, built_checkout

PARTS = ("two_states", "own_states")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; both by default")
    parser.add_argument("--data-sets", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--release", type=Path, help="a built checkout; by default git builds one")
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine")
    parser.add_argument("--split", action="store_true", help="also time it without the fused step")
    options = parser.parse_args()
    if "MASKEDNCM_DATA" not in os.environ or set(options.parts) - set(PARTS):
        parser.error("set MASKEDNCM_DATA to the folder of public networks, and name known parts")
    barley = str(Path(os.environ["MASKEDNCM_DATA"], "networks", "barley.bif.gz"))
    cases = {
        "two_states": ("Barley with two states", "barley", 10**6, 5),
        "own_states": ("Barley with its own states", barley, 10**5, 10),
    }
    clock = "process_time" if options.processor_time else "perf_counter"
    checkouts = ROOT, options.release or built_checkout(RELEASE)
    ours, release = (Worker(own, clock, "feedforward_worker.py") for own in checkouts)
    for part in options.parts or PARTS:
        label, network, rows, target = cases[part]
        whole, unfused = [], []
        for seed in range(options.first_seed, options.first_seed + options.data_sets):
            job = {"network": network, "rows": rows, "seed": seed}
            whole.append((ours(**job), release(**job)))
            if options.split:
                unfused.append((ours(**job, fused=False), whole[-1][1]))
        report_ratio(f"{label}, {rows:,} rows", whole, "seconds", target)
        if unfused:
            report_ratio(f"{label}, without the fused step", unfused, "seconds", 1)
    print(f"{harness.processor()}\n\n{harness.table()}")


if __name__ == "__main__":
    main()
