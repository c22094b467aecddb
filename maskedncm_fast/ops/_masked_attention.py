"""Attention that does work only for the pairs its mask leaves."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._core.backend import Backend
from .._core.errors import InputError
from .._native.operators import define_operator
from ..reference.operators.masked_attention import biased_attention, score_bias, score_scale
from ._cuda import masked_attention as cuda
from ._dispatch import autocast_dtype, check_floats, check_tensors, dispatch, should_check_values


def masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    gate: Tensor | None = None,
    scale: float | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """softmax(scale * q k^T + mask + log gate) v: a drop-in for `scaled_dot_product_attention`.

    A query with nothing to read gives zeros. What is masked out never matters, even NaN.

    Args:
        q: [B, H, queries, D]. Any leading dimensions will do, and they broadcast.
        k: [B, H, keys, D].
        v: [B, H, keys, E].
        mask: Broadcasts to [B, H, queries, keys]. If boolean, `mask[a, b]` lets query `a` read key
            `b`. If floating-point, it is added to the scores, and minus infinity masks a pair out.
        gate: A soft mask in [0, 1] that broadcasts likewise. It is differentiable, and at 0 it
            masks the pair out and has zero gradient.
        scale: Multiplies the dot products. The default is 1 / sqrt(D).
        backend: "native" runs the kernel or raises, and "reference" is plain torch.
    """
    dtype = check_floats(q=q, k=k, v=v)
    check_tensors(q=q, mask=mask, gate=gate)
    _check_masks((*_leading_shape(q, k, v), q.shape[-2], k.shape[-2]), mask, gate)
    if scale is not None:
        is_number = isinstance(scale, numbers.Real) and not isinstance(scale, bool)
        if not (is_number and -math.inf < scale < math.inf):
            raise InputError(f"`scale` must be a finite number or None, not {scale!r}.")
        scale = float(scale)
    bias = score_bias(q, mask, gate)
    if gate is not None and should_check_values("gate", gate):
        _check_gate(gate, bias)
    dtype = autocast_dtype(q) or dtype
    arguments = (q, k, v, bias, scale)
    return dispatch(
        "masked_attention",
        backend,
        _native_form,
        biased_attention,
        dtype,
        *arguments,
        cuda_limit=cuda.limit,
    )


def _leading_shape(q: Tensor, k: Tensor, v: Tensor) -> list[int]:
    """The broadcast of all dimensions but the last two, once the shapes are checked."""
    rank = max(q.ndim, k.ndim, v.ndim)
    fits = min(q.ndim, k.ndim, v.ndim) >= 2
    fits = fits and q.shape[-1] == k.shape[-1] and k.shape[-2] == v.shape[-2]
    leading = [1] * (rank - 2)
    for tensor in (q, k, v):
        for axis, extent in enumerate(tensor.shape[:-2], rank - tensor.ndim):
            if extent != 1:
                fits = fits and (leading[axis] == 1 or leading[axis] == extent)
                leading[axis] = extent
    if not fits:
        raise InputError(
            "`q`, `k` and `v` must have the shapes [..., queries, D], [..., keys, D] and "
            f"[..., keys, E], but they have {list(q.shape)}, {list(k.shape)} and {list(v.shape)}."
        )
    return leading


def _check_masks(scores: Sequence[int], mask: Tensor | None, gate: Tensor | None) -> None:
    if mask is not None and mask.dtype != torch.bool and not mask.is_floating_point():
        raise InputError(
            f"`mask` holds {mask.dtype}. Pass `mask.bool()` to say which keys each query reads, "
            "or floating-point numbers to add to the scores."
        )
    if gate is not None:
        check_floats(gate=gate)
    for name, tensor in (("mask", mask), ("gate", gate)):
        if tensor is None:
            continue
        pairs = zip(reversed(tensor.shape), reversed(scores), strict=False)
        if tensor.ndim > len(scores) or any(own != 1 and own != full for own, full in pairs):
            raise InputError(
                f"`{name}` has the shape {list(tensor.shape)}, which does not broadcast to that "
                f"of the scores, {list(scores)}. Its last two dimensions are queries and keys."
            )


def _check_gate(gate: Tensor, bias: Tensor) -> None:
    outside = ~((gate >= 0) & (gate <= 1)) & (bias != -math.inf)
    if outside.any():
        value = gate.detach().expand(outside.shape)[outside][0].item()
        raise InputError(
            f"`gate` must lie in [0, 1], but it holds {value:.9g}. Apply a sigmoid to logits, or "
            "pass them as `mask`, which is added to the scores."
        )


def _native_form(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float | None) -> Tensor:
    """Brings any broadcast to the four dimensions that the kernels take."""
    leading = _leading_shape(q, k, v)
    if 0 in (q.numel(), k.numel(), v.numel()):
        return biased_attention(q, k, v, bias, scale)
    *batch, heads = [1, 1, *leading][-max(len(leading), 2) :]
    bias = bias[(None,) * (len(batch) + 3 - bias.ndim)]
    bias_batch = batch if math.prod(bias.shape[:-3]) > 1 else bias.shape[:-3]
    out = _operator(
        *[_flatten(x, batch, heads, *x.shape[-2:]) for x in (q, k, v)],
        _flatten(bias, bias_batch, *bias.shape[-3:-1], k.shape[-2]),
        scale,
    )
    return out if len(leading) == 2 else out.reshape(*leading, *out.shape[-2:])


def _flatten(x: Tensor, batch: Sequence[int], *rest: int) -> Tensor:
    if len(batch) == 1 and x.shape == (*batch, *rest):
        return x
    return x.expand(*batch, *rest).reshape(-1, *rest)


def _shape(q: Tensor, v: Tensor, bias: Tensor) -> np.ndarray:
    extents = (*q.shape[:3], v.shape[2], q.shape[3], v.shape[3], *bias.shape[:3])
    return np.array(extents, dtype=np.int64)


def _allocate(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    return q.new_empty((*q.shape[:3], v.shape[3]))


def _allocate_gradients(
    upstream: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor, _: Any, with_bias: bool
) -> tuple[Tensor, ...]:
    return tuple(map(q.new_empty, (q.shape, k.shape, v.shape, bias.shape if with_bias else (0,))))


def _cpu(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float | None) -> Tensor:
    out = _allocate(q, k, v)
    _native.call("masked_attention", _shape(q, v, bias), score_scale(q, scale), q, k, v, bias, out)
    return out


def _cpu_backward(*arguments: Any) -> tuple[Tensor, ...]:
    upstream, q, k, v, bias, scale, _ = arguments
    gradients = _allocate_gradients(*arguments)
    inputs = (_shape(q, v, bias), score_scale(q, scale), q, k, v, bias, upstream)
    _native.call("masked_attention_backward", *inputs, *gradients)
    return gradients


_backward = define_operator(
    "masked_attention_backward(Tensor upstream, Tensor q, Tensor k, Tensor v, Tensor bias, "
    "float? scale, bool with_bias) -> (Tensor, Tensor, Tensor, Tensor)",
    cpu=_cpu_backward,
    cuda=cuda.backward,
    fake=_allocate_gradients,
)
_operator = define_operator(
    "masked_attention(Tensor q, Tensor k, Tensor v, Tensor bias, float? scale) -> Tensor",
    cpu=_cpu,
    cuda=cuda.forward,
    fake=_allocate,
    gradients=lambda upstream, inputs, _, needed: [*_backward(upstream, *inputs, needed[3]), None],
    reference=biased_attention,
)
