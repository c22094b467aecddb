"""How often `check` rejects a true graph, and one that lacks an edge worth 0.1."""

import argparse
import warnings

import check_cases
import maskedncm_fast as mf

DESIGNS = {
    "8 binary variables": {"states": (2, 2)},
    "8 variables of 2 to 4 states": {},
    "20 variables of 2 to 4 states": {"nodes": 20},
    "Up to 5 parents": {"nodes": 10, "most_parents": 5},
    "Rare states": {"nodes": 12, "concentration": 0.2, "states": (2, 5)},
    "Sparse: 300 rows, up to 8 states": {"rows": 300, "concentration": 0.4, "states": (2, 8)},
    "Two latent variables": {"nodes": 10, "hidden": 2},
    "Sampling weights": {"design": "sampling_weights"},
    "200 clusters of 25": {"design": "cluster"},
}


def rejections(seeds, **design):
    """The shares of graphs that are rejected, and whose missing edge is the one named."""
    failed = named = 0
    for seed in seeds:
        data, graph, options, extra = check_cases.case(seed, **design)
        result = mf.check(data, graph, **options)
        failed += not result.passed
        named += not result.passed and {*result.tests.loc[0, ["a", "b"]]} == {*(extra or ())}
    return failed / len(seeds), named / len(seeds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.data_sets)
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    print("| Design | True graphs rejected | Graphs that lack an edge | That edge named |")
    print("| --- | --- | --- | --- |")
    for label, design in DESIGNS.items():
        cells = [f"{rejections(seeds, **design)[0]:.1%}", "", ""]
        # An edge at a latent variable, or in a few rows, need leave no trace.
        if not design.keys() & {"rows", "hidden"}:
            cells[1:] = (f"{share:.1%}" for share in rejections(seeds, lacks_edge=True, **design))
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
