"""The maximum mean discrepancy, without its sample-by-sample matrix."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._core.backend import Backend
from .._core.errors import InputError, check_real
from .._native.operators import define_operator
from .._valuation.plan import broadcast_batches
from ..reference.operators.mmd import mmd as reference_mmd
from ._cuda import mmd as cuda
from ._dispatch import check_floats, dispatch

_OPERATIONS_PER_CALL = 5e9  # for each thread; Ctrl-C is seen between calls


def mmd(
    x: Tensor, y: Tensor, *, bandwidth: float, unbiased: bool = False, backend: Backend = "auto"
) -> Tensor:
    """The squared maximum mean discrepancy between samples [..., N, D] and [..., M, D].

    The kernel is exp(-|a - b|^2 / (2 bandwidth^2)). By default the means run over all pairs, and
    the result is never negative. `unbiased` leaves out each point's pair with itself. Leading
    dimensions broadcast, and both samples have a gradient.
    """
    dtype = check_floats(x=x, y=y)
    if type(bandwidth) is not float or not 1e-15 <= bandwidth <= 1e15:
        bandwidth = check_real("bandwidth", bandwidth, 1e-15, 1e15)
    least = 2 if unbiased else 1
    for name, sample in ("x", x), ("y", y):
        if sample.dim() < 2 or sample.shape[-2] < least or sample.shape[-1] == 0:
            raise InputError(
                f"`{name}` has shape {tuple(sample.shape)}, but it must be [..., points, features] "
                f"with {least} or more points. For one feature, pass `{name}[:, None]`."
            )
    if x.shape[-1] != y.shape[-1]:
        raise InputError(
            f"`x` has {x.shape[-1]} features but `y` has {y.shape[-1]}. Their last dimensions "
            "must agree."
        )
    batch = broadcast_batches(x=x.shape[:-2], y=y.shape[:-2])
    x, y = (t if t.shape[:-2] == batch else t.expand(*batch, -1, -1) for t in (x, y))
    return dispatch(
        "mmd", backend, _native_result, _reference, dtype, x, y, bandwidth, bool(unbiased)
    )


def _reference(x: Tensor, y: Tensor, bandwidth: float, unbiased: bool, *_: bool) -> Tensor:
    return reference_mmd(x, y, bandwidth=bandwidth, unbiased=unbiased)


def _native_result(x: Tensor, y: Tensor, bandwidth: float, unbiased: bool) -> Tensor:
    recording = torch.is_grad_enabled()
    slopes = recording and x.requires_grad, recording and y.requires_grad
    return _operator(x, y, bandwidth, unbiased, *slopes)[0]


def _allocate(
    x: Tensor, y: Tensor, bandwidth: float, unbiased: bool, x_slope: bool, y_slope: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The value, and its gradients for x and y, each empty unless asked for."""
    return (
        x.new_zeros(x.shape[:-2]),
        x.new_zeros(x.shape if x_slope else 0),
        y.new_zeros(y.shape if y_slope else 0),
    )


def _cpu(
    x: Tensor, y: Tensor, bandwidth: float, unbiased: bool, x_slope: bool, y_slope: bool
) -> tuple[Tensor, Tensor, Tensor]:
    value, *slopes = _allocate(x, y, bandwidth, unbiased, x_slope, y_slope)
    sizes = n, m, features = x.shape[-2], y.shape[-2], x.shape[-1]
    operations = value.numel() * (n + m) ** 2 * (features + 10)
    parts = math.ceil(operations / _OPERATIONS_PER_CALL / _native.thread_count())
    total = value.double()
    for part in range(parts):
        _native.call("mmd", x, y, *sizes, bandwidth, unbiased, part, parts, total, *slopes)
    return (total if unbiased else total.clamp_(min=0)).to(x.dtype), slopes[0], slopes[1]


def _gradients(
    upstream: Tensor, inputs: Sequence[Any], kept: Sequence[Tensor], needed: Sequence[bool]
) -> list[Tensor | None] | None:
    *_, x_slope, y_slope = inputs
    if (needed[0] and not x_slope) or (needed[1] and not y_slope):
        return None
    found = [kept[i] * upstream[..., None, None] if needed[i] else None for i in range(2)]
    return [*found, None, None, None, None]


_operator = define_operator(
    "mmd(Tensor x, Tensor y, float bandwidth, bool unbiased, bool x_slope, bool y_slope) "
    "-> (Tensor, Tensor, Tensor)",
    cpu=_cpu,
    cuda=cuda.forward,
    fake=_allocate,
    gradients=_gradients,
    reference=_reference,
)
