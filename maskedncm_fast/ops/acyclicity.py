"""The acyclicity penalty of NOTEARS."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._core.backend import Backend
from .._core.errors import InputError
from .._native.operators import define_operator
from ..reference.acyclicity import acyclicity as reference_acyclicity
from ._cuda import acyclicity as cuda
from ._dispatch import check_floats, dispatch


def acyclicity(m: Tensor, *, backend: Backend = "auto") -> Tensor:
    """tr(exp(m)) - n for m of shape [..., n, n]; for m >= 0, zero exactly when it has no cycle.

    NOTEARS users pass `W * W`. The gradient is the transpose of exp(m), from the same exponential.
    NaN in a matrix gives NaN and overflow gives infinity. Wherever exp(m) overflows, even on a DAG,
    the gradient is not finite.
    """
    dtype = check_floats(m=m)
    if m.dim() < 2 or m.shape[-1] != m.shape[-2]:
        raise InputError(
            f"`m` has shape {tuple(m.shape)}, but it must be a square matrix or a batch of them: "
            "[..., n, n]."
        )
    return dispatch("acyclicity", backend, _native_result, reference_acyclicity, dtype, m)


def _native_result(m: Tensor) -> Tensor:
    return _operator(m, m.requires_grad and torch.is_grad_enabled())[0]


def _allocate(m: Tensor, with_gradient: bool) -> tuple[Tensor, Tensor]:
    return m.new_empty(m.shape[:-2]), m.new_empty(m.shape if with_gradient else 0)


def _cpu(m: Tensor, with_gradient: bool) -> tuple[Tensor, Tensor]:
    value, gradient = _allocate(m, with_gradient)
    _native.call("acyclicity", m, m.shape[-1], value, gradient)
    return value, gradient


def _gradients(
    upstream: Tensor, inputs: Sequence[Any], kept: Sequence[Tensor], needed: Sequence[bool]
) -> list[Tensor | None]:
    return [kept[0] * (upstream[..., None, None] if upstream.dim() else upstream), None]


_operator = define_operator(
    "acyclicity(Tensor m, bool with_gradient) -> (Tensor, Tensor)",
    cpu=_cpu,
    cuda=cuda.forward,
    fake=_allocate,
    gradients=_gradients,
    reference=lambda m, with_gradient: reference_acyclicity(m),
)
