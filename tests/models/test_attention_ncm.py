import numpy as np
import pytest
import torch

import maskedncm_fast as mf
from attention_samples import (
    MASK,
    SHAPES,
    STATES,
    as_rows,
    flat,
    random_rows,
    random_values,
    shaken,
    steps_of,
)
from maskedncm_fast._core.run import Run
from maskedncm_fast.kernels.attention import attention_probabilities, attention_steps
from maskedncm_fast.kernels.attention_inputs import Prediction
from maskedncm_fast.reference import attention_model as reference
from threads import two_threads

NATIVE = Run("native")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("count", "draws"), [(1, 1), (29, 3)])
def test_the_fast_paths_have_the_dense_models_function_and_gradients(isa, shape, count, draws):
    network, values = shaken(**shape), random_values(count)
    model = network.architecture
    noise = np.random.default_rng(1).random((5, draws, model.noise_size), np.float32)
    weights = {name: p.detach().double().requires_grad_() for name, p in network.named_parameters()}
    each_draw = torch.from_numpy(noise).double().transpose(0, 1)[:, None].expand(-1, count, -1, -1)
    logits = [reference.dense_logits(model, weights, values, u, MASK) for u in each_draw]
    probabilities = torch.stack(logits).softmax(-1).mean(0)
    loss = -probabilities.gather(-1, values[..., None]).log().mean()
    gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(weights.values()))])
    real = probabilities[:, reference.state_tokens(STATES, "cpu")[1]].flatten().detach()

    rows, every = as_rows(values), np.arange(5 * count)
    for run in (NATIVE, Run("reference")):
        own = flat(network)
        # With beta1 = 0, Adam's first moment is the gradient.
        step = steps_of(own, rows, every, noise[None], (0, 0.9, 1e-8, 0), np.zeros(1))
        with two_threads():
            (found,) = attention_probabilities([Prediction(own, rows[0], noise)], run)
            (losses,) = attention_steps([step], run)
        np.testing.assert_allclose(found, real, atol=1e-5)
        assert losses[0] == pytest.approx(loss.item(), rel=1e-5)
        np.testing.assert_allclose(own.state[1, : len(gradient)], gradient, rtol=1e-4, atol=1e-5)


def test_training_on_both_backends_follows_torchs_adamw(isa):
    network, values = shaken(), random_values(8)
    rng, rates = np.random.default_rng(2), np.linspace(0.003, 0.001, 10)
    noise, batches = rng.random((10, 5, 1, 2), np.float32), rng.integers(0, 40, (10, 25))
    curves, averages = [], []
    for run in (NATIVE, Run("reference")):
        own, rows, settings = flat(network), as_rows(values), (0.9, 0.95, 1e-6, 0.1)
        halves = [
            steps_of(own, rows, batches[s], noise[s], settings, rates[s], average_share=0.3)
            for s in (slice(4), slice(4, None))
        ]
        curves.append(np.concatenate([attention_steps([half], run)[0] for half in halves]))
        averages.append(own.weights()["head_weight"])

    average = network.head_weight.detach().clone()
    optimiser, expected = torch.optim.AdamW(network.parameters(), 1, (0.9, 0.95), 1e-6, 0.1), []
    for step, rate in enumerate(rates):
        logits = network(values, MASK, torch.from_numpy(noise[step, :, 0]).expand(8, -1, -1))
        loss = -logits.log_softmax(-1).gather(-1, values[..., None]).flatten()[batches[step]].mean()
        optimiser.param_groups[0]["lr"] = float(rate)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        expected.append(loss.item())
        average.lerp_(network.head_weight.detach(), 0.3)
    np.testing.assert_allclose(curves, [expected, expected], rtol=1e-4)
    np.testing.assert_allclose(averages, [average.numpy()] * 2, atol=1e-4)


@pytest.mark.parametrize("batches", [np.arange(25), np.arange(250).reshape(10, 25) % 40])
def test_steps_with_many_parents_are_split_without_changing_a_bit(monkeypatch, batches):
    rows, noise = as_rows(random_values(8)), np.random.default_rng(0).random((10, 5, 1, 2), "f4")
    steps = rows, batches, noise, (0.9, 0.95, 1e-6, 0.1), np.linspace(3e-3, 1e-3, 10)
    whole = attention_steps([steps_of(flat(shaken()), *steps)], NATIVE)
    monkeypatch.setattr("maskedncm_fast.kernels.attention._MOST_READS_AT_ONCE", 150)
    split = attention_steps([steps_of(flat(shaken()), *steps)], NATIVE)
    np.testing.assert_array_equal(split, whole)


@pytest.mark.parametrize("threads", [2, 7])  # more than the cores, so that some must fill in
def test_threads_repeat_their_bits_and_agree_with_one(monkeypatch, threads):
    rows, rng = as_rows(random_values(60)), np.random.default_rng(0)
    steps = rng.random((20, 5, 1, 2), np.float32), (0.9, 0.95, 1e-6, 0), np.full(20, 1e-3)

    def losses(count):
        monkeypatch.setattr("maskedncm_fast._native.cpu.thread_count", lambda: count)
        return attention_steps([steps_of(flat(shaken()), rows, np.arange(300), *steps)], NATIVE)

    np.testing.assert_array_equal(losses(threads), losses(threads))
    np.testing.assert_allclose(losses(threads), losses(1), rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_the_module_equals_the_dense_model_under_a_soft_mask(shape):
    network, values = shaken(**shape).double(), random_values(6)
    generator = torch.Generator().manual_seed(0)
    noise = torch.rand(6, 5, 2, generator=generator, dtype=torch.float64)
    mask = (torch.rand(5, 5, generator=generator).double() * (MASK | MASK.T)).requires_grad_()
    weights = dict(network.named_parameters())

    def outputs(logits):
        chosen = logits.log_softmax(-1).gather(-1, values[..., None])
        return logits, *torch.autograd.grad(chosen.sum(), [mask, *weights.values()])

    expected = outputs(reference.dense_logits(network.architecture, weights, values, noise, mask))
    torch.testing.assert_close(outputs(network(values, mask, noise, backend="native")), expected)


def test_a_variable_ignores_all_but_its_parents():
    network, values, noise = shaken(), random_values(20), torch.full((20, 5, 2), 0.3)
    others = values.clone()
    others[:, 1:] = random_values(21)[:20, 1:]
    first, second = network(values, MASK, noise), network(others, MASK, noise)
    assert torch.equal(first[:, [0, 1, 2, 4]], second[:, [0, 1, 2, 4]])
    assert not torch.equal(first[:, 3], second[:, 3])


def test_samples_follow_the_likelihood():
    network, generator = shaken(), torch.Generator().manual_seed(0)
    rows, counts = network.sample(8000, MASK, generator=generator).unique(dim=0, return_counts=True)
    expected = network.log_prob(rows, MASK, draws=100, generator=generator).exp()
    torch.testing.assert_close(counts / 8000, expected.detach(), rtol=0, atol=0.015)
    assert network.sample(5, MASK, do={1: 4})[:, 1].tolist() == [4] * 5
    twin = type(network)(**network.arguments())
    twin.load_state_dict(network.state_dict())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda n: n(random_values(2) + 2, MASK), "out of range for variable 0"),
        (lambda n: n(random_values(2), MASK[:3]), r"`mask` must be a tensor of shape \[5, 5\]"),
        (lambda n: n(random_values(2), MASK * 2.0), r"\[0, 1\]"),
        (lambda n: n.sample(2, MASK | MASK.T), "cycle"),
        (lambda n: n.sample(2, MASK, do={0: 2}), "sets variable 0 to 2"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(mf.InputError, match=message):
        call(mf.models.AttentionNCM(STATES))


@pytest.mark.parametrize("draws", [1, 5, 50])
def test_the_kernels_match_the_reference_with_many_states(isa, draws):
    rows, targets, states = random_rows(seed=draws)
    rng = np.random.default_rng(0)
    noise = rng.random((len(states), draws, 2), np.float32)
    batch, found = rng.permutation(len(rows.variables)), []
    for run in (NATIVE, Run("reference")):
        own = flat(shaken(states))
        step = steps_of(own, (rows, targets), batch, noise[None], (0, 0.9, 1e-8, 0), np.zeros(1))
        with two_threads():
            (probabilities,) = attention_probabilities([Prediction(own, rows, noise)], run)
            found.append(
                np.concatenate([probabilities, *attention_steps([step], run), own.state[1]])
            )
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-5)
