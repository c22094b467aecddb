from functools import partial

import numpy as np
import pandas as pd

import check_cases
import maskedncm_fast as mf


def check(**design):
    data, graph, options, _ = check_cases.case(0, **design)
    return partial(mf.check, data, graph, **options)


def continuous_outcome():
    rng, rows = np.random.default_rng(0), 100_000
    frame = pd.DataFrame(rng.integers(2, size=(rows, 3)), columns=["z", "u", "x"])
    frame["y"] = frame.x + frame.z + rng.normal(size=rows)
    query = "E[y | do(x=1)] / E[y | do(x=0)]"
    return partial(mf.bound, frame, "z -> x; u -> x; z -> y; x -> y", query)


WORKLOADS = {
    "check": partial(check, nodes=30, concentration=0.3),
    "check_clusters": partial(check, design="cluster"),
    "bound_continuous_outcome": continuous_outcome,
}
