"""`discover` beside DirectLiNGAM, FLOP, RCD and CAM-UV, on data from outside its own generator.

    MASKEDNCM_DATA=FOLDER python benchmarks/discovery_outside.py [--seeds 5] [--cases PATTERN]

Each run is appended to a file as it ends, and is not repeated. Delete that file after changing a
method. None of these seeds was used for tuning, but the stored data sets were.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import discovery_methods as methods
import maskedncm_fast as mf
from discovery_cases import CASES, cause_effect_pairs, distance, f1

METHODS = ("discover", "DirectLiNGAM", "FLOP", "RCD", "CAM-UV")
SLOW = ("RCD", "CAM-UV")  # their kernel tests take time that grows with the square of the rows
FIRST_SEED, PAIRS = 500, "Cause-effect pairs"
KINDS = ("directed", "undirected", "bidirected")


def edges_by(method, table, options):
    """Lists of named pairs by kind, or None when the time runs out."""
    if method == "discover":
        graph = mf.discover(table).graph
        return {kind: getattr(graph, kind) for kind in KINDS}
    rows = table.iloc[: options.slow_rows] if method in SLOW else table
    try:
        answer = methods.by_peer(rows, 0, method, options.limit)
    except methods.OutOfTime:
        return None
    lines = answer.arcs & False if answer.undirected is None else answer.undirected
    matrices = answer.arcs, np.triu(lines), np.triu(answer.links)
    return {
        kind: [[table.columns[v] for v in pair] for pair in np.argwhere(matrix)]
        for kind, matrix in zip(KINDS, matrices, strict=True)
    }


class Runs:
    def __init__(self, options):
        self._options = options
        lines = options.out.read_text().splitlines() if options.out.exists() else []
        self._done = dict(map(json.loads, lines))

    def get(self, method, name, table):
        """The edges and the seconds, or the reason that there are none."""
        key = f"{method}|{name}"
        if key not in self._done:
            if method not in self._options.methods:
                return "not run"
            started = time.process_time()
            edges = edges_by(method, table, self._options)
            self._done[key] = edges, time.process_time() - started
            with self._options.out.open("a") as file:
                print(json.dumps([key, self._done[key]]), file=file)
        edges, seconds = self._done[key]
        if edges is None:
            return f"over {seconds:.0f} s"
        return SimpleNamespace(seconds=seconds, **{k: [*map(tuple, edges[k])] for k in KINDS})


def graph_cell(runs, method, name, seeds):
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        table, truth = CASES[name](seed)
        if isinstance(found := runs.get(method, f"{name}|{seed}", table), str):
            if not rows:
                return found
            break
        claimed, real = ({*map(frozenset, graph.bidirected)} for graph in (found, truth))
        counts = len(claimed & real), len(claimed), len(real)
        rows.append(
            [distance(found, truth), f1(found.directed, truth.directed), found.seconds, *counts]
        )
    shd, arrows, seconds, right, claimed, real = np.mean(rows, axis=0)
    hidden = f"{claimed:.1f} false hidden causes"
    if real:
        hidden = f"precision {right / max(claimed, 1e-9):.2f}, recall {right / real:.2f}"
    return f"SHD {shd:.1f}, F1 {arrows:.2f}, {hidden}, {seconds:.2f} s, {len(rows)} runs"


def pairs_cell(runs, method):
    rows = []
    for number, (weight, table, truth) in enumerate(cause_effect_pairs()):
        if isinstance(found := runs.get(method, f"{PAIRS}|{number}", table), str):
            return found
        arrow = truth.directed[0]
        rows.append([weight, arrow in found.directed, arrow[::-1] in found.directed])
    weights, *verdicts = np.transpose(rows)
    right, wrong = (np.average(own, weights=weights) for own in verdicts)
    return f"{right:.2f} right, {wrong:.2f} wrong"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cases", default="", help="a pattern for the names of those to show")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS, help="to run")
    parser.add_argument("--limit", type=int, default=60, help="processor seconds for a peer's run")
    parser.add_argument("--slow-rows", type=int, default=500, help="for RCD and CAM-UV")
    default = Path(__file__).with_name("results") / "discovery_outside.jsonl"
    parser.add_argument("--out", type=Path, default=default)
    options = parser.parse_args()
    options.out.parent.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    runs = Runs(options)
    for name in (name for name in (*CASES, PAIRS) if re.search(options.cases, name)):
        seeds = 1 if name == "The light tunnel" else options.seeds
        print(name)
        for method in METHODS:
            cell = (
                pairs_cell(runs, method) if name == PAIRS else graph_cell(runs, method, name, seeds)
            )
            print(f"  {method:<14}{cell}", flush=True)


if __name__ == "__main__":
    main()
