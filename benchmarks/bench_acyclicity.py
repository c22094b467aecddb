"""`acyclicity`, forward and backward, against torch's matrix exponential."""

import pytest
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
