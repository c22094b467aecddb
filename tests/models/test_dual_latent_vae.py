import math

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch

import maskedncm_fast as mf
from maskedncm_fast import models


def test_each_term_of_the_mixed_graph_loss_matches_its_equation():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 5))
    a[0, 1] = 0
    want = {
        "cycle": abs(np.trace(scipy.linalg.expm(a)) - 5),
        "bow": (a**2).sum() / 25 * (b**2).sum() / 25,
        "directed_entropy": scipy.stats.entropy(np.abs(a).ravel()),
        "bidirected_entropy": scipy.stats.entropy(np.abs(b).ravel()),
        "asymmetry": np.abs(a * a.T).sum(),
        "symmetry": np.linalg.norm(b - b.T) ** 2,
        "directed_sparsity": np.abs(a).sum(),
        "bidirected_sparsity": np.abs(b).sum(),
    }
    weights = dict(zip(want, range(1, 9), strict=True))
    want["causal"] = sum(weights[name] * want[name] for name in weights)
    directed = torch.tensor(a, requires_grad=True)
    got = models.mixed_graph_loss(directed, torch.tensor(b), models.MixedGraphWeights(**weights))
    assert {name: term.item() for name, term in got.items()} == pytest.approx(want)
    assert torch.autograd.grad(got["causal"], directed)[0].isfinite().all()


def test_the_total_loss_is_equation_3():
    model = models.DualLatentVAE(4, 6).double().eval()
    x = torch.tensor(np.random.default_rng(0).normal(size=(9, 4)))
    output = model(x)
    got = models.dual_latent_loss(model, x, output, kl_weight=0.7, causal_weight=0.2)
    normal = torch.distributions.Normal
    kl = sum(
        torch.distributions.kl_divergence(normal(mean, (spread / 2).exp()), normal(0, 1)).sum() / 9
        for mean, spread in (output[1:3], output[3:])
    )
    error = ((x - output.reconstruction) ** 2).sum() / 9
    torch.testing.assert_close(got["loss"], error + 0.7 * kl + 0.2 * got["causal"])


def test_it_trains_in_a_users_own_loop():
    torch.manual_seed(0)
    x = torch.randn(128, 1).repeat(1, 4)
    model = models.DualLatentVAE(4, 4)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for epoch in range(1, 61):
        terms = models.dual_latent_loss(
            model, x, model(x), kl_weight=models.kl_annealing(epoch, end=60, final=0.1)
        )
        optimiser.zero_grad()
        terms["loss"].backward()
        optimiser.step()
    assert (model.eval()(x).reconstruction - x).square().mean() < 0.1


def test_a_withheld_column_is_never_read_and_the_model_can_be_rebuilt():
    state = torch.get_rng_state()
    model = models.DualLatentVAE(3, 5, withheld=[1], seed=4).eval()
    twin = models.DualLatentVAE(**model.arguments()).eval()
    twin.load_state_dict(model.state_dict())
    torch.testing.assert_close(model(torch.ones(3)), twin(torch.tensor([1, math.nan, 1])))
    assert torch.equal(state, torch.get_rng_state())


def test_schedules():
    assert [models.causal_annealing(e, transition=3) for e in (1, 2, 3, 4)] == [0, 0, 1, 1]
    linear = [models.causal_annealing(e, transition=6, mode="linear", start=2) for e in range(1, 8)]
    assert linear == [0, 0, 0.25, 0.5, 0.75, 1, 1]
    assert [models.kl_annealing(e, end=3) for e in (1, 2, 3, 4)] == [0.5, 1, 1.5, 1.5]
    assert models.exponential_decay(20, initial=2, decay_steps=10, decay_rate=0.5) == 0.5
    cosine = [models.cosine_decay(s, initial=3, decay_steps=10, minimum=1) for s in (0, 5, 10, 99)]
    assert cosine == pytest.approx([3, 2, 1, 1])


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: models.DualLatentVAE(0), "variables"),
        (lambda: models.DualLatentVAE(2, withheld=[2]), "withheld"),
        (lambda: models.DualLatentVAE(2)(torch.ones(4, 3)), "`x`"),
        (lambda: models.mixed_graph_loss(torch.ones(2, 2), torch.ones(3, 3)), "one size"),
        (lambda: models.MixedGraphWeights(bow=-1), "bow"),
        (lambda: models.causal_annealing(1, transition=2, mode="soft"), "mode"),
    ],
)
def test_bad_input_is_named(call, named):
    with pytest.raises(mf.InputError, match=named):
        call()
