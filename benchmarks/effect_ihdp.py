"""The paper's Table 4: treatment effects on the ten IHDP replicates, split 70/30.

MASKEDNCM_DATA=FOLDER python benchmarks/effect_ihdp.py [--splits N] [--paper-splits N]
                                                       [--methods WORD ...]

Each method sees the training rows' covariates, treatment and factual outcome. It is scored against
mu1 - mu0 on the test rows.
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import maskedncm_fast as mf

COVARIATES = [f"x{number}" for number in range(1, 26)]
SEEN = ["t", "y", *COVARIATES]
QUOTED = {
    "FCI": 0.13,
    "CAM-UV": 0.15,
    "RCD": 0.14,
    "DCD": 0.16,
    "N-DAG-G": 0.12,
    "N-BF-ADMG-G": 0.10,
    "G-ADMG-CL": 0.031,
}


def by_effect(train, test, **options):
    found = mf.effect(train[SEEN], treatment="t", outcome="y", **options).predict(test[COVARIATES])
    return found["treated"] - found["control"]


def by_doubleml(train, test):
    from effect_doubleml import row_effects

    return row_effects(train[SEEN], test[COVARIATES])


def by_paper(train, test):
    return by_effect(train, test, method="paper")


def by_learned_structure(train, test):
    edges = mf.discover(train[SEEN]).edges
    touching = edges[edges[["source", "target"]].isin(["t", "y"]).any(axis=1)]
    linked = {*touching["source"], *touching["target"]}
    return by_effect(train, test, covariates=[name for name in COVARIATES if name in linked])


def by_lines(train, test):
    def line(arm):
        weights = np.linalg.lstsq(arm[COVARIATES].assign(one=1), arm["y"], rcond=None)[0]
        return test[COVARIATES].assign(one=1) @ weights

    return line(train[train["t"] == 1]) - line(train[train["t"] == 0])


def by_true_surfaces(train, test):
    shifts = [(train["y"] - train[f"mu{arm}"])[train["t"] == arm].mean() for arm in (0, 1)]
    return test["mu1"] - test["mu0"] + shifts[1] - shifts[0]


METHODS = {
    "`effect`, the default": by_effect,
    "DoubleML with gradient boosting": by_doubleml,
    "`effect`, on the covariates that `discover` links to t or y": by_learned_structure,
    '`effect(method="paper")`': by_paper,
    "Linear, one model per arm": by_lines,
    "The true surfaces, with two fitted intercepts": by_true_surfaces,
}


def scores(folder, method, splits):
    for replicate in range(1, 11):
        names = ["t", "y", "y_counterfactual", "mu0", "mu1", *COVARIATES]
        data = pd.read_csv(folder / f"ihdp_npci_{replicate}.csv", names=names)
        for split in range(splits):
            order = np.random.default_rng([replicate, split]).permutation(len(data))
            train, test = data.iloc[order[:523]], data.iloc[order[523:]]
            start = time.process_time()
            errors = method(train, test) - (test["mu1"] - test["mu0"])
            yield {
                "replicate": replicate,
                "seconds": time.process_time() - start,
                "squared": errors.mean() ** 2,
                "relative": errors.mean() ** 2 / train["y"].var(),
                "pehe": np.sqrt(np.mean(errors**2)),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--paper-splits", type=int, default=1, help="each takes 5,000 epochs")
    parser.add_argument("--methods", nargs="+", default=[""], help="parts of their names")
    options = parser.parse_args()
    folder = Path(os.environ["MASKEDNCM_DATA"]) / "ihdp"
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    print("| Method | RMSE of the ATE | In the outcome's sd | √PEHE | Seconds |")
    print("| --- " * 5 + "|")
    for name, method in METHODS.items():
        splits = options.paper_splits if method is by_paper else options.splits
        if splits and any(word in name for word in options.methods):
            # Splits of one replicate share their noise, so errors are taken over replicates.
            table = pd.DataFrame(scores(folder, method, splits)).groupby("replicate").mean()
            mean, error, rmse = table.mean(), table.sem(), table["squared"].mean() ** 0.5
            print(
                f"| {name} | {rmse:.3f} ± {error['squared'] / (2 * rmse):.3f} "
                f"| {mean['relative'] ** 0.5:.3f} | {mean['pehe']:.2f} ± {error['pehe']:.2f} "
                f"| {mean['seconds']:.2f} |",
                flush=True,
            )
    for name, figure in QUOTED.items():
        print(f"| {name}, quoted from the paper | {figure} | | | |")


if __name__ == "__main__":
    main()
