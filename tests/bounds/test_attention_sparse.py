"""The attention method where counts are sparse, and what its results hold."""

import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import maskedncm_fast as mf
from maskedncm_fast.bounds.attention import fit
from maskedncm_fast.bounds.attention.family_rows import Observed
from maskedncm_fast.bounds.attention.residuals import Residuals
from maskedncm_fast.kernels.attention_inputs import Targets

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
CAUSES = [f"z{i}" for i in range(6)]
GRAPH, QUERY = [(name, "y") for name in (*CAUSES, "x")], "P(y=1 | do(x=1))"
FAMILY = "y", ("x", *CAUSES)
EVERY_ROW = np.array(list(itertools.product(range(2), *[range(3)] * 6))).T


def risk(codes):
    return 1 / (1 + np.exp(1.5 - codes[0] - 0.5 * codes[1]))


def table(rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    codes = EVERY_ROW[:, rng.integers(EVERY_ROW.shape[1], size=rows)]
    return pd.DataFrame(codes.T, columns=FAMILY[1]).assign(y=(rng.random(rows) < risk(codes)) * 1)


def bound(data, **options):
    return mf.bound(data, GRAPH, QUERY, method="attention", **options)


def table_error(result):
    fitted = result.upper_model.mechanisms.probabilities(FAMILY, EVERY_ROW)[:, 1]
    return np.sqrt(np.mean((fitted - risk(EVERY_ROW)) ** 2))


@pytest.mark.parametrize("search", ["enumerate", "policy"])
def test_training_stops_before_it_learns_the_noise(search):
    found = bound(table(), search=search)
    matched = bound(table(), config=mf.AttentionConfig(held_out=0, most_steps=700))
    assert table_error(found) < table_error(matched) / 2
    assert found.fitted and not matched.upper_model.mechanisms.networks[0].prior_counts


def test_repeated_observations_do_not_prolong_training():
    once, thrice = bound(table()), bound(table().assign(n=3), weights="n")
    assert len(thrice.history["loss"]) <= 2 * len(once.history["loss"])


def test_counts_prevail_where_the_network_cannot_learn_them():
    data, rng = table(20_000), np.random.default_rng(1)
    arbitrary = rng.choice([0.03, 0.97], (2, *[3] * 6))
    data["y"] = (rng.random(len(data)) < arbitrary[tuple(data[name] for name in FAMILY[1])]) * 1
    mechanisms = bound(data).upper_model.mechanisms
    assert mechanisms.networks[0].prior_counts[FAMILY] < 1
    looked_up = mechanisms.probabilities(FAMILY, EVERY_ROW)
    assert np.abs(looked_up[:, 1] - arbitrary.ravel()).mean() < 0.05
    np.testing.assert_allclose(mechanisms.table(FAMILY), looked_up, atol=1e-6)


@pytest.mark.parametrize("concentration", [0.5, 4, 20])
def test_the_prior_count_is_that_of_a_dirichlet_around_the_guess(concentration):
    rng, rows, guess = np.random.default_rng(0), 20_000, np.array([0.2, 0.3, 0.5])
    totals = rng.integers(1, 12, rows)
    counts = rng.multinomial(totals, rng.dirichlet(concentration * guess, rows))
    frequencies = (counts / totals[:, None]).ravel()
    targets = Targets(3 * np.arange(rows + 1), np.tile(np.arange(3), rows), frequencies)
    observed = Observed(None, targets, totals, np.ones(rows), np.zeros(rows, int), 1)
    residuals = Residuals.of(observed, np.tile(guess, rows), np.full(rows, 3))
    assert residuals.prior_counts()[0] == pytest.approx(concentration, rel=0.1)


@pytest.mark.parametrize("most_steps", [1, 2, 45])
def test_most_steps_is_kept(most_steps):
    found = bound(table(), config=mf.AttentionConfig(most_steps=most_steps))
    assert 1 <= len(found.history["loss"]) <= most_steps


@pytest.mark.parametrize("share", [-0.1, 0.6, "some"])
def test_a_bad_share_is_refused(share):
    with pytest.raises(mf.InputError, match="held_out"):
        mf.AttentionConfig(held_out=share)


def test_a_loaded_model_draws_and_orders_nothing_again(tmp_path, monkeypatch):
    found = bound(table())
    found.save(tmp_path / "result")
    monkeypatch.setattr(np.random, "default_rng", None)
    monkeypatch.setattr(fit.AttentionFit, "__init__", None)
    model = mf.load(tmp_path / "result").upper_model
    assert model.probability(QUERY) == pytest.approx(found.upper, abs=1e-9)


def test_the_torch_module_is_the_network_that_gave_the_values():
    chain = mf.simulate("chain", rows=2000)
    model = mf.bound(chain.data, "X -> Z", "P(Z=1 | do(X=1))", method="attention").upper_model
    network = model.networks[0]
    assert network.variables == ("X", "Z") and network.module is network.module
    noise = torch.from_numpy(network.table_noise).transpose(0, 1)
    logits = network.module(torch.ones(len(noise), 2).long(), torch.tensor([[0, 1], [0, 0]]), noise)
    expected = logits.softmax(-1)[:, 1, 1].mean().item()
    assert model.probability("P(Z=1 | do(X=1))") == pytest.approx(expected, abs=1e-5)


def test_a_job_on_the_cpu_never_imports_torch(tmp_path):
    program = f"""
import sys, maskedncm_fast as mf
case = mf.simulate("kite", rows=500)
for search in "enumerate", "policy":
    found = mf.bound(case.data, case.graph, case.truth.query, method="attention", search=search)
found.save({str(tmp_path / "result")!r})
mf.load({str(tmp_path / "result")!r}).upper_model.sample(3)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", program], check=True)
