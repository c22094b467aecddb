"""`learn_cpdag` on wide tables, turn by turn with the release, in processor time on one thread.

    python benchmarks/wide_classes.py
    python benchmarks/wide_classes.py --columns 1000 --sets 1 --no-release
    MASKEDNCM_DATA=FOLDER python benchmarks/wide_classes.py --networks andes pigs

Each table has its own random network, with three arcs for every two nodes, or is drawn from a
published one. Each side runs in a process of its own, which also reports its peak memory.
"""

import argparse
import gc
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import class_designs as designs

RELEASE = "fd041a1"
ROOT = Path(__file__).resolve().parents[1]
TABLES = {"free tables": designs.dirichlet_table, "additive": designs.logistic_table}


def measure(kind, columns, rows, seed):
    import maskedncm_fast as mf

    if kind in TABLES:
        data, arcs = designs.wide_table(columns, rows, seed, table=TABLES[kind])
        true_class = mf.Graph(data.columns, arcs).cpdag()
    else:
        from structure_accuracy import sample

        data, true_class = sample(kind, rows, seed)
    mf.learn_cpdag(data.iloc[:100, :70])  # so that no import is timed
    gc.collect()  # nor the collection of what the imports left
    start = time.process_time()
    learned = mf.learn_cpdag(data)
    seconds = time.process_time() - start
    found, truth = (g.to_networkx().edges for g in (learned, true_class))
    distance = len({frozenset(arc) for arc in set(found) ^ set(truth)})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, distance, peak / (2**20 if sys.platform == "darwin" else 2**10)


def measured_in(checkout, *task):
    settings = {**os.environ, "PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "--task", json.dumps(task)]
    return json.loads(subprocess.check_output(command, env=settings))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=300)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--sets", type=int, default=3, help="of each kind")
    parser.add_argument("--networks", nargs="+", help="published ones, in place of random ones")
    parser.add_argument("--no-release", action="store_true")
    parser.add_argument("--task", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.task:
        print(json.dumps(measure(*json.loads(options.task))))
        return
    from gate.pin import built_checkout

    sides = [ROOT] if options.no_release else [ROOT, built_checkout(RELEASE)]
    print("| Mechanisms | Now: time, distance, memory | The release | Speed-up |")
    for kind in options.networks or TABLES:
        tasks = [(kind, options.columns, options.rows, 100 + n) for n in range(options.sets)]
        means = np.mean([[measured_in(side, *task) for side in sides] for task in tasks], axis=0)
        cells = [f"{took:.2f} s, {distance:.1f}, {peak:.0f} MB" for took, distance, peak in means]
        gain = "" if options.no_release else f"{means[1, 0] / means[0, 0]:.1f}x"
        print(f"| {kind} | {' | '.join(cells)} | {gain} |", flush=True)


if __name__ == "__main__":
    main()
