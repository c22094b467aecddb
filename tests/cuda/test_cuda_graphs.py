"""Training steps that replay as CUDA graphs: on the pretend card, and on a GPU."""

import warnings
from contextlib import nullcontext
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
import torch

import maskedncm_fast as mf
from emulator.pretend_card import pretend_card
from maskedncm_fast.kernels import cuda_graphs
from maskedncm_fast.kernels.cuda_graphs import ReplayedStep
from maskedncm_fast.ops import _dispatch

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
SMALL = {"hidden_width": 16, "batch_size": 8}


def bound(method, config):
    chain = mf.simulate("chain", rows=2000)
    options = {"method": method, "config": config, "device": "cuda"}
    return mf.bound(chain.data, chain.graph, chain.truth.query, **options).history["loss"]


def discover(**options):
    x, noise = np.random.default_rng(0).normal(size=(2, 240))
    table = pd.DataFrame({"x": x, "y": x + noise})
    return mf.discover(table, device="cuda", **options).history["loss"].to_numpy()


# Each takes a number of steps, and returns its losses.
def feedforward(steps, loss="likelihood"):
    lengths = {"warm_up_steps": 5, "steps": steps, "refinement_steps": 5}
    config = mf.FeedForwardConfig(loss, restarts=1, query_samples=4, **lengths, **SMALL)
    return bound("feedforward", config)


def feedforward_mmd(steps):
    return feedforward(steps, "mmd")


def sampled_dags(steps):
    return bound("sampled_dags", mf.SampledDagsConfig(dags=1, steps=steps, **SMALL))


def vae(steps):
    config = mf.PaperConfig(epochs=3, transition_epoch=2, latent_size=4, batch_size=240 // steps)
    return discover(method="paper", config=config)


def structural(steps):
    lengths = {"epochs": steps, "ordered_epochs": steps}
    return discover(config=mf.StructuralConfig(**lengths, causal_annealing=0, basis_functions=2))


JOBS = [feedforward, feedforward_mmd, sampled_dags, vae, structural]
every_job = pytest.mark.parametrize("job", JOBS, ids=attrgetter("__name__"))


def without_fallback(job, steps):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        numbers = job(steps)
    assert not [w.message for w in caught if "CUDA graph" in str(w.message)]
    return numbers


@every_job
def test_further_steps_cost_a_few_launches_and_no_waits_and_give_the_plain_answer(job, monkeypatch):
    def run(steps):
        monkeypatch.setattr(_dispatch, "_checked", set())
        with pretend_card() as card:
            return card, without_fallback(job, steps)

    (short, _), (long, replayed) = run(6), run(10)
    monkeypatch.setattr(cuda_graphs, "PLAIN_STEPS", 10**9)
    plain, expected = run(10)
    np.testing.assert_allclose(replayed, expected, rtol=1e-5)
    assert +long.waits == +short.waits and not plain.graphs.captures
    replays = long.graphs.replays - short.graphs.replays
    assert replays >= 4 and long.graphs.launches - short.graphs.launches <= 3 * replays


@pytest.mark.gpu
@every_job
def test_on_a_gpu_the_graphs_pass_their_check_and_give_the_plain_answer(job, monkeypatch):
    replayed = without_fallback(job, 10)
    monkeypatch.setattr(cuda_graphs, "PLAIN_STEPS", 10**9)
    np.testing.assert_allclose(replayed, without_fallback(job, 10), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("card", "fault", "reason"),
    [
        (pretend_card, "waits", "waited"),
        (pretend_card, "frozen", "replay differs"),
        pytest.param(nullcontext, "frozen", "replay differs", marks=pytest.mark.gpu),
    ],
)
def test_a_step_that_cannot_be_replayed_runs_plainly(card, fault, reason):
    with card():
        total, number = torch.zeros(2, device="cuda"), torch.zeros((), device="cuda")

        def step():
            total.add_(count if fault == "frozen" else number.item())

        replayed = ReplayedStep(step, lambda: [total], "cuda")
        with pytest.warns(mf.MaskedNCMWarning, match=f"CUDA graph.*{reason}") as caught:
            for count in range(1, 11):
                number.fill_(count)
                replayed()
        assert total.tolist() == [55, 55] and len(caught) == 1


def test_a_capture_that_fails_after_the_backward_pass_leaves_no_gradient_behind():
    with pretend_card():
        weight, calls = torch.zeros(2, device="cuda", requires_grad=True), []

        def step():
            weight.dot(torch.ones_like(weight)).backward()
            calls.append(None)
            if len(calls) == cuda_graphs.PLAIN_STEPS + 1:
                raise torch.OutOfMemoryError("out of memory")
            weight.detach().add_(weight.grad)
            weight.grad = None

        replayed = ReplayedStep(step, lambda: [weight], "cuda")
        with pytest.warns(mf.MaskedNCMWarning, match="CUDA graph.*out of memory"):
            for _ in range(10):
                replayed()
        assert weight.tolist() == [10, 10]
