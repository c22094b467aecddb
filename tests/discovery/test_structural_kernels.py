import itertools

import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize

from maskedncm_fast import _native
from maskedncm_fast._core.run import Run
from maskedncm_fast.discovery.structural.basis import Basis, Indicators, Spline
from maskedncm_fast.kernels.fit_mixed_graph import fit_mixed_graph
from maskedncm_fast.kernels.least_squares_order import LeastSquares
from maskedncm_fast.kernels.structural_steps import structural_steps
from maskedncm_fast.reference.structural_steps import StructuralLoss

NATIVE, REFERENCE = "native", "reference"


def blocks_of(variables, seed, labelled=True, functions=5, rows=400):
    """A chain of curved effects. With `labelled`, the second variable has four labels."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, variables))
    for v in range(1, variables):
        values[:, v] = 0.6 * values[:, v] + np.sin(2 * values[:, v - 1]) + 0.3 * values[:, v // 2]
    terms = [Spline.fit(column, functions) for column in values.T]
    if labelled:
        values[:, 1] = np.digitize(values[:, 1], [-0.7, 0, 0.7])
        terms[1] = Indicators.fit(values[:, 1], 4)
    return Basis.fit(terms, [values]).blocks


def step_arguments(variables, dtype, steps):
    blocks, random = blocks_of(variables, variables), np.random.default_rng(0)
    allowed = (random.random((variables, variables)) < 0.8) & ~np.eye(variables, dtype=bool)
    outputs = blocks.outputs.sum()
    state = np.zeros((3, len(blocks.gram) + outputs + 1, outputs), dtype)
    state[0] = random.normal(0, 0.1, state[0].shape)
    rising = np.linspace(0.3, 1, steps)
    schedule = np.column_stack([np.full(steps, 0.01), rising, np.arange(steps) % 3 != 1])
    fixed = (blocks.gram.astype(dtype), blocks.first, blocks.outputs, allowed)
    prices = (
        random.uniform(0.1, 0.3, allowed.shape).astype(dtype),
        np.array([0.02, 3, 0.2, 0.05, 0.01]),
    )
    return [*fixed, *prices, schedule, 0, state, np.empty((steps, 7))]


@pytest.mark.parametrize(("variables", "dtype"), [(2, "f8"), (7, "f8"), (17, "f8"), (7, "f4")])
def test_structural_steps_match_the_reference(isa, variables, dtype):
    steps, tolerance = (12, 1e-8) if dtype == "f8" else (1, 1e-4)
    got, want = step_arguments(variables, dtype, steps), step_arguments(variables, "f8", steps)
    structural_steps(*got, Run(NATIVE))
    structural_steps(*want, Run(REFERENCE))
    np.testing.assert_allclose(got[-1], want[-1], rtol=tolerance, atol=tolerance / 10)
    # Adam's first moment holds the gradient, so this checks that too.
    np.testing.assert_allclose(got[-2], want[-2], rtol=tolerance, atol=tolerance / 10)


def test_steps_do_not_depend_on_how_they_are_batched(isa):
    whole, split = step_arguments(5, "f4", 9), step_arguments(5, "f4", 9)
    structural_steps(*whole, Run(NATIVE))
    for start, stop in ((0, 4), (4, 9)):
        schedule, history = split[6][start:stop], split[9][start:stop]
        structural_steps(*split[:6], schedule, start, split[8], history, Run(NATIVE))
    assert np.array_equal(whole[8], split[8]) and np.array_equal(whole[9], split[9])


def test_the_elbo_at_full_weight_is_the_likelihood_of_the_rows():
    random = np.random.default_rng(0)
    rows = torch.tensor(random.normal(size=(50, 3)))
    parameters = torch.tensor(random.normal(size=(7, 3)))
    allowed = torch.ones(3, 3, dtype=bool).triu(1)
    blocks = torch.arange(4), torch.ones(3, dtype=int)
    loss = StructuralLoss(rows.T @ rows / 50, *blocks, allowed, torch.zeros(3, 3), [0] * 5)
    hidden = torch.zeros(3, 3, dtype=torch.float64)  # [variable, pair]
    for pair, (a, b) in enumerate(itertools.combinations(range(3), 2)):
        hidden[a, pair], hidden[b, pair] = parameters[3 + a, b], parameters[3 + b, a]
    noise = hidden @ hidden.T + torch.diag(0.02 + parameters[6].exp())
    normal = torch.distributions.MultivariateNormal(rows @ (parameters[:3] * allowed), noise)
    expected = -normal.log_prob(rows).mean() - 1.5 * np.log(2 * np.pi)
    torch.testing.assert_close(loss(parameters, 1.0, 0.0)[0], expected)


def score_of(blocks, child, levels, penalty):
    used, own = blocks.features(np.array(levels)), blocks.span(child, 1)
    gram = blocks.gram
    explained = gram[own][:, used] @ np.linalg.solve(gram[used][:, used], gram[used][:, own])
    residual = np.linalg.slogdet(gram[own][:, own] - explained)[1]
    return residual / 2 + penalty * len(used) * len(own)


def searched(backend, blocks, start, required=None):
    count = len(blocks)
    problem = blocks.gram, blocks.first, blocks.outputs, 0.008
    lowest = np.zeros((count, count), np.int8)
    if required:
        lowest[required[::-1]] = 1
    highest, levels = np.full_like(lowest, 2), lowest.copy()
    score = LeastSquares(*problem, lowest, highest, backend)
    order, scores = np.array(start, np.int64), np.zeros(count)
    for place, v in enumerate(start):
        levels[v], scores[v] = score.select_parents(v, np.isin(range(count), start[:place]))
    while sum(score.place_variable(v, order, levels, scores) for v in range(count)) > 0:
        pass
    return order, levels, scores


@pytest.mark.parametrize("required", [None, (4, 0)])
def test_order_search_matches_the_reference(isa, required):
    blocks, start = blocks_of(6, 1), [5, 4, 3, 2, 1, 0]
    got, want = (searched(backend, blocks, start, required) for backend in (NATIVE, REFERENCE))
    assert got[0].tolist() == want[0].tolist() != start
    assert np.array_equal(got[1], want[1])
    np.testing.assert_allclose(got[2], [score_of(blocks, v, got[1][v], 0.008) for v in range(6)])
    if required:
        assert got[1][0, 4] and got[0].tolist().index(4) < got[0].tolist().index(0)


@pytest.mark.parametrize("seed", range(3))
def test_order_search_finds_the_best_of_all_orders_and_parents(isa, seed):
    blocks = blocks_of(4, seed, labelled=False)
    families = [
        {
            levels: score_of(blocks, child, levels, 0.008)
            for levels in itertools.product(range(3), repeat=4)
            if not levels[child]
        }
        for child in range(4)
    ]
    best = min(
        sum(
            min(s for levels, s in families[v].items() if not any(levels[u] for u in order[place:]))
            for place, v in enumerate(order)
        )
        for order in itertools.permutations(range(4))
    )
    assert searched(NATIVE, blocks, [3, 2, 1, 0])[2].sum() == pytest.approx(best)


def fit_arguments(sweeps):
    """0 -> 1 -> 2 -> 3, with 1 <-> 3 and 0 <-> 2."""
    blocks = blocks_of(4, 0, labelled=False, functions=3)
    ridge = 1e-9 * (blocks.owner == np.arange(4)[:, None] - 1)
    linked = np.abs(np.subtract.outer(range(4), range(4))) == 2
    start = np.eye(12)[blocks.targets], np.eye(4)
    return [blocks.gram, blocks.targets, ridge, linked, sweeps, 1e-13, *start]


def test_fit_mixed_graph_matches_the_reference(isa):
    got, want = fit_arguments(3), fit_arguments(3)
    got[2] *= 1e7
    want[2] *= 1e7
    assert fit_mixed_graph(*got, NATIVE) == pytest.approx(fit_mixed_graph(*want, REFERENCE))
    np.testing.assert_allclose(got[-2], want[-2], atol=1e-10)
    np.testing.assert_allclose(got[-1], want[-1], atol=1e-10)


def test_fit_mixed_graph_reaches_the_maximum_likelihood(isa):
    gram, _, ridge, _, _, _, start, _ = fit_arguments(0)

    def loss(x):
        residuals, noise = start.copy(), np.diag(x[:4])
        noise[0, 2], noise[1, 3] = noise[2, 0], noise[3, 1] = x[4:6]
        residuals[ridge > 0] = x[6:]
        sign, logarithm = np.linalg.slogdet(noise)
        fit = np.trace(np.linalg.solve(noise, residuals @ gram @ residuals.T))
        return (fit + logarithm) / 2 if sign > 0 and x[:4].min() > 0 else 1e3

    best = minimize(loss, np.r_[np.ones(4), np.zeros(11)]).fun
    assert fit_mixed_graph(*fit_arguments(200), NATIVE) == pytest.approx(best, abs=1e-6)


def test_kernels_refuse_bad_shapes_and_indices(isa):
    blocks = blocks_of(3, 0)
    problem, levels = [blocks.gram, blocks.first, blocks.outputs, 0.01], np.zeros((3, 3), np.int8)
    calls = {
        "structural_steps": step_arguments(3, "f4", 1),
        "select_parents": [*problem, 0, levels[0], levels[1] + 2, levels[2].copy()],
        "place_variable": [
            *problem,
            0,
            levels,
            levels + 2,
            np.arange(3),
            levels.copy(),
            np.zeros(3),
        ],
        "fit_mixed_graph": fit_arguments(1),
    }
    for name, arguments in calls.items():
        for place, array in enumerate(arguments):
            if isinstance(array, np.ndarray):
                spoiled = [array.ravel()[1:], *([array + 100] * (array.dtype.kind == "i"))]
                for wrong in spoiled:
                    with pytest.raises(ValueError):
                        _native.call(name, *arguments[:place], wrong, *arguments[place + 1 :])


def test_splines_are_orthonormal_and_span_the_natural_cubic_splines():
    values = np.random.default_rng(0).lognormal(size=2000)
    spline = Spline.fit(values, 8)
    features = np.vstack([np.ones(2000), spline(values)])
    np.testing.assert_allclose(features @ features.T / 2000, np.eye(9), atol=1e-8)
    np.testing.assert_allclose(features[1], (values - values.mean()) / values.std(), atol=1e-10)
    knots = spline.start + spline.length * np.r_[spline.knots, 1]
    natural = CubicSpline(knots, np.random.default_rng(1).normal(size=9), bc_type="natural")
    inside = values.clip(knots[0], knots[-1])
    curve = natural(inside) + natural(inside, 1) * (values - inside)
    np.testing.assert_allclose(features.T @ (features @ curve) / 2000, curve, atol=1e-7)


def test_a_column_of_three_values_gets_two_functions():
    assert Spline.fit(np.arange(300.0) % 3, 8).width == 2
