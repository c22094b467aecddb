"""The attention model's CUDA kernels against the CPU's, and the launches that a job makes."""

import numpy as np
import pytest

import maskedncm_fast as mf
from attention_samples import flat, random_rows, shaken, steps_of
from emulator.pretend_card import pretend_card
from maskedncm_fast._core.run import Run
from maskedncm_fast.kernels import attention_cuda
from maskedncm_fast.kernels.attention import attention_probabilities, attention_steps
from maskedncm_fast.kernels.attention_inputs import Prediction

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
SHAPES = [
    {},
    {"width": 48, "heads": 3, "blocks": 3, "hidden": 16, "noise_size": 3, "noise_width": 5},
    {"width": 16, "heads": 16, "blocks": 1},
]


def unlike_jobs():
    """They differ in every size, and the second takes the same batch in each step."""
    jobs = []
    for seed, (shape, draws) in enumerate(zip(SHAPES, (1, 3, 15), strict=True)):
        rows, targets, states = random_rows(seed, 30 - 12 * seed, (17, 1, 9, 2)[seed // 2 :])
        network, rng, steps = flat(shaken(states, **shape)), np.random.default_rng(0), 1 + seed % 2
        network.steps_done = 5 * seed
        noise = rng.random((steps, len(states), draws, network.architecture.noise_size), "f4")
        batches = rng.integers(len(rows.variables), size=9 if seed == 1 else (steps, 21 - 9 * seed))
        optimiser, rates = (0.5, 0.9, 0.01, 0.1), np.linspace(0.01, 0.005, steps)
        jobs.append(steps_of(network, (rows, targets), batches, noise, optimiser, rates, 0.4))
    return jobs


def outcomes(take_steps, predict, where):
    jobs = unlike_jobs()
    losses = take_steps(jobs, where)
    tables = predict([Prediction(job.network, job.rows, job.noise[0]) for job in jobs], where)
    return [*losses, *tables, *(job.network.state for job in jobs)]


@pytest.mark.parametrize(("threads", "tile"), [(attention_cuda.THREADS, 384), (32, 14)])
def test_jobs_that_share_a_launch_match_the_cpu(device, monkeypatch, threads, tile):
    monkeypatch.setattr(attention_cuda, "THREADS", threads)
    monkeypatch.setattr(attention_cuda, "TILE_TOKENS", tile)
    found = outcomes(attention_cuda.steps, attention_cuda.predict, device)
    expected = outcomes(attention_steps, attention_probabilities, Run("native"))
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_a_job_gives_the_same_bits_in_a_launch_of_its_own(device, monkeypatch):
    monkeypatch.setattr(attention_cuda, "THREADS", 32)
    together = outcomes(attention_cuda.steps, attention_cuda.predict, device)
    monkeypatch.setattr(attention_cuda, "_MOST_ELEMENTS", 1)
    apart = outcomes(attention_cuda.steps, attention_cuda.predict, device)
    for first, second in zip(together, apart, strict=True):
        np.testing.assert_array_equal(first, second)


@pytest.fixture
def launches(monkeypatch):
    """The number of jobs in each launch. The CPU does their work, as the emulator is too slow."""
    found = []

    def stand_in(on_cpu):
        def run(jobs, device):
            found.append(len(jobs))
            return on_cpu(jobs, Run("native"))

        return run

    def steps_uncounted(jobs, run):
        losses = attention_steps(jobs, run)
        for job in jobs:
            job.network.steps_done -= len(job.rates)  # the caller counts them again
        return losses

    monkeypatch.setattr(attention_cuda, "_take_steps", stand_in(steps_uncounted))
    monkeypatch.setattr(attention_cuda, "_predict", stand_in(attention_probabilities))
    return found


@pytest.mark.parametrize(("search", "most"), [("enumerate", 10), ("policy", 200)])
def test_a_barley_job_takes_few_launches(launches, search, most):
    case = mf.simulate("barley", rows=100_000, min_gap=0)
    arguments, options = (case.data, case.graph, case.truth.query), {"method": "attention"}
    with pretend_card() as card:
        found = mf.bound(*arguments, **options, search=search, device="cuda")
    assert 0 < len(launches) <= most and not +card.waits
    expected = mf.bound(*arguments, **options, search=search)
    assert (found.lower, found.upper) == pytest.approx((expected.lower, expected.upper), abs=1e-6)


def test_each_call_is_one_launch_and_a_few_waits(emulator, monkeypatch):
    monkeypatch.setattr(attention_cuda, "THREADS", 32)
    with pretend_card() as card:
        outcomes(attention_steps, attention_probabilities, Run("native", "cuda:0"))
    assert emulator.launches == ["attention_steps<float>", "attention_probabilities<float>"]
    assert +card.waits == {"upload": 4 + 2, "download": 2 + 1}


def test_resamples_are_retrained_in_one_launch(launches):
    case, config = mf.simulate("kite", rows=2000), mf.AttentionConfig(most_steps=20)
    arguments = case.data, case.graph, case.truth.query
    options = {"method": "attention", "config": config, "confidence": 0.8, "resamples": 20}
    with pretend_card():
        found = mf.bound(*arguments, **options, retrain=True, device="cuda")
    expected = mf.bound(*arguments, **options, retrain=True)
    assert launches.count(20) == 2  # their steps, and then their misfits
    np.testing.assert_allclose(found.resamples.ranges, expected.resamples.ranges, atol=1e-6)


def test_divergence_is_an_error_on_a_gpu_too(emulator, monkeypatch):
    monkeypatch.setattr(attention_cuda, "THREADS", 32)
    case, config = mf.simulate("chain"), mf.AttentionConfig(learning_rate=1e30, most_steps=3)
    with pretend_card(), pytest.raises(mf.InputError, match="diverged"):
        mf.bound(
            case.data,
            case.graph,
            case.truth.query,
            method="attention",
            config=config,
            device="cuda",
        )
