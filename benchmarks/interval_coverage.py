"""How often `confidence=0.95` covers the true range, and how wide it is.

    python benchmarks/interval_coverage.py
    python benchmarks/interval_coverage.py --relearn --resamples 39
    python benchmarks/interval_coverage.py --learn

Each graph has four regional canonical models, and each model 25 data sets of 2,000 rows. The ideal
interval knows the true errors of the two bounds, from further data sets, and adds their 97.5th
percentiles.
"""

import argparse
import warnings

import numpy as np

import maskedncm_fast as mf

GRAPHS = ("chain", "clique", "square", "kite", "barley")
MODELS, SETS, FURTHER_SETS, ROWS = 4, 25, 100, 2000


def trials(name, seed, options):
    """For each data set: whether it is covered, its width, the ideal width and the true range's."""
    simulation = mf.simulate(name, rows=(SETS + FURTHER_SETS) * ROWS, seed=seed)
    truth = simulation.truth
    tables = [simulation.data[at : at + ROWS] for at in range(0, len(simulation.data), ROWS)]
    points = [mf.bound(t, simulation.graph, truth.query, method="exact") for t in tables[SETS:]]
    below = np.quantile([point.lower - truth.lower for point in points], 0.975)
    above = np.quantile([truth.upper - point.upper for point in points], 0.975)
    ideal = np.mean([point.upper - point.lower for point in points]) + below + above
    graph = None if options.learn or options.relearn else simulation.graph
    settings = {"confidence": 0.95, "relearn": options.relearn, "resamples": options.resamples}
    if graph is None:
        settings["learning"] = mf.CpdagConfig(penalty=options.penalty)
    for number, table in enumerate(tables[:SETS]):
        result = mf.bound(table, graph, truth.query, method="exact", seed=number, **settings)
        low, high = result.interval
        is_covered = low <= truth.lower + 1e-12 and truth.upper <= high + 1e-12
        yield is_covered, high - low, ideal, truth.upper - truth.lower


def show(name, found):
    covered, width, ideal, true_width = np.mean(found, axis=0)
    beyond = (width - true_width) / (ideal - true_width)
    print(f"| {name} | {covered:.1%} | {width / ideal:.2f} | {beyond:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learn", action="store_true", help="learn the graph, and hold it fixed")
    parser.add_argument("--penalty", type=float, default=1.0)
    parser.add_argument("--relearn", action="store_true")
    parser.add_argument("--resamples", type=int)
    parser.add_argument("--graphs", nargs="+", default=GRAPHS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    print("| Graph | Covered | Width over the ideal | The same, beyond the true range |")
    everything = []
    for name in options.graphs:
        found = [trial for seed in range(MODELS) for trial in trials(name, seed, options)]
        show(name, found)
        everything += found
    show(f"all {len(everything)}", everything)


if __name__ == "__main__":
    main()
