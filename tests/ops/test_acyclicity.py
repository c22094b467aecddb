import functools
import math

import mpmath
import numpy as np
import pytest
import scipy.linalg
import torch

import maskedncm_fast as mf
from maskedncm_fast import _native

BOTH = pytest.mark.parametrize("backend", ["native", "reference"])
PRECISIONS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def run(m, backend="native"):
    m = m.clone().requires_grad_()
    value = mf.ops.acyclicity(m, backend=backend)
    return value.detach(), torch.autograd.grad(value.sum(), m)[0]


def cycle(n, weight, dtype=torch.float64):
    return weight * torch.eye(n, dtype=dtype).roll(1, 1)


def shuffled(m, generator):
    order = torch.randperm(len(m), generator=generator)
    return m[order][:, order]


@functools.cache
def example(kind):
    """A float32 matrix, with its value and gradient from mpmath."""
    generator = torch.Generator().manual_seed(len(kind))
    noise = torch.randn(19, 19, generator=generator)
    m = {
        "dense": lambda: noise[:7, :7] ** 2,
        "signed": lambda: noise[:9, :9],
        "faint cycle": lambda: cycle(12, 0.5),
        "faint cycle under strong arcs": lambda: cycle(9, 0.01) + 3 * noise[:9, :9].abs().triu(2),
        "blocks": lambda: shuffled(
            torch.block_diag(
                cycle(5, 0.7) + noise[:5, :5].abs().triu(), cycle(12, 0.9), cycle(1, 1)
            )
            + torch.diag(torch.tensor([0.0, 2.0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]), 6),
            generator,
        ),
        "badly scaled": lambda: torch.tensor([[0, 1e30], [1e-30, 0]]),
    }[kind]().float()
    with mpmath.workdps(100):
        exponential = mpmath.expm(mpmath.matrix(m.tolist()))
        value = float(sum(exponential[i, i] - 1 for i in range(len(m))))
    return m, value, np.array(exponential.T.tolist(), dtype=float)


@BOTH
@PRECISIONS
@pytest.mark.parametrize(
    "kind",
    ["dense", "signed", "faint cycle", "faint cycle under strong arcs", "blocks", "badly scaled"],
)
def test_value_and_every_entry_of_the_gradient_match_mpmath(isa, backend, dtype, kind):
    m, want_value, want_gradient = example(kind)
    value, gradient = run(m.to(dtype), backend)
    tolerance = 30 * torch.finfo(dtype).eps
    cancelling = np.abs(want_gradient).max() if kind == "signed" else 0
    np.testing.assert_allclose(value, want_value, rtol=tolerance, atol=tolerance * cancelling)
    np.testing.assert_allclose(gradient, want_gradient, rtol=tolerance, atol=tolerance * cancelling)
    alone = mf.ops.acyclicity(m.to(dtype), backend=backend)
    torch.testing.assert_close(alone, value, rtol=tolerance, atol=0)


@BOTH
@pytest.mark.parametrize(
    ("n", "weight", "dtype"),
    [(30, 1.0, torch.float32), (100, 20.0, torch.float32), (150, 1.0, torch.float64)],
)
def test_a_long_cycle_keeps_its_digits(backend, n, weight, dtype):
    want = n * sum(mpmath.mpf(weight) ** k / mpmath.factorial(k) for k in (n, 2 * n))
    got = mf.ops.acyclicity(cycle(n, weight, dtype), backend=backend)
    assert got.item() == pytest.approx(float(want), rel=n * torch.finfo(dtype).eps, abs=0)


@pytest.mark.parametrize("n", [1, 2, 8, 16, 17, 33, 64, 65, 130, 270])
@pytest.mark.parametrize("arcs_per_node", [0.7, 1.5, 1000])
def test_any_size_and_structure_matches_scipy(isa, n, arcs_per_node):
    rng = np.random.default_rng(n)
    m = rng.normal(size=(n, n)) * (rng.random((n, n)) < arcs_per_node / n)
    m /= min(n, arcs_per_node) ** 0.5
    value, gradient = run(torch.from_numpy(m))
    want = scipy.linalg.expm(m)
    np.testing.assert_allclose(gradient, want.T, rtol=1e-11, atol=1e-12)
    for got in (value, mf.ops.acyclicity(torch.from_numpy(m), backend="native")):
        assert got.item() == pytest.approx(np.trace(want) - n, abs=1e-11)


@BOTH
@pytest.mark.parametrize("n", [5, 40])
@pytest.mark.parametrize("scale", [1, 1e20])
def test_a_dag_gives_exactly_zero_even_when_its_paths_overflow(backend, n, scale):
    generator = torch.Generator().manual_seed(n)
    m = shuffled(scale * torch.randn(n, n, generator=generator).triu(1), generator)
    value, gradient = run(m, backend)
    assert value == 0
    assert mf.ops.acyclicity(m, backend=backend) == 0
    assert gradient.isfinite().all() == (scale == 1)


@BOTH
@pytest.mark.parametrize("n", [3, 20])
def test_nan_and_overflow_stay_in_their_own_matrix(backend, n):
    m = torch.stack([cycle(n, 2.0), torch.zeros(n, n), torch.full((n, n), 100.0), cycle(n, 1)])
    m[1, 0, 1], m[3, 0, 1] = math.nan, math.inf
    value, gradient = run(m.float(), backend)
    torch.testing.assert_close((value[0], gradient[0]), run(m[0].float(), backend))
    assert value[1].isnan()
    assert value[2] == value[3] == math.inf
    assert not gradient[1:].isfinite().flatten(1).all(1).any()


@BOTH
@pytest.mark.parametrize("shape", [(0, 0), (0, 4, 4), (3, 0, 0), (2, 300, 3, 3)])
def test_batches_and_strided_inputs(backend, shape):
    m = torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).mT
    want = torch.linalg.matrix_exp(m).diagonal(dim1=-2, dim2=-1).sum(-1) - shape[-1]
    torch.testing.assert_close(mf.ops.acyclicity(m, backend=backend), want)


def test_derivatives_of_every_kind():
    m = torch.rand(2, 3, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    leaf = m.clone().requires_grad_()
    assert torch.autograd.gradcheck(mf.ops.acyclicity, leaf, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(mf.ops.acyclicity, leaf)
    mapped = torch.func.vmap(torch.func.grad(mf.ops.acyclicity))(m)
    torch.testing.assert_close(mapped, torch.linalg.matrix_exp(m).mT)


def test_it_compiles_as_one_graph():
    m = cycle(4, 0.8).requires_grad_()
    value = torch.compile(mf.ops.acyclicity, fullgraph=True, backend="aot_eager")(m)
    torch.testing.assert_close((value, torch.autograd.grad(value, m)[0]), run(m.detach()))


@pytest.mark.parametrize("m", [torch.ones(3), torch.ones(2, 3), torch.ones(2, 2).long(), [[0.0]]])
def test_bad_input_is_named(m):
    with pytest.raises(mf.InputError, match="`m`"):
        mf.ops.acyclicity(m)


def test_the_kernel_checks_its_sizes():
    with pytest.raises(ValueError, match="shapes"):
        _native.call("acyclicity", np.zeros(8), 3, np.zeros(1), None)
