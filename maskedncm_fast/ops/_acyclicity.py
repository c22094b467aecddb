"""The acyclicity penalty of NOTEARS."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C._functorch import is_functorch_wrapped_tensor

from .. import _native
from .._core.backend import Backend
from .._core.errors import InputError
from .._native.operators import define_operator, is_transformed
from ..reference.operators.acyclicity import acyclicity as reference_acyclicity
from ..reference.operators.acyclicity import exp_minus_identity
from ._cuda import acyclicity as cuda
from ._dispatch import check_floats, dispatch


def acyclicity(m: Tensor, *, backend: Backend = "auto") -> Tensor:
    """tr(exp(m)) - n for m of shape [..., n, n]; for m >= 0, zero exactly when it has no cycle.

    NOTEARS users pass `W * W`. The gradient is the transpose of exp(m), from the same exponential.
    NaN in a matrix gives NaN and overflow gives infinity. Wherever exp(m) overflows, even on a DAG,
    the gradient is not finite.
    """
    if _needs_no_dispatch(m, backend):
        wanted = m.requires_grad and torch.is_grad_enabled()
        return _apply_directly(m) if wanted else _on_arrays(m, False)[0]
    dtype = check_floats(m=m)
    if m.dim() < 2 or m.shape[-1] != m.shape[-2]:
        raise InputError(
            f"`m` has shape {tuple(m.shape)}, but it must be a square matrix or a batch of them: "
            "[..., n, n]."
        )
    return dispatch("acyclicity", backend, _native_result, reference_acyclicity, dtype, m)


def _native_result(m: Tensor) -> Tensor:
    return _operator(m, m.requires_grad and torch.is_grad_enabled())[0]


def _needs_no_dispatch(m: Tensor, backend: Backend) -> bool:
    """Whether this is a valid call of the CPU kernel that nothing is tracing or transforming."""
    return (
        not torch.compiler.is_compiling()
        and type(m) in (Tensor, torch.nn.Parameter)
        and m.is_cpu
        and m.dtype in (torch.float32, torch.float64)
        and m.layout is torch.strided
        and not (m.is_nested or m.is_neg())
        and len(shape := m.shape) >= 2
        and shape[-1] == shape[-2]
        and backend in ("auto", "native")
        and not (_native.obstacle() or is_transformed() or is_functorch_wrapped_tensor(m))
        and not (torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())
    )


class _Direct(torch.autograd.Function):
    """Skips the dispatcher, which takes twenty times as long as the kernel on a small matrix."""

    @staticmethod
    def forward(ctx: Any, m: Tensor) -> Tensor:
        value, gradient = _on_arrays(m, True)
        ctx.save_for_backward(m, gradient)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        m, gradient = ctx.saved_tensors
        if torch.is_grad_enabled():  # the gradient is itself to be differentiated
            identity = torch.eye(m.shape[-1], dtype=m.dtype, device=m.device)
            gradient = exp_minus_identity(m).mT + identity
        return _scaled(gradient, upstream)


# `Function.apply` only adds the handling of torch.func, which is ruled out before this is called.
_apply_directly = super(torch.autograd.Function, _Direct).apply  # type: ignore[misc]


def _allocate(m: Tensor, with_gradient: bool) -> tuple[Tensor, Tensor]:
    return m.new_empty(m.shape[:-2]), m.new_empty(m.shape if with_gradient else 0)


def _on_arrays(m: Tensor, with_gradient: bool) -> tuple[Tensor, Tensor]:
    matrices = np.ascontiguousarray(m.numpy())
    value = np.empty(matrices.shape[:-2], matrices.dtype)
    gradient = np.empty(matrices.shape if with_gradient else 0, matrices.dtype)
    _native.call("acyclicity", matrices, matrices.shape[-1], value, gradient)
    return torch.from_numpy(value), torch.from_numpy(gradient)


def _cpu(m: Tensor, with_gradient: bool) -> tuple[Tensor, Tensor]:
    value, gradient = _allocate(m, with_gradient)
    _native.call("acyclicity", m, m.shape[-1], value, gradient)
    return value, gradient


def _gradients(
    upstream: Tensor, inputs: Sequence[Any], kept: Sequence[Tensor], needed: Sequence[bool]
) -> list[Tensor | None] | None:
    _, with_gradient = inputs
    return [_scaled(kept[0], upstream), None] if with_gradient else None


def _scaled(gradient: Tensor, upstream: Tensor) -> Tensor:
    return gradient * (upstream[..., None, None] if upstream.dim() else upstream)


_operator = define_operator(
    "acyclicity(Tensor m, bool with_gradient) -> (Tensor, Tensor)",
    cpu=_cpu,
    cuda=cuda.forward,
    fake=_allocate,
    gradients=_gradients,
    reference=lambda m, with_gradient: reference_acyclicity(m),
)
