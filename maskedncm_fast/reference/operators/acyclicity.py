"""The acyclicity penalties of NOTEARS and DAGMA, in forms that keep their digits."""

import math
from typing import Any

import torch
from torch import Tensor

_DEGREE = 10


def acyclicity(m: Tensor, kind: str = "exp", s: float = 1.0) -> Tensor:
    """The penalty that `ops.acyclicity` describes."""
    return {"exp": exp_acyclicity, "logdet": lambda m: log_det_acyclicity(m, s)}[kind](m)


def log_det_acyclicity(m: Tensor, s: float) -> Tensor:
    """-log det(I - m / s) for m >= 0, and infinity unless the spectral radius is under s."""
    if m.shape[-1] == 0:
        return m.sum((-2, -1))
    loops, _ = _eliminated(_capped(m / s))
    value = -torch.log1p(-loops).sum(-1)
    is_valid, converges = (m >= 0).flatten(-2).all(-1), (loops < 1).all(-1)
    fault = torch.where(is_valid, torch.where(converges, 0.0, math.inf), math.nan).to(m.dtype)
    # The fault is multiplied by a function of m, so that the gradient is not finite either.
    return torch.where(fault == 0, value, fault * (1 + m.sum((-2, -1))))


def _eliminated(a: Tensor) -> tuple[Tensor, Tensor]:
    """1 less each pivot of I - a, and the sum over all walks, (I - a)^-1 - I, by halves.

    Nothing is subtracted, so faint cycles keep their digits.
    """
    if a.shape[-1] == 1:
        return a[..., 0], a / (1 - a)
    half = a.shape[-1] // 2
    out, back = a[..., :half, half:], a[..., half:, :half]
    first_loops, first = _eliminated(a[..., :half, :half])
    out, returning = _capped(out + first @ out), _capped(back + back @ first)
    second_loops, second = _eliminated(_capped(a[..., half:, half:] + back @ out))
    out = _capped(out + out @ second)
    top = torch.cat([first + out @ returning, out], -1)
    bottom = torch.cat([returning + second @ returning, second], -1)
    return torch.cat([first_loops, second_loops], -1), _capped(torch.cat([top, bottom], -2))


def _capped(walks: Tensor) -> Tensor:
    """An overflow is held at the largest number, so that it still vanishes against a zero."""
    return walks.clamp(max=torch.finfo(walks.dtype).max)


def exp_acyclicity(m: Tensor) -> Tensor:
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
