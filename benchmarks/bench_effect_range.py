"""The error of `effect_range` on data from a known class, and its time beside one `effect`.

python benchmarks/bench_effect_range.py [--data-sets N] [--first-seed N]

The treatment t, three variables a, b and c, and the outcome y are all adjacent, and the four others
cause y. So any subset of the three can be t's parents, which makes eight adjustment sets.
"""

import argparse
import warnings
from functools import cache, partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import harness
import maskedncm_fast as mf

OTHERS = ("a", "b", "c")
CLASS = mf.Graph(
    [*OTHERS, "t", "y"],
    directed=[(name, "y") for name in (*OTHERS, "t")],
    undirected=list(combinations((*OTHERS, "t"), 2)),
)
SHIFTS = np.array([0.7, -0.5, 0.4])  # of the others, for each unit of t
SUBSETS = [list(own) for size in range(4) for own in combinations(range(3), size)]
ROWS = 4000


def response(shape, t, x):
    if shape == "linear":
        return t + x @ [1, 0.8, 0.6]
    return np.tanh(2 * t) + t * x[:, 0] / 2 + np.sin(x[:, 0]) + x[:, 1] + x[:, 2] ** 2 / 2


def draw(treatment, shape, seed, rows=ROWS):
    rng = np.random.default_rng(seed)
    t = rng.normal(size=rows) if treatment == "dose" else rng.integers(2, size=rows)
    x = t[:, None] * SHIFTS + rng.normal(size=(rows, 3))
    y = response(shape, t, x) + rng.normal(size=rows)
    return pd.DataFrame(x, columns=OTHERS).assign(t=t, y=y)


def levels(treatment):
    return [-0.5, 0.5] if treatment == "dose" else [0, 1]


@cache
def true_range(treatment, shape):
    """Given t the others are independent, so each that is not its parent follows its new value."""
    x = draw(treatment, shape, 0, 10**6)[list(OTHERS)].to_numpy()
    noise, effects = np.random.default_rng(1).normal(size=x.shape), []
    for parents in SUBSETS:
        is_parent = np.isin(range(3), parents)
        low, high = (
            response(shape, t, np.where(is_parent, x, t * SHIFTS + noise)).mean()
            for t in levels(treatment)
        )
        effects.append(high - low)
    return np.array([min(effects), max(effects)])


def errors(treatment, shape, seeds):
    """Of the worse end, in the outcome's sd, and whether the interval holds the true range."""
    truth = true_range(treatment, shape)
    for seed in seeds:
        data = draw(treatment, shape, seed)
        found = mf.effect_range(data, "t", "y", CLASS, at=levels(treatment))
        error = np.abs([found.lower, found.upper] - truth).max() / data["y"].std()
        yield error, found.interval[0] <= truth[0] and truth[1] <= found.interval[1]


@pytest.mark.parametrize("shape", ["linear", "curved"])
@pytest.mark.parametrize("treatment", ["binary", "dose"])
def bench_effect_range(benchmark, treatment, shape):
    ((error, _),) = errors(treatment, shape, [1000])
    case = f"a {treatment} treatment and a {shape} outcome"
    harness.report(f"`effect_range`'s worse end in the outcome's sd, {case}", error, at_most=0.1)
    arguments = draw(treatment, shape, 1000), "t", "y"
    ours = partial(mf.effect_range, *arguments, CLASS, at=levels(treatment))
    one = {"effect": partial(mf.effect, *arguments, at=levels(treatment))}
    seconds, baseline = harness.interleave(benchmark, ours, one, rounds=3, warm_up=False)
    harness.report(
        f"`effect_range` over 8 sets against one `effect`, {case}",
        seconds / baseline["effect"],
        at_most=3,
        unit="x",
        detail=f"{harness.duration(seconds)}; effect {harness.duration(baseline['effect'])}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    seeds = range(options.first_seed, options.first_seed + options.data_sets)
    for treatment in "binary", "dose":
        for shape in "linear", "curved":
            found, held = np.array(list(errors(treatment, shape, seeds))).T
            print(
                f"{treatment}, {shape}: true range {true_range(treatment, shape).round(2)}, mean "
                f"error {found.mean():.3f}, worst {found.max():.3f}, held {held.sum():.0f}"
            )
