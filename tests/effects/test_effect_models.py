"""The parts of the default estimator, each against a direct calculation."""

import numpy as np
import pytest
import torch

from maskedncm_fast import _native
from maskedncm_fast.effects import tuning
from maskedncm_fast.effects.basis import Basis, Engine, Ramps
from maskedncm_fast.effects.jumps import Jumps
from maskedncm_fast.effects.likelihood import Likelihood
from maskedncm_fast.effects.outcome import OutcomeFit
from maskedncm_fast.effects.study import Rows
from maskedncm_fast.reference.expand_basis import gaussian_kernel

NATIVE, REFERENCE = Engine("native", "cpu"), Engine("reference", "cpu")


def example(count, inputs, landmarks=0):
    rng = np.random.default_rng(count)
    x = rng.normal(size=(count, inputs))
    jumps = Jumps(rng.integers(inputs, size=(3, 2)), rng.normal(size=(3, 2)))
    scale, centres = rng.random(inputs), rng.normal(size=(landmarks, inputs))
    rows = Rows(x, rng.random(count) < 0.4, rng.normal(size=count))
    return rows, Basis(Ramps.between_quantiles(x), jumps, scale, centres)


@pytest.mark.parametrize("sizes", [(1, 1, 0), (49, 3, 1), (500, 7, 19)])
def test_the_kernel_matches_its_reference(isa, sizes):
    rows, basis = example(*sizes)
    torch.testing.assert_close(
        basis.expand(rows.x, NATIVE), basis.expand(rows.x, REFERENCE), rtol=1e-12, atol=1e-13
    )


def test_the_kernel_checks_its_indices():
    one = np.ones(1)
    arguments = (one, 1, np.array([1]), one, one, None, None, one, None, 0, np.empty(3))
    with pytest.raises(ValueError, match="out of range"):
        _native.call("expand_basis", *arguments)


def process(rows, basis):
    """Random deviates, their prior, and the covariance of both arms' surfaces at every row."""
    space = tuning._Space(basis)
    deviates = torch.tensor(np.random.default_rng(0).normal(size=len(space.bounds)) / 2)
    prior = space.prior(deviates.requires_grad_())
    parts = (basis.expand(rows.x, NATIVE) * prior.sds).split(basis.sizes[:-1], 1)
    z = torch.tensor(rows.x) * prior.scale
    kernels = [*(part @ part.T for part in parts), (-(z[:, None] - z).square().sum(-1) / 2).exp()]
    torch.testing.assert_close(kernels[-1], gaussian_kernel(z.detach(), z.detach()))
    both = sum(
        torch.kron(arms @ arms.T, k) for arms, k in zip(prior.loadings, kernels, strict=True)
    )
    seen = torch.arange(len(z)) + len(z) * torch.tensor(rows.treated)
    observed = both[seen][:, seen] + prior.noise[rows.treated.astype(int)].diag()
    return deviates, prior, both[:, seen], observed


@pytest.mark.parametrize("engine", [NATIVE, REFERENCE])
def test_the_likelihood_and_its_gradient_match_autograd(engine):
    rows, basis = example(40, 3)
    deviates, _, _, observed = process(rows, basis)
    y = torch.tensor(rows.y)
    want = (y @ torch.linalg.solve(observed, y) + observed.logdet()) / 2
    (gradient,) = torch.autograd.grad(want, deviates)
    terms = tuning._Space(basis).prior(deviates).covariance_terms(basis)
    value = Likelihood(rows, basis, engine).backward(*terms)
    assert value == pytest.approx(want.item())
    torch.testing.assert_close(deviates.grad, gradient, rtol=1e-5, atol=1e-6)


def test_the_regression_is_the_gaussian_process():
    rows, basis = example(40, 3)
    deviates, _, across, observed = process(rows, basis)
    smoother = (across @ observed.inverse()).detach().numpy().reshape(2, 40, 40)
    prior = tuning._Space(basis).prior(deviates.detach())
    fit = OutcomeFit(rows, basis, prior, 40, NATIVE, np.random.default_rng(0), lambda: None)
    columns = fit.basis.expand(rows.x, NATIVE).numpy()
    np.testing.assert_allclose((columns @ fit.weights).T, smoother @ rows.y, atol=0.01)
    leverages = smoother[1].diagonal()[rows.treated]
    np.testing.assert_allclose(fit.leverages(rows.x[rows.treated], 1), leverages, atol=0.01)
    # With no weighting at all, the correction is each row's weight in the model's own average.
    extra = columns @ fit.correction(np.outer([-1, 1], columns.mean(0)))[0]
    own = np.where(rows.treated, extra[:, 1], extra[:, 0])
    np.testing.assert_allclose(own, (smoother[1] - smoother[0]).mean(0), atol=1e-3)
