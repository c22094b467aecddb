"""How often `check` rejects a true graph, and one that lacks an edge worth 0.1."""

import argparse
import os
import warnings
from pathlib import Path

import numpy as np

import check_cases
import maskedncm_fast as mf

DESIGNS = {
    "8 binary variables": {"states": (2, 2)},
    "8 variables of 2 to 4 states": {},
    "20 variables of 2 to 4 states": {"nodes": 20},
    "Up to 5 parents": {"nodes": 10, "most_parents": 5},
    "Many rare states": {"nodes": 12, "concentration": 0.2, "states": (2, 5)},
    "Sampling weights": {"design": "sampling_weights"},
    "200 clusters of 25": {"design": "cluster"},
    "300 rows, up to 8 states": {"rows": 300, "concentration": 0.4, "states": (2, 8)},
    "Two latent variables": {"nodes": 10, "hidden": 2},
}
NETWORKS = {"alarm": 5000, "insurance": 1000, "hepar2": 5000}


def cause_varies(data, graph, arc):
    """Whether the arc's tail varies, given its head's parents, as much as a coin of 0.15."""
    is_upper = (data[arc[0]] >= (data[arc[0]].max() + 1) // 2) * 1.0
    parents = [data[a] for a, b in graph.directed if b == arc[1]] or [is_upper * 0]
    return (is_upper - is_upper.groupby(parents).transform("mean")).var() >= 0.15 * 0.85


def false_alarms(seeds, design):
    cases = (check_cases.case(seed, **design) for seed in seeds)
    return (
        f"{np.mean([not mf.check(data, graph, **own).passed for data, graph, own, _ in cases]):.1%}"
    )


def power(seeds, design):
    outcomes = []
    for seed in seeds:
        data, graph, options, arc = check_cases.case(seed, lacks_edge=True, **design)
        result = mf.check(data, graph, **options)
        is_named = not result.passed and {*result.tests.loc[0, ["a", "b"]]} == {*arc}
        outcomes.append((not result.passed, is_named, cause_varies(data, graph, arc)))
    failed, named, varies = np.transpose(outcomes)
    where_it_varies = f"{failed[varies].mean():.1%} of {varies.sum()}"
    return [f"{failed.mean():.1%}", where_it_varies, f"{named[failed].mean():.1%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.data_sets)
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    print("| Design | True graph | An edge missing | Where its cause varies | Right pair named |")
    print("| --- | --- | --- | --- | --- |")
    for label, design in DESIGNS.items():
        # An edge at a latent variable, or in a few rows, need leave no trace.
        found = [""] * 3 if design.keys() & {"rows", "hidden"} else power(seeds, design)
        print(f"| {label} | {false_alarms(seeds, design)} | {' | '.join(found)} |", flush=True)
    for name, rows in NETWORKS.items() if "MASKEDNCM_DATA" in os.environ else ():
        path = Path(os.environ["MASKEDNCM_DATA"], f"networks/{name}.bif.gz")
        case = mf.simulate(path, rows=rows * len(seeds), tables="network", seed=seeds[0])
        parts = (case.data[start : start + rows] for start in range(0, len(case.data), rows))
        share = np.mean([not mf.check(part, case.graph).passed for part in parts])
        print(f"| {name.title()}, {rows:,} rows | {share:.1%} | | | |", flush=True)


if __name__ == "__main__":
    main()
