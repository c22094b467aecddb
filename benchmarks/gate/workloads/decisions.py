from functools import partial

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


WORKLOADS = {
    "learn_cpdag_score_subsets": partial(_learn_cpdag, rows=10**5, kicks=0),
    "learn_cpdag_improve_order": partial(_learn_cpdag, rows=2000, kicks=30),
    "resampling": _resampling,
    "screening": _screening,
}
