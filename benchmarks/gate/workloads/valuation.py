import warnings
from functools import partial
from itertools import combinations

import torch

import maskedncm_fast as mf
from maskedncm_fast.simulation.networks import barley


def _valuation(soft):
    graph = barley().cpdag() if soft else barley()
    mask = torch.from_numpy(graph.to_matrix("row_to_column")).float()
    mask = (mask - mask * mask.T / 2).requires_grad_()
    model = mf.models.FeedForwardNCM([2] * 48, hidden=[32, 32] if soft else [128, 128])
    plan, inputs = model.plan(mask), [mask, *model.parameters()]

    def run():
        values = model(mask, 256, plan=plan, generator=torch.Generator().manual_seed(0))
        return torch.autograd.grad(values.sum(), inputs)

    return run


def _mmd():
    x, y = torch.rand(2, 1000, 48, generator=torch.Generator().manual_seed(0))
    x = x.clone().requires_grad_()
    return lambda: torch.autograd.grad(mf.ops.mmd(x, y, bandwidth=3.0, backend="native"), x)


def _members():
    band = [(a, b) for a, b in combinations(range(40), 2) if b - a < 6]
    return partial(mf.Graph(range(40), undirected=band).sample_members, 10)


def _job(method, config):
    kite = mf.simulate("kite")

    def run():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", mf.MaskedNCMWarning)  # too few steps to fit
            return mf.bound(kite.data, kite.graph, kite.truth.query, method=method, config=config)

    return run


def _fused_steps():
    case = mf.simulate("kite", dimensions=8, rows=20_000)
    config = mf.SampledDagsConfig(dags=1, steps=40, batch_size=128)

    def run():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", mf.MaskedNCMWarning)  # too few steps to fit
            query = case.truth.query
            return mf.bound(case.data, case.graph, query, method="sampled_dags", config=config)

    return run


_FEW_STEPS = mf.FeedForwardConfig(warm_up_steps=2, steps=3, refinement_steps=5, restarts=2)
WORKLOADS = {
    "synchronous_valuation_soft": partial(_valuation, soft=True),
    "synchronous_valuation_hard": partial(_valuation, soft=False),
    "mmd": _mmd,
    "sample_members": _members,
    "feedforward_steps": _fused_steps,
    "bound_feedforward": partial(_job, "feedforward", _FEW_STEPS),
    "bound_sampled_dags": partial(_job, "sampled_dags", mf.SampledDagsConfig(dags=2, steps=10)),
}
