from dataclasses import replace
from functools import partial

import maskedncm_fast as mf


def _barley(as_class):
    case = mf.simulate("barley", rows=10**5)
    pairs = [("sort", "srtprot"), ("saatid", "dgv1059"), ("ksort", "protein")]
    graph = replace(case.graph if as_class else case.truth.graph, bidirected=pairs)
    return partial(mf.bound, case.data, graph, case.truth.query)


def _small(name, query=None, **options):
    case = mf.simulate(name, rows=2000, query=query, min_gap=0)
    return partial(mf.bound, case.data, case.graph, case.truth.query, **options)


WORKLOADS = {
    "hidden_causes_barley": partial(_barley, as_class=False),
    "hidden_causes_barley_class": partial(_barley, as_class=True),
    "instrument_interval": partial(_small, "instrument", confidence=0.95),
    "counterfactual_class": partial(_small, "clique", "P(Y[X=1]=1, Y[X=0]=0)"),
    "fit_latent_classes": partial(
        _small,
        "X -> M -> Y; X <-> M; M <-> Y",
        "P(Y=1 | do(X=1))",
        config=mf.ResponseTypesConfig(starts=1),
    ),
}
