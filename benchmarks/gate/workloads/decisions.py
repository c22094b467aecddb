from functools import partial
from itertools import pairwise, product

import numpy as np
import pandas as pd

import maskedncm_fast as mf


def _learn_cpdag(rows, kicks):
    frame = mf.simulate("barley", rows=rows).data.iloc[:, :24]
    return partial(mf.learn_cpdag, frame, config=mf.CpdagConfig(kicks=kicks), backend="native")


def _resampling():
    barley = mf.simulate("barley", rows=10**5)
    return partial(
        mf.bound, barley.data, barley.graph, barley.truth.query, method="exact", confidence=0.95
    )


def _screening():
    barley = mf.simulate("barley", rows=10**4)
    treatments = ["sort", "saatid", "rokap"]
    return partial(mf.screen, barley.data, barley.graph, "protein=1", treatments=treatments)


def _screening_a_chain():
    flips = np.random.default_rng(0).random((2000, 60)) < 0.1
    frame = pd.DataFrame(flips.cumsum(axis=1) % 2).add_prefix("v")
    graph = mf.Graph(frame.columns, undirected=pairwise(frame.columns))
    return partial(mf.screen, frame, graph, "v59=1")


def _doubly_robust_interval():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(400, 9)), columns=[*"abcdefgxy"])
    arcs = [*product("abcdefg", "xy"), ("x", "y")]
    config = mf.AttentionConfig(steps=5, most_steps=5)
    return partial(mf.bound, frame, arcs, "P(y=1 | do(x=1))", config=config, confidence=0.95)


WORKLOADS = {
    "learn_cpdag_score_subsets": partial(_learn_cpdag, rows=10**5, kicks=0),
    "learn_cpdag_improve_order": partial(_learn_cpdag, rows=2000, kicks=30),
    "resampling": _resampling,
    "screening": _screening,
    "screening_a_chain": _screening_a_chain,
    "doubly_robust_interval": _doubly_robust_interval,
}
