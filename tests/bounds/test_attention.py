import itertools
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch

import maskedncm_fast as mf


def ends(result):
    return result.lower, result.upper


@pytest.mark.parametrize("search", ["enumerate", "policy"])
@pytest.mark.parametrize("name", ["chain", "clique", "square", "kite", "barley"])
def test_the_network_finds_the_exact_bounds(name, search):
    case = mf.simulate(name, rows=100_000 if name == "barley" else 10_000, seed=7)
    arguments = (case.data, case.graph, case.truth.query)
    found = mf.bound(*arguments, method="attention", search=search)
    assert ends(found) == pytest.approx(ends(mf.bound(*arguments, method="exact")), abs=0.005)
    assert (found.method, found.complete, found.warnings) == (
        "attention",
        search == "enumerate",
        (),
    )
    assert case.graph.has_member(found.lower_dag) and case.graph.has_member(found.upper_dag)


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "reference"},
        {"config": "paper", "search": "policy"},
        {"config": mf.AttentionConfig(heads=1, width=16, blocks=1, noise_draws=3)},
    ],
)
def test_other_settings_find_them_too(options):
    chain = mf.simulate("chain", states=3)
    arguments = (chain.data, chain.graph, chain.truth.query)
    found = mf.bound(*arguments, method="attention", **options)
    assert ends(found) == pytest.approx(ends(mf.bound(*arguments, method="exact")), abs=0.005)
    assert found.backend == options.get("backend", "native")


def test_values_come_from_the_network_and_a_poor_fit_is_reported():
    kite = mf.simulate("kite")
    config = mf.AttentionConfig(learning_rate=0, most_steps=1)
    with pytest.warns(mf.MaskedNCMWarning, match="fits the data poorly"):
        found = mf.bound(kite.data, kite.graph, kite.truth.query, method="attention", config=config)
    assert not found.fitted and ends(found) == pytest.approx((0.5, 0.5), abs=0.06)
    assert found.worst_case == pytest.approx((kite.truth.lower, kite.truth.upper), abs=0.02)


def test_training_goes_on_until_it_has_converged():
    kite = mf.simulate("kite")
    arguments = (kite.data, kite.graph, kite.truth.query)
    found = mf.bound(*arguments, method="attention", config=mf.AttentionConfig(steps=10))
    assert len(found.history["loss"]) > 10
    assert ends(found) == pytest.approx(ends(mf.bound(*arguments, method="exact")), abs=0.005)


def test_divergence_is_an_error_and_not_a_number():
    kite, config = mf.simulate("kite"), mf.AttentionConfig(learning_rate=1e30)
    with pytest.raises(mf.InputError, match="diverged"):
        mf.bound(kite.data, kite.graph, kite.truth.query, method="attention", config=config)


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
def test_auto_takes_the_network_where_counts_run_out():
    rng, names = np.random.default_rng(0), [f"z{i}" for i in range(13)]
    z = rng.choice([-1, 1], (6000, 13))
    x = rng.random(6000) < 1 / (1 + np.exp(-0.4 * z.sum(1)))
    y = rng.random(6000) < 1 / (1 + np.exp(1 - 0.4 * z.sum(1) - 2 * x))
    totals = np.array(list(itertools.product([-1, 1], repeat=13))).sum(1)
    truth = np.mean(1 / (1 + np.exp(-1 - 0.4 * totals)))
    frame = pd.DataFrame(z, columns=names).assign(x=x, y=y)
    arguments = (
        frame,
        mf.Graph(frame.columns, [("x", "y"), *itertools.product(names, "xy")]),
        "P(y=1 | do(x=1))",
    )
    found, counted = mf.bound(*arguments), mf.bound(*arguments, method="exact")
    assert found.method == "attention" and "never shows" in found.reason
    assert abs(found.lower - truth) < 0.025 < abs(counted.lower - truth)
    assert (found.worst_case, found.unsupported_mass) == (
        counted.worst_case,
        counted.unsupported_mass,
    )


def test_only_needed_variables_are_trained_until_a_model_is_sampled():
    barley = mf.simulate("barley", rows=50_000, seed=7)
    states = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    found = mf.bound(barley.data, barley.graph, barley.truth.query, method="attention")
    (first,) = found.upper_model.mechanisms.networks
    assert len(first.variables) < 48 and isinstance(first.module, mf.models.AttentionNCM)

    model = pickle.loads(pickle.dumps(found)).upper_model
    rows = model.sample(200_000, do={"sort": 0, "saatid": 0})
    assert rows.protein.mean() == pytest.approx(found.upper, abs=0.005)
    assert model.probability(found.query) == pytest.approx(found.upper, abs=1e-6)
    assert np.abs(model.sample(200_000).mean() - barley.data.mean()).max() < 0.015
    assert states == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
def test_variables_below_an_unusable_column_are_fitted_before_they_are_used():
    data = mf.simulate("clique", seed=2).data.assign(U=[None, *[0] * 9999])
    graph = mf.Graph(list("UZXY"), [("U", "Z"), ("Z", "X"), ("X", "Y"), ("Z", "Y")])
    network, counts = (
        mf.bound(data, graph, "P(Y=1 | do(Z=1, X=1))", method=method).upper_model
        for method in ("attention", "exact")
    )
    expected = counts.probability("P(Y=1 | do(Z=1))")
    assert network.probability("P(Y=1 | do(Z=1))") == pytest.approx(expected, abs=0.005)
    assert network.sample(50_000, do={"Z": 1}).Y.mean() == pytest.approx(expected, abs=0.01)


def test_a_mean_that_a_huge_rare_state_distorts_is_reported():
    data = mf.simulate("clique", rows=5000).data.astype(int)
    data.loc[data.index[data.X == 0][:50], "Y"] = 10**7
    graph = mf.Graph(list("ZXY"), [("Z", "Y"), ("X", "Y")])
    with pytest.warns(mf.MaskedNCMWarning, match="the counts allow only"):
        mf.bound(data, graph, "E[Y | do(X=1)]", method="attention")


def test_a_search_that_never_draws_a_member_still_returns_members():
    names = [f"v{i}" for i in range(30)]
    case = mf.simulate(mf.Graph(names, undirected=itertools.pairwise(names)), rows=2000)
    config = mf.AttentionConfig(orders="any", policy_iterations=2)
    options = {"method": "attention", "search": "policy", "config": config}
    assert case.graph.has_member(
        mf.bound(case.data, case.graph, "P(v5=1 | do(v4=0))", **options).lower_dag
    )


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_reference_trains_whatever_the_callers_autograd_mode(mode):
    chain = mf.simulate("chain", rows=500)
    arguments = (chain.data, chain.graph, chain.truth.query)
    options = {
        "method": "attention",
        "backend": "reference",
        "config": mf.AttentionConfig(most_steps=5),
    }
    with mode():
        found = mf.bound(*arguments, **options)
    assert ends(found) == ends(mf.bound(*arguments, **options))
