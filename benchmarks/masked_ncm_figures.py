"""Rebuilds Figures 1 to 8 of "Neural Causal Models Under Markov Equivalence".

python benchmarks/masked_ncm_figures.py          # default settings, under 15 minutes on one core
python benchmarks/masked_ncm_figures.py --full   # the paper's settings, which take many hours

Each run is appended to runs.jsonl as it ends, and the same command resumes from there.
"""

import argparse
import json
import time
import warnings
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from tqdm import tqdm

import maskedncm_fast as mf
from masked_ncm_report import GRAPHS, METHODS, write_report


class Case(NamedTuple):
    full: bool
    graph: str
    dimensions: int
    data_set: int
    method: str
    start: int


def grid(options):
    axes = options.graphs, options.dimensions, range(options.data_sets), options.methods
    for graph, dimensions, data_set, method in product(*axes):
        starts = 1 if method == "exact" else options.starts
        if graph == "barley" and (dimensions > 1 or (options.full and data_set)):
            continue
        for start in range(1 if graph == "barley" and options.full else starts):
            yield Case(options.full, graph, dimensions, data_set, method, start)


@lru_cache(maxsize=1)
def data_for(full, graph, dimensions, data_set):
    rows = 10**6 if graph == "barley" else 10**4 if dimensions == 1 else 10**5
    gap = 0.2 if full and graph == "barley" else 0.1
    data = mf.simulate(graph, rows=rows, dimensions=dimensions, min_gap=gap, seed=data_set)
    return data, mf.bound(data.data, data.graph, data.truth.query, method="exact")


def settings(case):
    paper = "paper" if case.dimensions == 1 else "paper_8d"
    preset = paper if case.full else "default"
    if case.method == "sampled_dags":
        return {
            "config": mf.SampledDagsConfig.preset(preset, dags=5 if case.graph == "barley" else 3)
        }
    if case.method == "feedforward":
        return {"config": preset}
    return {"config": "paper", "search": "policy"} if case.full and case.method != "exact" else {}


def run(case):
    data, exact = data_for(*case[:4])
    truth, began = data.truth, time.process_time()
    options = {"method": case.method, "seed": case.start, "progress": False, **settings(case)}
    found = mf.bound(data.data, data.graph, truth.query, **options)
    record = {**case._asdict(), "seconds": time.process_time() - began}
    for name, bounds in ("", found), ("exact_", exact), ("true_", truth):
        record |= {f"{name}lower": bounds.lower, f"{name}upper": bounds.upper}
    assert data.graph.has_member(found.lower_dag) and data.graph.has_member(found.upper_dag)
    masks = {name: found.to_dict()[name] for name in ("lower_dag", "upper_dag")}
    return {**record, "warned": bool(found.warnings), **(masks if case.graph == "chain" else {})}


def finished_runs(path):
    """What an earlier command left, less a last line that it was stopped in the middle of."""
    text = path.read_text() if path.exists() else ""
    if text and not text.endswith("\n"):
        path.write_text(text := text[: text.rfind("\n") + 1])
    records = map(json.loads, text.splitlines())
    return {Case(*(record[name] for name in Case._fields)): record for record in records}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--full", action="store_true", help="use the paper's settings")
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--dimensions", nargs="+", type=int, choices=[1, 8], default=[1, 8])
    parser.add_argument("--data-sets", type=int, default=5)
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--out", type=Path, help="by default, a folder in benchmarks/results")
    options = parser.parse_args(arguments)
    name = "masked_ncm_full" if options.full else "masked_ncm"
    folder = options.out or Path(__file__).with_name("results") / name
    cases = list(grid(options))
    if not cases:
        parser.error("these options leave nothing to run")

    folder.mkdir(parents=True, exist_ok=True)
    done = finished_runs(folder / "runs.jsonl")
    with (folder / "runs.jsonl").open("a") as log, warnings.catch_warnings():
        warnings.simplefilter("ignore", mf.MaskedNCMWarning)  # the tables count them
        for case in tqdm([case for case in cases if case not in done], unit="run", disable=None):
            done[case] = run(case)
            print(json.dumps(done[case]), file=log, flush=True)
    print(write_report(pd.DataFrame([done[case] for case in cases]), folder))


if __name__ == "__main__":
    main()
