from functools import partial

import numpy as np
import pandas as pd

import maskedncm_fast as mf


def _chains(rows, columns):
    """Chains of six noisy copies."""
    flips = np.random.default_rng(0).random((rows, columns // 6, 6)) < 0.2
    return pd.DataFrame((flips.cumsum(axis=2) % 2).reshape(rows, columns)).add_prefix("v")


def _wide():
    return partial(mf.learn_cpdag, _chains(5000, 150), backend="native")


def _experiments():
    frame = _chains(20_000, 24)
    trial = frame.assign(v1=np.random.default_rng(1).permutation(frame["v1"]))
    return partial(mf.learn_cpdag, frame, experiments=[(["v1"], trial)], backend="native")


def _plausible():
    query = "P(v5=1 | do(v2=1)) - P(v5=1 | do(v2=0))"
    return partial(mf.bound, _chains(2000, 12), None, query, method="exact", confidence=0.95)


WORKLOADS = {
    "plausible_range": _plausible,
    "learn_cpdag_screen_parents": _wide,
    "learn_cpdag_experiments": _experiments,
}
