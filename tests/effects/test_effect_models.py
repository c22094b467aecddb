"""The parts of the default estimator, each against a direct calculation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from maskedncm_fast import _native
from maskedncm_fast._core.run import Run
from maskedncm_fast.effects.cohort import Cohort
from maskedncm_fast.effects.regression import tuning
from maskedncm_fast.effects.regression.basis import Basis, Ramps
from maskedncm_fast.effects.regression.jumps import Jumps
from maskedncm_fast.effects.regression.likelihood import Likelihood
from maskedncm_fast.effects.regression.outcome import OutcomeFit

NATIVE, REFERENCE = Run("native"), Run("reference")


def example(count, inputs, landmarks=0, arms=2):
    rng = np.random.default_rng(count)
    x, y = rng.normal(size=(count, inputs)), rng.normal(size=count)
    jumps = Jumps(rng.integers(inputs, size=(3, 2)), rng.normal(size=(3, 2)))
    scale, centres = rng.random(inputs), rng.normal(size=(landmarks, inputs))
    labels, arm = rng.integers(-1, 3, size=(count, 2)), np.sort(rng.integers(arms, size=count))
    rows = Cohort(
        x, labels, arm, None, y, np.ones(count), None, None, np.arange(count), arms, (3, 3)
    )
    return rows, Basis(Ramps.between_quantiles(x), jumps, scale, centres, rows.indicators)


@pytest.mark.parametrize("sizes", [(1, 1, 0), (49, 3, 1), (500, 7, 19)])
def test_the_kernel_matches_its_reference(isa, sizes):
    rows, basis = example(*sizes)
    got, want = (basis.expand(rows.x, rows.labels, run) for run in (NATIVE, REFERENCE))
    np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-13)


def test_the_kernel_checks_its_indices():
    one = np.ones(1)
    arguments = (one, 1, np.array([1]), one, one, None, None, one, None, 0, np.empty(3))
    with pytest.raises(ValueError, match="out of range"):
        _native.call("expand_basis", *arguments)


def process(rows, basis, prior):
    """The covariance of every arm's surface at every row with the outcomes, and that of those."""
    columns = basis.expand(rows.x, rows.labels, NATIVE) * prior.sds
    parts = np.split(columns, np.cumsum(basis.sizes[:-2]), 1)
    z = rows.x * prior.scale
    kernels = [*(part @ part.T for part in parts), np.exp(-np.square(z[:, None] - z).sum(-1) / 2)]
    every = sum(np.kron(*pair) for pair in zip(prior.covariances, kernels, strict=True))
    seen = np.arange(len(rows)) + len(rows) * rows.arm
    noise = prior.noise[rows.arm] / rows.fitting_weight
    return every[:, seen], every[seen][:, seen] + np.diag(noise)


def random_point(rows, basis):
    space = tuning.PriorSpace(basis, rows)
    return space, np.random.default_rng(0).normal(size=space.size) / 2


@pytest.mark.parametrize("arms", [1, 2, 3])
def test_the_likelihoods_derivatives_match_finite_differences(arms):
    rows, basis = example(40, 3, arms=arms)
    space, point = random_point(rows, basis)
    solved = np.linalg.solve(process(rows, basis, space.prior(point))[1], rows.y)

    def direct(point):
        covariance = process(rows, basis, space.prior(point))[1]
        value = -multivariate_normal(cov=covariance).logpdf(rows.y) - 20 * np.log(2 * np.pi)
        return np.append(covariance @ solved, value)

    value, derivatives, _ = Likelihood(rows, basis, NATIVE).evaluate(space.prior(point))
    assert value == pytest.approx(direct(point)[-1])
    want = [(direct(point + h) - direct(point - h)) / 2e-5 for h in 1e-5 * np.eye(space.size)]
    np.testing.assert_allclose(space.chain(point, derivatives).T, want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("size", [3, 12])
def test_both_ways_to_take_a_newton_step_agree(size):
    rng = np.random.default_rng(0)
    root, directions, gradient = (
        rng.normal(size=(6, 9)),
        rng.normal(size=(6, size)),
        rng.random(size),
    )
    want = np.linalg.solve(np.eye(size) + directions.T @ root @ root.T @ directions / 2, gradient)
    np.testing.assert_allclose(tuning._newton(directions, root @ root.T, gradient, "cpu"), want)


@pytest.mark.parametrize(("arms", "clusters"), [(2, None), (3, None), (2, 7), (1, 2)])
def test_the_regression_is_the_gaussian_process(arms, clusters):
    count, rng = 150 if clusters == 2 else 40, np.random.default_rng(0)
    rows, basis = example(count, 2, arms=arms)
    units = np.arange(count) if clusters is None else rng.integers(clusters, size=count)
    rows = replace(rows, weight=rng.uniform(1, 3, count), cluster=clusters and units)
    space, point = random_point(rows, basis)
    prior = space.prior(point)
    across, observed = process(rows, basis, prior)
    smoother = (across @ np.linalg.inv(observed)).reshape(arms, count, count)
    fit = OutcomeFit(rows, basis, prior, 40, NATIVE, rng)
    columns = fit.basis.expand(rows.x, rows.labels, NATIVE)
    fitted = columns @ fit.weights
    np.testing.assert_allclose(fitted.T, smoother @ rows.y, atol=0.01)

    # With no weighting at all, the correction is each row's weight in the model's own average.
    extra, _ = fit.correction(np.eye(arms)[:, :, None] * columns.mean(0))
    np.testing.assert_allclose(extra.T, smoother.mean(1), atol=1e-3)

    left_out = fit.left_out(rows.y - fitted[np.arange(count), rows.arm])
    for own in units == np.unique(units)[:, None]:
        predicted = observed[own][:, ~own] @ np.linalg.solve(observed[~own][:, ~own], rows.y[~own])
        np.testing.assert_allclose(left_out[own], rows.y[own] - predicted, atol=0.02)


def test_a_curve_is_not_taken_for_jumps_and_a_jump_is_found():
    rows, _ = example(1500, 3)
    curved = 3 * np.sin(2 * rows.x[:, 0]) + rows.x[:, 1] * rows.x[:, 2] + rows.y
    assert not len(Jumps.found_in(replace(rows, y=curved), None).cut)
    jumps = Jumps.found_in(replace(rows, y=curved + 3 * (rows.x[:, 0] > 0.4)), None)
    assert jumps.source.tolist() == [[0, 0]] and jumps.cut[0, 0] == pytest.approx(0.4, abs=0.02)
