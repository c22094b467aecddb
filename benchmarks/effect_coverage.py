"""How often does the 95% interval of `effect` hold the true average effect?

python benchmarks/effect_coverage.py [--data-sets N] [--first-seed N] [--rows N]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import maskedncm_fast as mf


def linear(x):
    return 0.8 * x[0] - 0.5 * x[1] + 0.3 * x[2], 1.5 * x[0] - x[1] + 0.5 * x[3], 2 + 0 * x[0]


def curved(x):
    logit = np.sin(2 * x[0]) + 0.4 * x[1] ** 2 - 0.6 + 0.4 * x[2]
    return logit, 2 * np.sin(2 * x[0]) + x[1] ** 2 + x[2] * x[3], 1 + x[0] + np.abs(x[3])


def steps(x):
    logit = 1.5 * (x[0] > 0.3) - (x[1] < -0.5) - 0.4 + 0.6 * np.sign(x[2] * x[3])
    return logit, 2.0 * (x[0] > 0.3) - (x[1] < -0.5) + np.sign(x[2] * x[3]), 1.0 + (x[4] > 0)


def many_weak(x):
    total = x.sum(0) / len(x) ** 0.5
    return 0.7 * total, total, 0.5 + 0.3 * x[0]


def poor_overlap(x):
    return 2 * x[0] + x[1], np.exp(0.6 * x[0]) + x[1], 1 + 0.5 * x[0] + 0.2 * x[0] ** 2


def rare_treatment(x):
    return x[0] * 0.7 - 2.7, x[0] + np.tanh(2 * x[1]), 1 - 0.5 * x[1]


# Each gives the logit of treatment, the mean outcome without it, and its effect.
DESIGNS = {
    "linear": (linear, 5, "normal"),
    "curved": (curved, 6, "normal"),
    "steps": (steps, 6, "normal"),
    "20 weak confounders": (many_weak, 20, "normal"),
    "poor overlap": (poor_overlap, 4, "normal"),
    "rare treatment": (rare_treatment, 4, "normal"),
    "heavy-tailed, uneven noise": (linear, 5, "heavy"),
    "binary outcome": (curved, 6, "binary"),
}


def draw(design, rows, rng):
    """A table, and the true effect for each of its rows."""
    functions, width, noise = DESIGNS[design]
    x = 0.95 * rng.normal(size=(width, rows)) + 0.3 * rng.normal(size=rows)
    logit, control, effect = functions(x)
    t = rng.random(rows) < expit(logit)
    if noise == "binary":
        control, effect = expit(control - 1), expit(control - 1 + effect) - expit(control - 1)
        y = (rng.random(rows) < control + t * effect).astype(int)
    elif noise == "heavy":
        y = control + t * effect + rng.standard_t(3, rows) * (0.5 + t) * np.exp(0.3 * x[0])
    else:
        y = control + t * effect + rng.normal(size=rows)
    return pd.DataFrame(x.T).add_prefix("x").assign(t=t, y=y), effect


def run(data_sets, first_seed, rows):
    truths = {name: draw(name, 10**6, np.random.default_rng(0))[1].mean() for name in DESIGNS}
    for seed in range(first_seed, first_seed + data_sets):
        design, rng = list(DESIGNS)[seed % len(DESIGNS)], np.random.default_rng(seed)
        data, effects = draw(design, rows or rng.choice([200, 500, 2000]), rng)
        found = mf.effect(data, treatment="t", outcome="y")
        low, high = found.interval
        yield {
            "design": design,
            "covered": low <= truths[design] <= high,
            "bias": found.ate - truths[design],
            "mean error": abs(found.ate - truths[design]),
            "half-width": (high - low) / 2,
            "√PEHE": np.sqrt(np.mean((found.row_effects - effects) ** 2)),
            "overlap warning": any("overlap" in warning for warning in found.warnings),
            "false alarm": any("caused by" in warning for warning in found.warnings),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--rows", type=int, help="by default 200, 500 or 2,000, at random")
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    table = pd.DataFrame(run(**vars(parser.parse_args())))
    print(table.groupby("design").mean().to_string(float_format="{:.3f}".format))
    covered = table["covered"]
    print(f"Covered: {covered.sum()} of {len(table)}, {covered.mean():.1%} ± {covered.sem():.1%}")
