"""The log-det acyclicity, and both penalties on NumPy arrays."""

import math
import subprocess
import sys
from functools import partial

import mpmath
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from maskedncm_fast import InputError, _native, ops

BOTH = pytest.mark.parametrize("backend", ["native", "reference"])
log_det = partial(ops.acyclicity, kind="logdet")


def run(m, backend="native", **options):
    m = m.clone().requires_grad_()
    value = log_det(m, backend=backend, **options)
    return value.detach(), torch.autograd.grad(value.sum(), m)[0]


def cycle(n, weight):
    return weight * torch.eye(n, dtype=torch.float64).roll(1, 1)


def with_radius(n, arcs_per_node, radius, seed=0):
    rng = np.random.default_rng(seed)
    m = rng.random((n, n)) * (rng.random((n, n)) < arcs_per_node / n) + 0.1 * np.eye(n)
    return m * radius / np.abs(np.linalg.eigvals(m)).max()


@pytest.mark.parametrize("n", [1, 2, 15, 32, 33, 70, 290])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_it_matches_lapack(isa, n, dtype, tolerance):
    m = with_radius(n, 6, 1.2)
    shifted = 1.5 * np.eye(n) - m
    want = n * math.log(1.5) - np.linalg.slogdet(shifted)[1]
    for backend in ["native", "reference"] if n < 50 else ["native"]:
        value, gradient = run(torch.from_numpy(m).to(dtype), backend, s=1.5)
        assert value.item() == pytest.approx(want, rel=tolerance)
        np.testing.assert_allclose(gradient, np.linalg.inv(shifted).T, tolerance, tolerance / 100)
    assert log_det(torch.from_numpy(m).to(dtype), s=1.5).item() == pytest.approx(want, tolerance)


@given(st.integers(1, 45), st.floats(0.5, 5), st.sampled_from([0.5, 0.99, 1.01, 3]), st.integers(0))
def test_it_is_finite_exactly_under_the_spectral_radius(n, arcs_per_node, radius, seed):
    m = torch.from_numpy(with_radius(n, arcs_per_node, radius, seed))
    for backend in ("native", "reference"):
        value = log_det(m, backend=backend)
        assert 0 < value < math.inf if radius < 1 else value == math.inf


@BOTH
def test_a_positive_determinant_is_not_enough(backend):
    two_cycles = torch.block_diag(cycle(2, 2**0.5), cycle(2, 2**0.5))
    assert torch.linalg.det(torch.eye(4) - two_cycles).item() == pytest.approx(1)
    for m, s in [(two_cycles, 1), (cycle(3, 0.7), 0.7), (cycle(40, 1), 1)]:
        value, gradient = run(m, backend, s=s)
        assert value == math.inf and not gradient.isfinite().any()


@BOTH
@pytest.mark.parametrize("n", [12, 50])
def test_a_faint_cycle_keeps_its_digits(backend, n):
    value, gradient = run(cycle(n, 0.25).float(), backend)
    assert value.item() == pytest.approx(0.25**n, rel=1e-6, abs=0)
    assert gradient[0, 1].item() == pytest.approx(0.25 ** (n - 1), rel=1e-6, abs=0)


@BOTH
@pytest.mark.parametrize("scale", [0.1, 1e20])
def test_a_dag_gives_exactly_zero_even_when_its_paths_overflow(backend, scale):
    torch.manual_seed(0)
    order = torch.randperm(40)
    value, gradient = run(scale * torch.rand(40, 40).triu(1)[order][:, order], backend)
    assert value == 0 and gradient.isfinite().all() == (scale < 1)


@BOTH
@pytest.mark.parametrize("n", [3, 40])
def test_faults_stay_in_their_own_matrix(backend, n):
    m = torch.stack([cycle(n, 0.9), cycle(n, 0), cycle(n, 0), cycle(n, 1e30)])
    m[1, 0, -1] = m[2, -1, 0] = math.nan
    value, gradient = run(m, backend)
    torch.testing.assert_close((value[0], gradient[0]), run(m[0]))
    assert value[1:3].isnan().all() and value[3] == math.inf


@BOTH
@pytest.mark.parametrize("shape", [(0, 0), (0, 4, 4), (3, 0, 0), (2, 300, 3, 3)])
def test_batches_and_strided_inputs(backend, shape):
    m = torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).mT / 4
    want = -torch.linalg.slogdet(torch.eye(shape[-1]) - m)[1]
    torch.testing.assert_close(run(m, backend)[0], want)


def test_derivatives_opcheck_and_compile():
    torch.manual_seed(0)
    m = (torch.rand(2, 3, 3, dtype=torch.float64) / 2 + 0.01).requires_grad_()
    penalty = partial(log_det, s=2.0)
    assert torch.autograd.gradcheck(penalty, m, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(penalty, m)
    mapped = torch.func.vmap(torch.func.grad(penalty))(m)
    torch.testing.assert_close(mapped, torch.linalg.inv(2 * torch.eye(3) - m).mT)
    torch.library.opcheck(torch.ops.maskedncm_fast.log_det_acyclicity, (m, 2.0, True))
    compiled = torch.compile(log_det, fullgraph=True, backend="aot_eager")
    for s in (2.0, 3.0):
        value = compiled(m, s=s)
        torch.testing.assert_close(
            (value, *torch.autograd.grad(value.sum(), m)), run(m.detach(), s=s)
        )
    assert compiled(-m, s=3.0).isnan().all()


@pytest.mark.parametrize("function", [ops.acyclicity, ops.acyclicity_and_gradient])
@BOTH
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "log_det"}, "Did you mean 'logdet'"),
        ({"s": 0}, "above 0"),
        ({"s": math.nan}, "above 0"),
        ({"s": "1"}, "above 0"),
        ({"s": 1e-50}, "between 1e-30 and 1e30"),
        ({"s": 1e39}, "between 1e-30 and 1e30"),
        ({"kind": "exp", "s": 2}, "no meaning"),
        ({"m": -torch.eye(2)}, r"holds -1.*W \* W"),
        ({"m": torch.ones(2, 3)}, "square"),
    ],
)
def test_bad_input_is_named(function, backend, change, message):
    with pytest.raises(InputError, match=message):
        function(**{"m": torch.zeros(2, 2), "kind": "logdet", "backend": backend} | change)


@pytest.mark.parametrize("n", [1, 2, 9, 17, 50, 130])
@pytest.mark.parametrize(
    ("arcs_per_node", "scale"), [(1, 1), (3, 2), (999, 1e-4), (999, 1), (999, 9)]
)
@pytest.mark.parametrize("power", [1, 2], ids=["signed", "squared"])
def test_the_float64_path_matches_torch(isa, n, arcs_per_node, scale, power):
    rng = np.random.default_rng(n)
    m = rng.normal(size=(n, n)) ** power * (rng.random((n, n)) < arcs_per_node / n)
    m *= scale / min(n, arcs_per_node) ** (power / 2)
    value, gradient = ops.acyclicity_and_gradient(m, backend="native")
    want = torch.linalg.matrix_exp(torch.from_numpy(m)).numpy()  # SciPy's can be off by 1e-12
    assert np.abs(gradient - want.T).max() <= 1e-12 * np.abs(want).max()
    assert value == pytest.approx(np.trace(want) - n, abs=1e-12 * n * np.abs(want).max())


@pytest.mark.parametrize("faint", [1e-2, 1e-9, 1e-40])
@pytest.mark.parametrize("loop", [0, 1e-30, 1e-6])
@pytest.mark.parametrize("n", [3, 24])
def test_the_float64_path_keeps_the_digits_of_a_faint_value(n, faint, loop):
    """A strong chain that one faint arc closes, with a loop at every node."""
    m = 2 * np.eye(n, k=1) + loop * np.eye(n)
    m[-1, 0] = faint
    with mpmath.workdps(120):
        lap = mpmath.mpf(2) ** (n - 1) * faint
        laps = n * sum(lap**k / mpmath.factorial(k * n) for k in range(1, 12))
        want = float(mpmath.exp(loop) * (n + laps) - n)
    assert ops.acyclicity_and_gradient(m)[0] == pytest.approx(want, rel=1e-10, abs=0)


@BOTH
@pytest.mark.parametrize("kind", ["exp", "logdet"])
def test_arrays_of_any_kind_give_the_operators_answer(backend, kind):
    penalty = partial(ops.acyclicity_and_gradient, kind=kind, backend=backend)
    value, gradient = penalty([[0, 1], [0, 0]])
    assert isinstance(value, float) and value == 0
    np.testing.assert_allclose(gradient, [[1, 0], [1, 1]], rtol=1e-14)
    m = np.random.default_rng(0).random((2, 8, 4), np.float32)[:, ::2] / 8
    m.flags.writeable = False
    value, gradient = penalty(m)
    assert value.dtype == gradient.dtype == np.float32 and gradient.shape == m.shape
    np.testing.assert_allclose(value, ops.acyclicity(torch.tensor(m), kind), rtol=1e-5)
    assert penalty(np.zeros((0, 0)))[0] == 0
    assert penalty(np.full((20, 20), 1e60))[0] == math.inf
    assert np.isnan(penalty(np.full((20, 20), np.nan))[0])


@pytest.mark.parametrize(
    "m", [[[1], [2, 3]], np.eye(2) * 1j, scipy.sparse.eye(2), torch.eye(2).requires_grad_(), None]
)
def test_what_is_no_array_of_numbers_is_named(m):
    with pytest.raises(InputError, match="`m`"):
        ops.acyclicity_and_gradient(m)


def test_arrays_do_not_import_torch():
    code = (
        "import sys, maskedncm_fast as mf\n"
        "for kind in ('exp', 'logdet'): mf.ops.acyclicity_and_gradient([[0.5]], kind)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_kernel_checks_its_sizes():
    with pytest.raises(ValueError, match="shapes"):
        _native.call("log_det_acyclicity", np.zeros(8), 3, 1.0, np.zeros(1), None)
