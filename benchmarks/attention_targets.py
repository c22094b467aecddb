"""The attention method's accuracy, and its speed against the first release, turn by turn.

MASKEDNCM_DATA=FOLDER python benchmarks/attention_targets.py [PART ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import harness
import maskedncm_fast as mf
from gate.pin import ROOT, built_checkout

RELEASE = "fd041a1"


class Worker:
    """A process that runs jobs in one checkout."""

    def __init__(self, checkout, clock, script="attention_worker.py"):
        self.clock = clock
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name(script), clock],
            env={**os.environ, "PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self("kite", 1000, 0)  # so that no timing includes an import

    def __call__(self, network, rows, seed, **options):
        job = {"network": network, "rows": rows, "seed": seed, **options}
        print(json.dumps(job), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def column(jobs, name):
    return np.array([job[name] for job in jobs])


def report_ratio(measure, pairs, name, at_least):
    ours, theirs = zip(*pairs, strict=True)
    own, other = (np.median(column(side, name)) for side in (ours, theirs))
    steps = " and ".join(f"{np.median(column(side, 'steps')):,.0f}" for side in (ours, theirs))
    errors = " and ".join(f"{column(side, 'error').mean():.4f}" for side in (ours, theirs))
    detail = (
        f"{harness.duration(own)}; release {harness.duration(other)}. {len(pairs)} data sets, "
        f"{steps} steps, mean errors {errors}"
    )
    harness.report(measure, other / own, at_least=at_least, unit="x", detail=detail)


def whole_jobs(ours, release, barley, seeds):
    for worker in (ours, release):
        worker(barley, 2000, 0, config={"most_steps": 1})  # imports what only this network needs
    for rows, target in ((100_000, 12), (2000, 30)):
        pairs = [(ours(barley, rows, seed), release(barley, rows, seed)) for seed in seeds]
        report_ratio(f"Barley with its own states, {rows:,} rows", pairs, "seconds", target)


def steps_alone(ours, release, barley, seeds):
    """With nothing held out, both sides take the same steps on the same batches."""
    short = {"most_steps": 200}
    for label, network, target in (("its own states", barley, 2), ("two states", "barley", 1)):
        pairs = [
            (
                ours(network, 100_000, seed, config={**short, "held_out": 0}),
                release(network, 100_000, seed, config=short),
            )
            for seed in seeds
        ]
        report_ratio(f"The step alone, Barley with {label}", pairs, "seconds_a_step", target)
    pairs = [(ours("barley", 10**6, seed), release("barley", 10**6, seed)) for seed in seeds]
    report_ratio("Barley with two states, 1,000,000 rows", pairs, "seconds", 1)


def accuracy(ours, release, barley, seeds):
    for rows, target in ((2000, 0.025), (100_000, None)):
        errors, counted = (
            column([ours(barley, rows, seed, method=method) for seed in seeds], "error")
            for method in ("attention", "exact")
        )
        detail = (
            f"{len(errors)} data sets, mean {errors.mean():.4f}, {np.sum(errors > 0.025)} above "
            f'0.025; "exact" has {counted.max():.4f}, mean {counted.mean():.4f}'
        )
        measure = f"Barley with its own states, {rows:,} rows: worst error against the truth"
        harness.report(measure, errors.max(), at_most=target, detail=detail)
    distances = [
        np.subtract(*(ours(name, rows, seed, method=m)["ends"] for m in ("attention", "exact")))
        for name, rows in (("barley", 100_000), ("clique", 10_000), ("kite", 10_000))
        for seed in seeds
    ]
    measure = 'Two-state Barley, clique and kite: largest distance from "exact"'
    detail = f"{len(distances)} data sets"
    harness.report(measure, np.abs(distances).max(), at_most=0.005, detail=detail)


def start_up(ours, release, barley, seeds):
    case = mf.simulate("kite", rows=2000)
    with tempfile.TemporaryDirectory() as folder:
        table, graph = Path(folder, "table.csv"), Path(folder, "graph.txt")
        case.data.to_csv(table, index=False)
        mf.write_graph(case.graph, graph)
        command = [sys.executable, "-m", "maskedncm_fast", "bound", table, "--graph", graph]
        command += ["--query", str(case.truth.query), "--method"]

        def seconds(method):
            before = sum(os.times()[2:4])
            elapsed = harness.timed(subprocess.check_output, [*command, method])[1]
            return elapsed if ours.clock == "perf_counter" else sum(os.times()[2:4]) - before

        own, exact = np.median([[seconds("attention"), seconds("exact")] for _ in seeds], axis=0)
    measure = "`maskedncm bound` on 2,000 rows, whole process: attention over exact"
    detail = f"{harness.duration(own)}; exact {harness.duration(exact)}"
    harness.report(measure, own / exact, at_most=1.5, unit="x", detail=detail)


PARTS = {part.__name__: part for part in (whole_jobs, steps_alone, accuracy, start_up)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--data-sets", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--release", type=Path, help="a built checkout; by default git builds one")
    parser.add_argument(
        "--processor-time",
        action="store_true",
        help="in place of the clock's, for one thread on a busy machine",
    )
    options = parser.parse_args()
    if "MASKEDNCM_DATA" not in os.environ or set(options.parts) - set(PARTS):
        parser.error("set MASKEDNCM_DATA to the folder of public networks, and name known parts")
    barley = str(Path(os.environ["MASKEDNCM_DATA"], "networks", "barley.bif.gz"))
    seeds = range(options.first_seed, options.first_seed + options.data_sets)
    clock = "process_time" if options.processor_time else "perf_counter"
    ours, release = Worker(ROOT, clock), Worker(options.release or built_checkout(RELEASE), clock)
    for name in options.parts or PARTS:
        PARTS[name](ours, release, barley, seeds)
    print(f"{harness.processor()}\n\n{harness.table()}")


if __name__ == "__main__":
    main()
