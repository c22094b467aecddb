"""How long `effect` takes, from a thousand rows to a million."""

import time

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import harness
import maskedncm_fast as mf
from effect_coverage import curved


@pytest.mark.parametrize("rows", [10**3, 10**5, 10**6])
def bench_effect(rows):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(28, rows))
    logit, control, effects = curved(x)
    t = rng.random(rows) < expit(logit)
    data = (
        pd.DataFrame(x.T)
        .add_prefix("x")
        .assign(t=t, y=control + t * effects + rng.normal(size=rows))
    )
    mf.effect(data[["x0", "t", "y"]].head(100), treatment="t", outcome="y")

    start = time.perf_counter()
    found = mf.effect(data, treatment="t", outcome="y", backend="native")
    seconds = time.perf_counter() - start
    assert abs(found.ate - effects.mean()) < 4 * found.standard_error
    harness.report(
        f"`effect`, {rows:,} rows of 30 variables",
        seconds,
        unit=" s",
        detail=f"off by {abs(found.ate - effects.mean()):.2g}",
    )
