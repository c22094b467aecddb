"""The coverage and error of `effect` for each target, scale, group, dose and study design.

python benchmarks/effect_estimands.py [--data-sets N] [--first-seed N] [--designs NAME ...]
                                      [--doubleml]

`--doubleml` runs DoubleML with gradient boosting on each data set too, turn by turn.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import maskedncm_fast as mf
from effect_designs import DESIGNS, DOSES, data_set, estimands, truths
from maskedncm_fast._core.errors import QuietWarningLog
from maskedncm_fast.data.options import TableOptions
from maskedncm_fast.effects.contrasts import Comparer
from maskedncm_fast.effects.doubly_robust import Averages, Population, fit_models
from maskedncm_fast.effects.options import EffectOptions
from maskedncm_fast.effects.table import read_effect_table
from maskedncm_fast.kernels.choice import choose_run


def by_effect(data, name):
    """What `effect` gives for each estimand. Its models depend on none, so they are fitted once."""
    given = dict(DESIGNS[name].options)
    reading = {key: given.pop(key, None) for key in ("sampling_weights", "cluster")}
    options = EffectOptions(treatment="t", outcome="y", table=TableOptions(**reading), **given)
    run, config, log = choose_run("native", "cpu", 0, False), mf.EffectConfig(), QuietWarningLog()
    table = read_effect_table(data, options, run, log)
    cohort = table.sample(config.fitting_rows, np.random.default_rng(run.seed))
    populations = {own: Population(own.target, own.group) for own in estimands(name)}
    models = fit_models(cohort, table.treatment, config, run)
    averages = Averages(models, table.rows, table.chunks(), list(populations.values()))
    means = {own: averages.means(own) for own in set(populations.values())}
    comparer, found = Comparer(table, options, log), {}
    for own, rows in populations.items():
        if own.scale == "mean":
            found[own] = comparer.mean(means[rows], own.treated)
        else:
            found[own] = comparer.contrast(means[rows], own.control, own.treated, own.scale, rows)
    return found


def check_the_shortcut(name, seed):
    data, last = data_set(name, seed), [e for e in estimands(name) if e.group is None][-1]
    levels = DOSES if "at" in DESIGNS[name].options else range(3)
    pair = {"control": levels[last.control], "treated": levels[last.treated]}
    found = mf.effect(
        data, "t", "y", target=last.target, scale=last.scale, **pair, **DESIGNS[name].options
    )
    np.testing.assert_allclose(by_effect(data, name)[last][:3], [found.estimate, *found.interval])


def describe(estimand, name):
    if estimand.scale == "mean":
        return f"mean at {DOSES[estimand.treated]}"
    group = "" if estimand.group is None else f", group {'abc'[estimand.group]}"
    pair = f", {estimand.treated} against {estimand.control}" * (name == "three labels")
    return f"{estimand.target}, {estimand.scale}{group}{pair}"


def scores(name, seeds, methods):
    for seed in seeds:
        data = data_set(name, seed)
        for method, estimate in methods.items():
            start = time.process_time()
            found = estimate(data, name)
            seconds = time.process_time() - start
            for estimand, (value, low, high, *_) in found.items():
                truth = truths(name)[estimand]
                yield {
                    "method": method,
                    "estimand": describe(estimand, name),
                    "covered": low <= truth <= high if np.isfinite(low) else np.nan,
                    "bias": value - truth,
                    "rmse": (value - truth) ** 2,
                    "half-width": (high - low) / 2,
                    "seconds": seconds,
                }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--doubleml", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    methods = {"effect": by_effect}
    if options.doubleml:
        from effect_doubleml import by_doubleml

        methods["DoubleML"] = by_doubleml
    seeds = range(options.first_seed, options.first_seed + options.data_sets)
    for name in options.designs:
        check_the_shortcut(name, seeds[0])
        table = pd.DataFrame(scores(name, seeds, methods)).astype({"covered": float})
        table = table.groupby(["estimand", "method"], sort=False).mean()
        table["rmse"] **= 0.5
        text = table.unstack(sort=False).to_string(float_format="{:.3f}".format)
        print(f"{name}, {len(seeds)} data sets\n{text}\n", flush=True)


if __name__ == "__main__":
    main()
