"""The acyclicity penalties of NOTEARS and DAGMA."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._core.backend import Backend
from .._native.operators import define_operator
from ..reference.operators import acyclicity as reference
from ._acyclicity_and_gradient import Kind, check_penalty, check_square, on_arrays, refuse_negative
from ._cuda import acyclicity as cuda
from ._dispatch import check_floats, dispatch, is_eager, should_check_values


def acyclicity(
    m: Tensor, kind: Kind = "exp", s: float = 1.0, *, backend: Backend = "auto"
) -> Tensor:
    """A penalty on cycles: for m >= 0, it is zero exactly when m has none. Pass `W * W`.

    NaN in a matrix gives NaN. Where the value is infinite, or the walks between two nodes overflow,
    even on a DAG, the gradient is not finite.

    Args:
        m: [..., n, n].
        kind: "exp" is NOTEARS's tr(exp(m)) - n. "logdet" is DAGMA's n log s - log det(sI - m),
            which needs m >= 0 and is infinite unless the spectral radius of m is under s.
        s: That bound, under "logdet".
        backend: "native" runs the kernel or raises, and "reference" is plain torch.
    """
    s = check_penalty(kind, s)
    if _needs_no_dispatch(m, backend):
        if _wants_gradient(m):
            return _apply_directly(m, kind, s)
        return _on_arrays(m, kind, s, False)[0]
    dtype = check_floats(m=m)
    check_square(m.shape)
    if kind == "exp":
        return dispatch("acyclicity", backend, _native_exp, reference.exp_acyclicity, dtype, m)
    if should_check_values("m", m):
        refuse_negative(m)
    forms = _native_log_det, reference.log_det_acyclicity
    return dispatch("log_det_acyclicity", backend, *forms, dtype, m, s)


def _wants_gradient(m: Tensor) -> bool:
    return m.requires_grad and torch.is_grad_enabled()


def _native_exp(m: Tensor) -> Tensor:
    return _exp_operator(m, _wants_gradient(m))[0]


def _native_log_det(m: Tensor, s: float) -> Tensor:
    return _log_det_operator(m, s, _wants_gradient(m))[0]


def _needs_no_dispatch(m: Tensor, backend: Backend) -> bool:
    """Whether this is a valid call of the CPU kernel that nothing is tracing or transforming."""
    return (
        is_eager(m)
        and m.dtype in (torch.float32, torch.float64)
        and len(shape := m.shape) >= 2
        and shape[-1] == shape[-2]
        and backend in ("auto", "native")
        and not _native.obstacle()
    )


class _Direct(torch.autograd.Function):
    """Skips the dispatcher, which takes twenty times as long as the kernel on a small matrix."""

    @staticmethod
    def forward(ctx: Any, m: Tensor, kind: Kind, s: float) -> Tensor:
        value, gradient = _on_arrays(m, kind, s, True)
        ctx.save_for_backward(m, gradient)
        ctx.penalty = kind, s
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        m, gradient = ctx.saved_tensors
        if torch.is_grad_enabled():  # the gradient is itself to be differentiated
            own = m.view_as(m)  # or the hooks on m would run twice
            total = reference.acyclicity(own, *ctx.penalty).sum()
            (gradient,) = torch.autograd.grad(total, own, create_graph=True)
        return _scaled(gradient, upstream), None, None


# `Function.apply` only adds the handling of torch.func, which is ruled out before this is called.
_apply_directly = super(torch.autograd.Function, _Direct).apply  # type: ignore[misc]


def _allocate(m: Tensor, with_gradient: bool) -> tuple[Tensor, Tensor]:
    return m.new_empty(m.shape[:-2]), m.new_empty(m.shape if with_gradient else 0)


def _on_arrays(m: Tensor, kind: Kind, s: float, with_gradient: bool) -> tuple[Tensor, Tensor]:
    value, gradient = on_arrays(np.ascontiguousarray(m.numpy()), kind, s, with_gradient)
    return torch.from_numpy(value), torch.from_numpy(gradient)


def _cpu_exp(m: Tensor, with_gradient: bool) -> tuple[Tensor, Tensor]:
    value, gradient = _allocate(m, with_gradient)
    _native.call("acyclicity", m, m.shape[-1], value, gradient)
    return value, gradient


def _cpu_log_det(m: Tensor, s: float, with_gradient: bool) -> tuple[Tensor, Tensor]:
    value, gradient = _allocate(m, with_gradient)
    _native.call("log_det_acyclicity", m, m.shape[-1], s, value, gradient)
    return value, gradient


def _gradients(
    upstream: Tensor, inputs: Sequence[Any], kept: Sequence[Tensor], needed: Sequence[bool]
) -> list[Tensor | None] | None:
    with_gradient = inputs[-1]
    return [_scaled(kept[0], upstream), None, None] if with_gradient else None


def _scaled(gradient: Tensor, upstream: Tensor) -> Tensor:
    return gradient * (upstream[..., None, None] if upstream.dim() else upstream)


_exp_operator = define_operator(
    "acyclicity(Tensor m, bool with_gradient) -> (Tensor, Tensor)",
    cpu=_cpu_exp,
    cuda=cuda.forward,
    fake=_allocate,
    gradients=_gradients,
    reference=lambda m, with_gradient: reference.exp_acyclicity(m),
)
_log_det_operator = define_operator(
    "log_det_acyclicity(Tensor m, float s, bool with_gradient) -> (Tensor, Tensor)",
    cpu=_cpu_log_det,
    cuda=cuda.log_det,
    fake=lambda m, s, with_gradient: _allocate(m, with_gradient),
    gradients=_gradients,
    reference=lambda m, s, with_gradient: reference.log_det_acyclicity(m, s),
)
