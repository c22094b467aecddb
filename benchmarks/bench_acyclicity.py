"""The acyclicity penalties with their gradients, against torch and SciPy."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
import torch

import maskedncm_fast as mf


def by_autograd(m):
    return torch.linalg.matrix_exp(m).trace() - len(m)


class Analytic(torch.autograd.Function):
    @staticmethod
    def forward(ctx, m):
        exponential = torch.linalg.matrix_exp(m)
        ctx.save_for_backward(exponential)
        return exponential.trace() - len(m)

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.saved_tensors[0].T


@pytest.mark.parametrize("n", [12, 48, 200])
@pytest.mark.parametrize("baseline", ["autograd", "the analytic gradient"])
def bench_acyclicity(compare, n, baseline):
    weights = torch.randn(n, n, generator=torch.Generator().manual_seed(n)) / n**0.5
    m = weights.square().requires_grad_()

    def both_passes(penalty):
        value = penalty(m)
        return value, torch.autograd.grad(value, m)[0]

    def ours():
        return both_passes(lambda m: mf.ops.acyclicity(m, backend="native"))

    theirs = by_autograd if baseline == "autograd" else Analytic.apply
    torch.testing.assert_close(ours(), both_passes(theirs), rtol=1e-3, atol=1e-5)
    compare(
        f"`acyclicity`, forward and backward, n = {n}, against `matrix_exp` with {baseline}",
        ours,
        {"torch": lambda: both_passes(theirs)},
        at_least=5 if baseline == "autograd" else 2 if n < 200 else None,
        rounds=15,
        repeats=50 if n < 200 else 3,
    )


def squared_weights(n, stage):
    """Dense noise, as early in a search, or a DAG with faint extra arcs, as late in one."""
    rng = np.random.default_rng(n)
    noise = rng.normal(size=(n, n))
    if stage == "dense":
        return noise**2 / n
    dag = np.triu(rng.random((n, n)) < 4 / n, 1) * rng.uniform(0.5, 2, (n, n))
    order = rng.permutation(n)
    return (dag + 1e-3 * noise * (rng.random((n, n)) < 0.2))[np.ix_(order, order)] ** 2


def by_expm(m):
    exponential = scipy.linalg.expm(m)
    return np.trace(exponential) - len(m), exponential.T


def by_one_factorisation(m, s):
    factors, pivots, _ = scipy.linalg.lapack.dgetrf(s * np.eye(len(m)) - m)
    value = len(m) * np.log(s) - np.log(np.abs(factors.diagonal())).sum()
    return value, scipy.linalg.lapack.dgetri(factors, pivots, lwork=64 * len(m))[0].T


@pytest.mark.parametrize("n", [20, 50, 100, 200])
@pytest.mark.parametrize("case", ["dense", "nearly acyclic", "log-det"])
def bench_acyclicity_and_gradient(compare, n, case):
    is_exp = case != "log-det"
    m = squared_weights(n, case if is_exp else "dense")
    ours = partial(mf.ops.acyclicity_and_gradient, m, *(() if is_exp else ("logdet", 2.0)))
    theirs = partial(by_expm, m) if is_exp else partial(by_one_factorisation, m, 2.0)
    for got, want in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-12)
    compare(
        f"`acyclicity_and_gradient`, {case}, n = {n}",
        ours,
        {"`expm`" if is_exp else "LAPACK": theirs},
        at_least=2 if is_exp else None,
        rounds=21,
        repeats=max(2, 20_000 // n**2),
    )


@pytest.mark.parametrize("n", [20, 200])
def bench_log_det(compare, n):
    m = torch.from_numpy(squared_weights(n, "dense")).float().requires_grad_()

    def both_passes(penalty):
        return (value := penalty(m)), torch.autograd.grad(value, m)[0]

    ours = partial(both_passes, partial(mf.ops.acyclicity, kind="logdet", s=2.0))
    theirs = partial(both_passes, lambda m: -torch.linalg.slogdet(torch.eye(n) - m / 2)[1])
    torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=1e-4)
    measure = f"`acyclicity`, log-det, float32, n = {n}, against `slogdet` with autograd"
    compare(measure, ours, {"torch": theirs}, rounds=15, repeats=max(2, 20_000 // n**2))
