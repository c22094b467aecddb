"""Attention that does work only for the pairs its mask leaves."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import _native
from .._core.backend import Backend
from .._core.errors import InputError
from .._native.operators import define_operator
from ..reference.operators.masked_attention import biased_attention, score_bias, score_scale
from ._attention_mask import AttentionMask, Pairs, check_mask_type, materialised
from ._attention_shapes import (
    as_four_dimensions,
    batches_and_heads,
    broadcasts,
    can_be_listed,
    kernel_shape,
    leading_shape,
)
from ._cuda import masked_attention as cuda
from ._dispatch import (
    autocast_dtype,
    check_floats,
    check_tensors,
    dispatch,
    is_eager,
    should_check_values,
)
from ._listed_attention import listed_attention, sparse_pairs

_LARGE_MASK = 128**2


def masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | AttentionMask | None = None,
    *,
    gate: Tensor | None = None,
    scale: float | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """softmax(scale * q k^T + mask + log gate) v, with work only for the pairs that are left.

    A query with nothing to read gives zeros. What is masked out never matters, even NaN.

    Args:
        q: [B, H, queries, D]. Any leading dimensions will do, and they broadcast.
        k: [B, H, keys, D].
        v: [B, H, keys, E].
        mask: Broadcasts to [B, H, queries, keys]. If boolean, `mask[a, b]` lets query `a` read key
            `b`. If floating-point, it is added to the scores, and minus infinity masks a pair out.
            An `AttentionMask` or one of torch's causal masks will do too.
        gate: A soft mask in [0, 1] that broadcasts likewise. It is differentiable, and at 0 it
            masks the pair out and has zero gradient.
        scale: Multiplies the dot products. The default is 1 / sqrt(D).
        backend: "native" runs the kernel or raises, and "reference" is plain torch.
    """
    dtype = check_floats(q=q, k=k, v=v)
    leading = _leading_shape(q, k, v)
    scores = (*leading, q.shape[-2], k.shape[-2])
    if scale is not None:
        is_number = isinstance(scale, numbers.Real) and not isinstance(scale, bool)
        if not (is_number and -math.inf < scale < math.inf):
            raise InputError(f"`scale` must be a finite number or None, not {scale!r}.")
        scale = float(scale)
    dtype = autocast_dtype(q) or dtype
    may_list = gate is None and backend in ("auto", "native") and q.is_cpu
    if may_list and q.numel() and k.numel() and v.numel():
        pairs = _pairs_to_list(mask, scores)
        if pairs is not None:
            return listed_attention(q, k, v, pairs, leading, dtype, scale)

    dense = materialised(mask, q.device)
    check_tensors(q=q, mask=dense, gate=gate)
    if dense is not None:
        check_mask_type(dense)
    if gate is not None:
        check_floats(gate=gate)
    _check_shape("mask", dense, scores)
    _check_shape("gate", gate, scores)
    bias = score_bias(q, dense, gate)
    if gate is not None and should_check_values("gate", gate):
        _check_gate(gate, bias)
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
    leading = leading_shape(q, k, v)
    if leading is None:
        raise InputError(
            "`q`, `k` and `v` must have the shapes [..., queries, D], [..., keys, D] and "
            f"[..., keys, E], but they have {list(q.shape)}, {list(k.shape)} and {list(v.shape)}."
        )
    return leading


def _check_shape(name: str, tensor: Any, scores: Sequence[int]) -> None:
    if tensor is not None and not broadcasts(tensor.shape, scores):
        raise InputError(
            f"`{name}` has the shape {list(tensor.shape)}, which does not broadcast to that "
            f"of the scores, {list(scores)}. Its last two dimensions are queries and keys."
        )


def _pairs_to_list(mask: Any, scores: Sequence[int]) -> Pairs | None:
    """A sparse mask's pairs, where listing them now saves both passes from reading every entry."""
    if isinstance(mask, AttentionMask):
        density = 1 / 3
    elif is_eager(mask) and scores[-2] * scores[-1] >= _LARGE_MASK:
        density = 1 / 8
    else:
        return None
    return sparse_pairs(mask, density) if can_be_listed(mask.shape, scores) else None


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
    batch, heads = batches_and_heads(leading)
    bias = bias[(None,) * (len(batch) + 3 - bias.ndim)]
    bias_batch = batch if math.prod(bias.shape[:-3]) > 1 else bias.shape[:-3]
    out = _operator(
        *[as_four_dimensions(x, batch, heads, *x.shape[-2:]) for x in (q, k, v)],
        as_four_dimensions(bias, bias_batch, *bias.shape[-3:-1], k.shape[-2]),
        scale,
    )
    return out if len(leading) == 2 else out.reshape(*leading, *out.shape[-2:])


def _allocate(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    return q.new_empty((*q.shape[:3], v.shape[3]))


def _allocate_gradients(
    upstream: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor, _: Any, with_bias: bool
) -> tuple[Tensor, ...]:
    return tuple(map(q.new_empty, (q.shape, k.shape, v.shape, bias.shape if with_bias else (0,))))


def _cpu(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float | None) -> Tensor:
    out = _allocate(q, k, v)
    _native.call(
        "masked_attention",
        kernel_shape(q, v, bias.shape),
        score_scale(q, scale),
        q,
        k,
        v,
        bias,
        out,
    )
    return out


def _cpu_backward(*arguments: Any) -> tuple[Tensor, ...]:
    upstream, q, k, v, bias, scale, _ = arguments
    gradients = _allocate_gradients(*arguments)
    inputs = (kernel_shape(q, v, bias.shape), score_scale(q, scale), q, k, v, bias, upstream)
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
