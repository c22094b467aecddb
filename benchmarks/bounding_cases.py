"""Data sets that the bounding benchmarks share."""

import itertools

import numpy as np
import pandas as pd

import maskedncm_fast as mf


def confounded(seed, rows=10_000, confounders=14, strength=0.5):
    """(data, DAG, the true P(y=1 | do(x=1))), with logistic mechanisms for x and y."""
    rng = np.random.default_rng(seed)
    on_x = rng.normal(0, strength, confounders)
    on_y = np.abs(rng.normal(0, strength, confounders)) * np.sign(on_x)  # so that the bias adds up

    def chance(score):
        return 1 / (1 + np.exp(-score))

    z = rng.integers(0, 2, (rows, confounders))
    x = rng.random(rows) < chance((2 * z - 1) @ on_x)
    y = rng.random(rows) < chance((2 * z - 1) @ on_y + 2 * x - 1)
    names = [f"z{i}" for i in range(confounders)]
    data = pd.DataFrame(z, columns=names).assign(x=x.astype(int), y=y.astype(int))
    arcs = [("x", "y"), *itertools.product(names, "xy")]
    everyone = np.array(list(itertools.product([-1, 1], repeat=confounders)))
    return data, mf.Graph(data.columns, arcs), chance(everyone @ on_y + 1).mean()


def chain(nodes, rows, seed=0):
    """(data, class) of a binary chain whose links are strong, so that effects travel."""
    rng = np.random.default_rng(seed)
    codes = np.empty((nodes, rows), np.int8)
    codes[0] = rng.random(rows) < 0.5
    for node in range(1, nodes):
        ones = np.array([rng.uniform(0.02, 0.2), rng.uniform(0.8, 0.98)], np.float32)
        codes[node] = rng.random(rows, np.float32) < ones[codes[node - 1]]
    names = [f"v{node}" for node in range(nodes)]
    data = pd.DataFrame(codes.T, columns=names, copy=False)
    return data, mf.Graph(names, undirected=itertools.pairwise(names))
