"""The acyclicity penalty of NOTEARS, in a form that keeps its digits."""

import math
from typing import Any

import torch
from torch import Tensor

_DEGREE = 10


def acyclicity(m: Tensor) -> Tensor:
    """tr(exp(m)) - n for m of shape [..., n, n]. NaN gives NaN, and overflow gives infinity."""
    # Subtracting n afterwards would cancel away a faint, long cycle.
    value = _trace(exp_minus_identity(m))
    lost = ~value.isfinite()
    if not _largest(lost.to(value.dtype)):
        return value
    # An overflow between cycles spoils the products, though it adds nothing to the trace.
    fixed = m.detach()
    of_cycles = _trace(exp_minus_identity(torch.where(_on_a_cycle(fixed), fixed, 0)))
    of_cycles = torch.where(of_cycles.isfinite(), of_cycles, math.inf)
    return torch.where(lost & ~fixed.isnan().flatten(-2).any(-1), of_cycles, value)


def exp_minus_identity(m: Tensor) -> Tensor:
    """exp(m) - I: a Taylor series for x = m / 2^s, then F <- 2 F + F F, s times.

    `total` is F times the power of two still to be made up, so that small entries do not underflow.
    """
    norm = _largest(m.detach().abs().sum(-1).nan_to_num(0, 0))
    squarings = _squarings(m.shape[-1], norm, torch.finfo(m.dtype))
    x, total = _halved(m, squarings), m
    for power in range(_DEGREE, 1, -1):
        total = m + x @ total / power
    for left in range(squarings, 0, -1):
        total = total + _halved(total, left + 1) @ total
    return total


def _squarings(n: int, norm: float, precision: torch.finfo) -> int:
    """Enough to count the longest walks that matter in full; see csrc/cpu/matrix_exponential.h."""
    path, weight = 1, norm
    while path < n and weight > precision.tiny:
        path += 1
        weight *= norm / path
    bits = (_DEGREE + 1) * math.log2(path + norm) - math.log2(math.factorial(_DEGREE + 1))
    return max(0, math.ceil((bits - math.log2(precision.eps / 2)) / _DEGREE))


def _halved(m: Tensor, times: int) -> Tensor:
    return m * 0.5**times if times < 100 else _halved(m * 0.5**99, times - 99)


def _trace(m: Tensor) -> Tensor:
    return m.diagonal(dim1=-2, dim2=-1).sum(-1)


def _on_a_cycle(m: Tensor) -> Tensor:
    reach = (m != 0).to(m.dtype)
    for _ in range(m.shape[-1].bit_length()):
        reach = (reach + reach @ reach).clamp(max=1)
    return reach.mT > 0


def _largest(values: Tensor) -> float:
    if values.numel() == 0 or values.is_meta:
        return 0.0
    return float(_Largest.apply(values))


class _Largest(torch.autograd.Function):
    """The maximum, over `vmap`'s hidden dimensions too, so that Python may branch on it."""

    @staticmethod
    def forward(values: Tensor) -> Tensor:
        return values.max()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, in_dims: Any, values: Tensor) -> tuple[Tensor, None]:
        return _Largest.apply(values), None
