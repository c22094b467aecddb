"""Does the published VAE find FC's graph when it trains for Table 9's full 5,000 epochs?

python benchmarks/paper_long_run.py [--seeds N]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

import maskedncm_fast as mf
from maskedncm_fast.simulation.confounded import fork_collider

CHECKPOINTS = (1, 150, 500, 1000, 2000, 5000)


def scores(weights, edges, symmetric):
    """AUC, F1 at Algorithm 4's threshold, and F1 at the threshold tuned on the truth."""
    truth = pd.DataFrame(False, weights.index, weights.columns)
    for a, b in edges:
        truth.loc[a, b] = True
        truth.loc[b, a] |= symmetric
    pairs = ~np.eye(len(truth), dtype=bool)
    real, sizes = truth.to_numpy()[pairs], weights.to_numpy()[pairs]
    return {
        "AUC": mannwhitneyu(sizes[real], sizes[~real]).statistic / real.sum() / (~real).sum(),
        "F1": mf.best_threshold(real, sizes, [mf.adaptive_threshold(sizes)])[1],
        "tuned F1": mf.best_threshold(real, sizes)[1],
    }


def both_scores(label, directed, bidirected, truth):
    return {
        "matrices": label,
        **{f"{k}, directed": v for k, v in scores(directed, truth.directed, False).items()},
        **{f"{k}, bidirected": v for k, v in scores(bidirected, truth.bidirected, True).items()},
    }


def run(seed):
    data, truth = fork_collider(4000, seed)
    # Columns are read in order of name, so shuffling them means shuffling their names.
    names = dict(zip(data, np.random.default_rng(seed).permutation(list(data)), strict=True))
    truth = mf.Graph(
        data.columns,
        directed=[(names[a], names[b]) for a, b in truth.directed],
        bidirected=[(names[a], names[b]) for a, b in truth.bidirected],
    )
    rows = []

    def record(epoch):
        if epoch.number in CHECKPOINTS:
            matrices = epoch.directed_weights, epoch.bidirected_weights
            rows.append(both_scores(f"epoch {epoch.number}", *matrices, truth))
            rows[-1]["largest directed weight"] = matrices[0].max(axis=None)
            rows[-1]["reconstruction error"] = epoch.losses["reconstruction"]

    mf.discover(data.rename(columns=names), method="paper", config="fc", seed=seed, callback=record)
    for a, b in np.abs(np.random.default_rng(seed).normal(size=(200, 2, 5, 5))):
        matrices = [pd.DataFrame(m, data.columns, data.columns) for m in (a, b + b.T)]
        rows.append(both_scores("random", *matrices, truth))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    table = pd.DataFrame([row for seed in range(parser.parse_args().seeds) for row in run(seed)])
    print(table.groupby("matrices", sort=False).mean().T.to_string(float_format="{:.3g}".format))
