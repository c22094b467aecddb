"""How far the ranges under hidden causes can be trusted. Each part prints a table."""

import argparse
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import instrument_cases as instrument
import maskedncm_fast as mf

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from random_models import random_case, random_graph, random_model, y0_identifies


def models(count, first):
    """On exact tables. In every fifth model, some states cannot occur under some causes."""
    rows = []
    for seed in range(first, first + count):
        model, kind, query, truth = random_case(seed, positive=seed % 5 > 0)
        start = time.process_time()
        b = mf.bound(model.table(), model.graph, query, weights="n")
        outside = not b.lower - 1e-7 <= truth <= b.upper + 1e-7
        rows.append(
            (kind, outside, not b.fitted, b.sharp, b.identified, time.process_time() - start)
        )
        if outside or not b.fitted:
            print(f"Seed {seed}: the truth is {truth}, and {b}")
    table = pd.DataFrame(rows, columns=["kind", "outside", "rejected", "sharp", "identified", "s"])
    table = pd.concat(
        [
            table,
            table.assign(kind="~ all"),
            table.query("~identified").assign(kind="~ not identified"),
        ]
    )
    return table.groupby("kind").agg(
        models=("s", "size"),
        outside=("outside", "sum"),
        rejected=("rejected", "sum"),
        sharp=("sharp", "mean"),
        median_seconds=("s", "median"),
        most_seconds=("s", "max"),
    )


def identification(count, first):
    """Against the y0 library, with one or two treatments, and a condition in every other query."""
    rows, config = [], mf.ResponseTypesConfig(most_cells=256, starts=0)
    for seed in range(first, first + count):
        rng = np.random.default_rng(seed)
        model = random_model(rng, *random_graph(rng, int(rng.integers(4, 7)), most_pairs=5))
        x = str(rng.choice([name for name in model.parents if model.descendants(name)]))
        y = str(rng.choice(model.descendants(x)))
        first_other, second_other, *_ = map(
            str, rng.permutation(sorted(model.parents.keys() - {x, y}))
        )
        do = dict.fromkeys([x, first_other][: 1 + (seed % 3 == 0)], 1)
        given = dict.fromkeys([second_other][: seed % 2], 0)
        query, world = mf.Query({y: 1}, do=do, given=given), model.world(**do)
        b = mf.bound(model.table(), model.graph, query, weights="n", config=config)
        truth = model.mean(world[y], world[second_other] == 0 if given else True)
        error = max(abs(b.lower - truth), abs(b.upper - truth)) if b.identified else np.nan
        rows.append((y0_identifies(model, do, y, given), b.identified, error))
    table = pd.DataFrame(rows, columns=["y0", "ours", "error"])
    return table.groupby(["y0", "ours"])["error"].agg(queries="size", greatest_error="max")


def coverage(count, first):
    """Of the whole true range by the 95% interval, and by plain percentiles, on 500 rows."""
    rows = []
    for strength, compliers in instrument.COMPLIERS.items():
        chances, rng = instrument.distribution(compliers), np.random.default_rng(first)
        low, high = instrument.linprog_range(chances)
        for seed in range(count):
            table = instrument.table(rng.multinomial(500, chances))
            asked = instrument.GRAPH, instrument.EFFECT
            b = mf.bound(table, *asked, weights="n", confidence=0.95, seed=seed)
            percentiles = np.quantile(b.resamples.ranges, [0.025, 0.975], axis=0).diagonal()
            held = [own[0] <= low and high <= own[1] for own in (b.interval, percentiles)]
            rows.append((strength, *held, np.ptp(b.interval), high - low, not b.fitted))
    columns = ["instrument", "held", "by percentiles", "width", "true width", "rejected"]
    return pd.DataFrame(rows, columns=columns).groupby("instrument", sort=False).mean()


def discovered(count, first):
    """The effect of the top third against the bottom third, along every arrow that is found."""
    tables = {
        n: mf.simulate(n, rows=2000, seed=first).data for n in ("fc", "er(4,6,4)", "er(12,50,10)")
    }
    if folder := os.environ.get("MASKEDNCM_DATA"):
        tables["Sachs"] = mf.read_table(Path(folder) / "sachs/sachs_observational.csv")
    rows = []
    for name, data in tables.items():
        structure = mf.discover(data)
        for a, b in structure.graph.directed[:count]:
            query = mf.Query({b: 2}, do={a: 2}) - mf.Query({b: 2}, do={a: 0})
            start = time.process_time()
            found = mf.bound(data, structure, query, bins=3)
            seconds, is_typed = time.process_time() - start, found.method == "response_types"
            rows.append((name, 1, is_typed, found.sharp, found.fitted, seconds))
    table = pd.DataFrame(
        rows, columns=["table", "answered", "by types", "sharp", "fitted", "seconds"]
    )
    return table.groupby("table", sort=False).sum()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (models, identification, coverage, discovered)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--count", type=int, default=1000, help="of models, data sets or arrows")
    parser.add_argument("--first", type=int, default=10_000, help="seed")
    options = parser.parse_args()
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    for part in options.parts:
        print(parts[part](options.count, options.first).to_string(float_format="{:.3g}".format))
