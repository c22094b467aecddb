"""Every neural job with device="cuda": on a pretend card with emulated kernels, and on a GPU."""

import pickle
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
import torch

import maskedncm_fast as mf
from emulator.pretend_card import is_on_card, pretend_card
from maskedncm_fast._core import backend
from maskedncm_fast.ops import _dispatch
from maskedncm_fast.ops._cuda import self_check

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
QUERY = "P(Y=1 | do(X=0))"
SMALL = {"hidden_width": 16, "batch_size": 8}


def bound(method, config, device, **options):
    simulation = mf.simulate("chain", rows=5000, seed=0)
    return mf.bound(
        simulation.data,
        simulation.graph,
        QUERY,
        method=method,
        config=config,
        device=device,
        **options,
    )


def table():
    x, noise, error = np.random.default_rng(0).normal(size=(3, 240))
    return pd.DataFrame({"x": x, "t": x + noise > 0, "y": (x + noise > 0) + x + error / 3})


# Each takes a number of steps, and returns a result and some numbers that depend on its training.
def attention(steps, device):
    config = mf.AttentionConfig(steps=steps, most_steps=steps, table_draws=1)
    found = bound("attention", config, device)
    return found, [found.lower, found.upper]


def feedforward(steps, device, loss="likelihood"):
    lengths = {"warm_up_steps": steps, "refinement_steps": steps}
    lengths["steps"] = steps if loss == "mmd" else 2  # the other rounds its masks as it goes
    config = mf.FeedForwardConfig(loss=loss, restarts=1, query_samples=4, **lengths, **SMALL)
    found = bound("feedforward", config, device)
    return found, [found.lower, found.upper]


def feedforward_mmd(steps, device):
    return feedforward(steps, device, "mmd")


def sampled_dags(steps, device):
    found = bound("sampled_dags", mf.SampledDagsConfig(steps=steps, **SMALL), device)
    return found, [found.lower, found.upper]


def vae_config(steps):
    return mf.PaperConfig(epochs=2, transition_epoch=1, latent_size=4, batch_size=240 // steps)


def effect_by_vae(steps, device):
    found = mf.effect(
        table(), treatment="t", outcome="y", method="paper", config=vae_config(steps), device=device
    )
    return found, [found.ate, *found.predict(table()[:2]).to_numpy().ravel()]


def discover_by_vae(steps, device):
    found = mf.discover(table(), method="paper", config=vae_config(steps), device=device)
    return found, found.directed_weights.to_numpy()


def discover(steps, device):
    config = mf.StructuralConfig(epochs=1 + steps, ordered_epochs=1 + steps, basis_functions=2)
    found = mf.discover(table(), config=config, device=device)
    return found, found.history["loss"].to_numpy()


JOBS = {
    attention: set(),  # its kernels are not operators
    feedforward: {"synchronous_valuation", "acyclicity"},
    feedforward_mmd: {"synchronous_valuation", "acyclicity", "mmd"},
    sampled_dags: {"synchronous_valuation"},
    effect_by_vae: {"acyclicity"},
    discover_by_vae: {"acyclicity"},
    discover: {"acyclicity"},
}
_name = attrgetter("__name__")
every_job = pytest.mark.parametrize("job", JOBS, ids=_name)


@every_job
def test_a_job_on_the_cuda_kernels_agrees_with_the_cpu(job, request):
    _, expected = job(2, "cpu")
    request.getfixturevalue("emulator")
    with pretend_card() as card:
        found, numbers = job(2, "cuda")
    assert (found.device, found.backend) == ("cuda:0", "native")
    assert JOBS[job] <= set(card.operators)
    np.testing.assert_allclose(numbers, expected, atol=1e-4)


@pytest.fixture
def kernels_of_job(job, request):
    """The operators can run on the CPU's kernels, but the attention job launches its own."""
    if job is attention:
        request.getfixturevalue("emulator")


@every_job
@pytest.mark.usefixtures("kernels_of_job")
def test_more_steps_bring_no_more_waits(job, monkeypatch):
    # The structural method otherwise sizes its batches of steps by the clock.
    monkeypatch.setattr("maskedncm_fast.discovery.structural.training._SECONDS_A_CALL", 1e9)
    waits = []
    # Each phase of training waits twice for its CUDA graph, which is checked in its fourth step.
    for steps in {attention: (2, 4), discover: (19, 24)}.get(job, (5, 8)):
        monkeypatch.setattr(_dispatch, "_checked", set())
        with pretend_card() as card:
            job(steps, "cuda")
        waits.append(+card.waits)
    assert waits[0] == waits[1]


@every_job
def test_a_job_says_when_a_failed_self_check_sent_it_to_the_reference(job, monkeypatch):
    monkeypatch.setattr(backend, "_reasons_given", set())
    with pretend_card() as card, pytest.MonkeyPatch.context() as patch:
        patch.setattr(self_check, "obstacle", lambda name, device: "it failed its self-check")
        with pytest.warns(mf.MaskedNCMWarning, match="self-check"):
            found, _ = job(2, "cuda")
    assert (found.device, found.backend) == ("cuda:0", "reference") and not card.operators


@pytest.mark.parametrize("job", [attention, feedforward, effect_by_vae, discover_by_vae], ids=_name)
@pytest.mark.usefixtures("kernels_of_job")
def test_a_result_from_the_card_samples_saves_and_loads(job, tmp_path):
    with pretend_card():
        found, _ = job(2, "cuda")
        if isinstance(found, mf.Bounds):
            assert len(found.upper_model.sample(10, do={"X": 0}, seed=0)) == 10
        found.save(tmp_path / "result")
    assert mf.load(tmp_path / "result").to_dict() == found.to_dict()


def test_the_default_effect_agrees_with_the_cpu():
    options = {"treatment": "t", "outcome": "y", "config": mf.EffectConfig(tuning_steps=3)}
    expected = mf.effect(table(), **options)
    with pretend_card():
        found = mf.effect(table(), **options, device="cuda")
        predicted = found.predict(table()[:2])
    assert found.device == "cuda:0" and found.ate == pytest.approx(expected.ate, abs=1e-4)
    np.testing.assert_allclose(predicted, expected.predict(table()[:2]), atol=1e-4)


def test_a_users_own_loop_waits_only_in_its_first_step(monkeypatch):
    monkeypatch.setattr(_dispatch, "_checked", set())
    with pretend_card() as card:
        model = mf.models.AttentionNCM([2, 3]).to("cuda")
        mask, good, bad = (
            torch.tensor(x, device="cuda") for x in ([[0, 0.5], [0, 0]], [[1, 2]], [[2, 2]])
        )
        model.log_prob(good, mask).sum().backward()
        card.waits.clear()
        found = [model.log_prob(values, mask) for values in (good, bad)]
        assert not +card.waits
    assert found[0].isfinite() and found[1].isnan()


@pytest.mark.parametrize("entry", [1.5, -1.0, np.nan])
def test_sampling_refuses_a_bad_mask_every_time(entry):
    with pretend_card():
        model = mf.models.AttentionNCM([2, 3]).to("cuda")
        model.sample(4, torch.tensor([[7, 0.5], [0, 0]], device="cuda"))
        with pytest.raises(mf.InputError, match=r"must lie in \[0, 1\]"):
            model.sample(4, torch.tensor([[0, entry], [0, 0]], device="cuda"))


def test_an_unknown_code_has_no_likelihood_and_is_never_an_index():
    """On a GPU an index out of range ends the process's use of CUDA."""
    model, mask = mf.models.FeedForwardNCM([2, 3]), torch.zeros(2, 2)
    codes = torch.tensor([[1, 2], [1, 3], [1, -1], [1, 0.5], [2, 2]])
    expected = model.log_likelihood(codes[:1], mask).detach().repeat(5, 1)
    expected[1:4, 1] = expected[4, 0] = np.nan
    with pretend_card():
        found = model.to("cuda").log_likelihood(codes.to("cuda"), mask.to("cuda")).cpu()
    torch.testing.assert_close(found, expected, equal_nan=True)


def test_a_workers_result_does_not_lean_on_its_card():
    """A process pool would lend the worker's device memory to the parent, and then end."""
    with pretend_card(), pytest.MonkeyPatch.context() as patch:
        found, _ = feedforward(2, "cuda")
        sent, reduce = [], torch.Tensor.__reduce_ex__
        patch.setattr(torch.Tensor, "__reduce_ex__", lambda x, p: sent.append(x) or reduce(x, p))
        copy = pickle.loads(pickle.dumps(found))
        expected = found.upper_model.sample(50, seed=0)
    assert sent and not any(map(is_on_card, sent))
    pd.testing.assert_frame_equal(copy.upper_model.sample(50, seed=0), expected)


# The search of soft masks is left out, since torch 2.11's Adam counts its steps on that device.
@pytest.mark.parametrize(
    "job", [attention, sampled_dags, effect_by_vae, discover_by_vae, discover], ids=_name
)
def test_a_job_ignores_torchs_default_device(job):
    """GPU users often set it to "cuda", which "meta" stands in for."""
    _, expected = job(2, "cpu")
    with torch.device("meta"):
        found, numbers = job(2, "auto")
        if hasattr(found, "sample"):
            assert len(found.sample(3)) == 3
    np.testing.assert_array_equal(numbers, expected)


def test_the_pretend_card_keeps_a_gpus_rules():
    with pretend_card() as card:
        there = torch.ones(2).to("cuda") * 2
        with pytest.raises(AssertionError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises(AssertionError, match="NumPy"):
            there.numpy()
        assert there.device == torch.device("cuda:0") and there.sum().item() == 4
    assert +card.waits == {"upload": 1, "item": 1}


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["attention", "feedforward", "sampled_dags"])
def test_bounds_on_a_gpu_are_near_the_exact_ones(method):
    exact, found = bound("exact", None, "cpu"), bound(method, None, "cuda", backend="native")
    assert found.device.startswith("cuda")
    for value in (found.lower, found.upper):
        assert min(abs(value - exact.lower), abs(value - exact.upper)) < 0.03
    assert len(found.upper_model.sample(10, do={"X": 0}, seed=0)) == 10


@pytest.mark.gpu
@every_job
def test_a_job_runs_on_a_gpu(job):
    found, numbers = job(4, "cuda")
    assert found.device.startswith("cuda") and found.backend == "native"
    assert np.isfinite(numbers).all()
    # These draw from the card's own generator.
    if job not in (feedforward, feedforward_mmd, sampled_dags):
        np.testing.assert_allclose(numbers, job(4, "cpu")[1], atol=1e-3)
