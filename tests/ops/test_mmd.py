import importlib
from functools import partial

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import maskedncm_fast as mf
from maskedncm_fast import ops, reference

native = partial(ops.mmd, backend="native")


def samples(n, m, features, batch=()):
    random = torch.Generator().manual_seed(n + m)
    x = torch.randn(*batch, n, features, generator=random)
    return x, 0.5 + torch.randn(*batch, m, features, generator=random)


def with_gradients(function, x, y, dtype, **options):
    inputs = [t.to(dtype, copy=True).requires_grad_() for t in (x, y)]
    value = function(*inputs, **options)
    upstream = torch.arange(1, value.numel() + 1).view(value.shape).to(value)
    return [t.double() for t in (value, *torch.autograd.grad(value, inputs, upstream))]


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("function", [native, reference.mmd])
def test_mmd_is_the_textbook_sum(function, unbiased):
    x, y = (t.double() for t in samples(70, 9, 3))

    def mean(a, b, off_diagonal=False):
        kernel = np.exp(-cdist(a, b, "sqeuclidean") / (2 * 1.5**2))
        return kernel[~np.eye(len(a), dtype=bool)].mean() if off_diagonal else kernel.mean()

    want = mean(x, x, unbiased) - 2 * mean(x, y) + mean(y, y, unbiased)
    assert function(x, y, bandwidth=1.5, unbiased=unbiased).item() == pytest.approx(want, abs=1e-13)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 65, 7), (130, 63, 16), (5, 6, 2, (3, 3))])
def test_mmd_matches_reference(isa, shape):
    x, y = samples(*shape)
    options = {"bandwidth": shape[2] ** 0.5, "unbiased": shape[0] == 2}
    want = with_gradients(reference.mmd, x, y, torch.float64, **options)
    for dtype, tolerance in (torch.float32, 2e-6), (torch.float64, 1e-13):
        got = with_gradients(native, x, y, dtype, **options)
        torch.testing.assert_close(got, want, rtol=10 * tolerance, atol=tolerance)


def test_threads_and_short_calls_change_nothing(monkeypatch):
    x, y = samples(700, 300, 2)
    want = with_gradients(native, x, y, torch.float64, bandwidth=1)
    monkeypatch.setattr("maskedncm_fast._native.cpu.thread_count", lambda: 3)
    monkeypatch.setattr(importlib.import_module(ops.mmd.__module__), "_OPERATIONS_PER_CALL", 2e6)
    got = with_gradients(native, x, y, torch.float64, bandwidth=1)
    torch.testing.assert_close(got, want, rtol=1e-11, atol=1e-14)
    for wanted in ([], [0], [1]):
        pair = [t.double().requires_grad_(side in wanted) for side, t in enumerate((x, y))]
        value = native(*pair, bandwidth=1)
        assert value == native(*pair, bandwidth=1)
        torch.testing.assert_close(value, want[0], rtol=1e-11, atol=1e-14)
        for side in wanted:
            (slope,) = torch.autograd.grad(value, pair[side])
            torch.testing.assert_close(slope, want[1 + side], rtol=1e-11, atol=1e-14)


def test_samples_far_from_the_origin_keep_their_digits():
    x, y = (t + 1e4 for t in samples(80, 90, 3))
    got = with_gradients(native, x, y, torch.float32, bandwidth=1)
    want = with_gradients(reference.mmd, x, y, torch.float64, bandwidth=1)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("reach", [0.1, 2.8, 2.9, 1e3])  # products serve up to sqrt(8) bandwidths
def test_clusters_keep_their_digits_however_far_apart(isa, reach):
    x, y = (t / 1000 for t in samples(80, 90, 20))
    x[::2, 0] += reach
    x[1::2, 0] -= reach
    y[:, 0] += reach
    got = with_gradients(native, x, y, torch.float32, bandwidth=1)[0]
    want = with_gradients(reference.mmd, x, y, torch.float64, bandwidth=1)[0]
    torch.testing.assert_close(got, want, rtol=0, atol=5e-7)


def test_one_gradient_broadcasting_and_nan():
    x, y = samples(20, 30, 2, (4,))
    y.requires_grad_()
    got, want = (
        torch.autograd.grad(f(x[0], y, bandwidth=1).sum(), y) for f in (native, reference.mmd)
    )
    torch.testing.assert_close(got, want)
    assert 0 <= native(x, x, bandwidth=1).min() <= native(x, x, bandwidth=1).max() < 1e-6
    x[2, 0, 0] = torch.nan
    assert native(x, y, bandwidth=1).isnan().tolist() == [False, False, True, False]


def test_second_derivatives_and_opcheck():
    x, y = (t.double().requires_grad_() for t in samples(3, 4, 2))
    assert torch.autograd.gradgradcheck(partial(native, bandwidth=1), (x, y))
    arguments = (x, y, 1.0, False, True, True)
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(torch.ops.maskedncm_fast.mmd, arguments, test_utils=checks)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ((5,), (5, 1), {}, r"x\[:, None\]"),
        ((5, 2), (0, 2), {}, "`y` has shape"),
        ((1, 2), (4, 2), {"unbiased": True}, "2 or more points"),
        ((5, 2), (5, 3), {}, "2 features but `y` has 3"),
        ((2, 5, 2), (3, 5, 2), {}, "do not broadcast"),
        ((5, 2), (5, 2), {"bandwidth": 0}, "`bandwidth`"),
        ((5, 2), (5, 2), {"bandwidth": float("nan")}, "`bandwidth`"),
    ],
)
def test_bad_input(x, y, options, message):
    with pytest.raises(mf.InputError, match=message):
        ops.mmd(torch.zeros(x), torch.zeros(y), **{"bandwidth": 1, **options})
