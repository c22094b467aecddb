import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import maskedncm_fast as mf

pytestmark = pytest.mark.filterwarnings("ignore:method='paper' follows")


def table(rows=300):
    rng = np.random.default_rng(0)
    shared, *noise = rng.normal(size=(4, rows))
    return pd.DataFrame(
        {
            "mass": 70 + 10 * (shared + 0.1 * noise[0]),
            "height": 1.7 + 0.1 * (shared + 0.1 * noise[1]),
            "build": np.where(shared > 0, "large", "small"),
            "arm": 0.7 + 0.05 * (shared + 0.1 * noise[2]),
        }
    )


def discover(data, epochs=3, **options):
    config = mf.PaperConfig(epochs=epochs, transition_epoch=2, **options.pop("settings", {}))
    return mf.discover(data, method="paper", config=config, **options)


@pytest.fixture(scope="module")
def found():
    with pytest.warns(mf.MaskedNCMWarning, match="random matrix"):
        return discover(table(), 150)


def test_it_reconstructs_and_generates_in_the_users_units(found):
    data = table()
    assert list(found.reconstruction) == list(data)
    # A KL weight of 1.5 shrinks the rows towards their mean, so they are not matched exactly.
    assert found.reconstruction["mass"].corr(data["mass"]) > 0.9
    assert found.reconstruction["mass"].mean() == pytest.approx(70, abs=1.5)
    assert (found.reconstruction["build"] == data["build"]).mean() > 0.95
    new = found.sample(2000, seed=1)
    assert new["height"].mean() == pytest.approx(1.7, abs=0.03)
    assert new["height"].corr(new["mass"]) > 0.9
    assert set(new["build"]) == {"large", "small"}
    assert pickle.loads(pickle.dumps(found)).sample(2000, seed=1).equals(new)
    assert found.sample(0).shape == (0, 4)


def test_the_graph_is_the_thresholded_top_left_block(found):
    names = [column.name for column in found.columns]
    block = found.model.directed.detach()[:4, :4].abs().fill_diagonal_(0)
    np.testing.assert_allclose(found.directed_weights.loc[names, names], block)
    assert found.graph.directed
    assert all(
        found.directed_weights.loc[arc] >= found.directed_threshold for arc in found.graph.directed
    )
    above = (found.bidirected_weights >= found.bidirected_threshold).to_numpy().sum()
    assert len(found.graph.bidirected) == above / 2
    assert "random matrix" in json.loads(json.dumps(found.to_dict()))["warnings"][0]


def test_a_fixed_threshold_still_gives_an_acyclic_graph():
    assert len(discover(table(), settings={"threshold": 0}).graph.directed) == 6


def test_the_callback_sees_each_epoch_of_the_history():
    seen = []
    found = discover(table(), callback=seen.append)
    assert [epoch.number for epoch in seen] == found.history["epoch"].tolist() == [1, 2, 3]
    assert [epoch.losses["loss"] for epoch in seen] == found.history["loss"].tolist()
    assert seen[-1].directed_weights.equals(found.directed_weights)
    assert not seen[0].directed_weights.equals(found.directed_weights)


def test_the_seed_alone_settles_the_result():
    data, state = table(), torch.get_rng_state()
    first, second = discover(data), discover(data[data.columns[::-1]])
    assert first.graph == second.graph
    assert first.history.equals(second.history)
    assert not first.history.equals(discover(data, seed=1).history)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_diverging_run_is_an_error(backend):
    with pytest.raises(mf.InputError, match=r"diverged.*learning_rate"):
        discover(table(), settings={"learning_rate": 1e4}, backend=backend)


def test_bad_settings_and_small_tables_are_named():
    with pytest.raises(mf.InputError, match="latent_size"):
        discover(table(), settings={"latent_size": 3})
    with pytest.raises(mf.InputError, match="batch_size"):
        mf.PaperConfig(batch_size=0)
    with pytest.raises(mf.DataError, match="at least 20"):
        discover(table(12))
    with pytest.warns(mf.MaskedNCMWarning, match="never applies"):
        discover(table(), 1)


@pytest.mark.parametrize("name", mf.PaperConfig.PRESETS)
def test_every_preset_reaches_its_causal_loss_at_a_falling_rate(name):
    config = mf.PaperConfig.preset(name)
    assert (config.causal_weight_at(1), config.causal_weight_at(config.epochs)) == (0, 1)
    assert config.kl_weight_at(config.epochs) == 1.5
    assert 0 < config.learning_rate_at(500) < config.learning_rate_at(0) == pytest.approx(0.001)


def test_the_adaptive_threshold_takes_both_branches():
    assert mf.adaptive_threshold([[1, -2], [2, 5]]) == 2
    assert mf.adaptive_threshold([[1, -2], [2, -10]]) == 3


def test_the_best_threshold_matches_a_sweep():
    rng = np.random.default_rng(0)
    for _ in range(30):
        truth, weights = rng.random((5, 5)) < 0.4, rng.normal(size=(5, 5)).round(1)
        cuts = np.linspace(0.05, 2, 14)
        named = [np.abs(weights) >= cut for cut in cuts]
        scores = [2 * (edges & truth).sum() / (edges.sum() + truth.sum()) for edges in named]
        assert mf.best_threshold(truth, weights, cuts) == (cuts[np.argmax(scores)], max(scores))
    labelled = pd.DataFrame(weights)
    assert mf.best_threshold((labelled.abs() > 1).iloc[::-1], labelled)[1] == 1


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_torch_modes_change_nothing(backend, mode):
    def outputs():
        found = discover(table(60), backend=backend)
        options = {"method": "paper", "config": found.config, "backend": backend}
        with pytest.warns(mf.MaskedNCMWarning):
            effect = mf.effect(table(60), "build", "arm", covariates=[], treated="large", **options)
        return found.history, found.reconstruction, found.sample(3), effect.predict(table(3))

    with mode():
        inside = outputs()
    for got, want in zip(inside, outputs(), strict=True):
        pd.testing.assert_frame_equal(got, want, check_exact=True)
