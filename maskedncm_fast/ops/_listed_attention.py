"""Attention over listed pairs on the CPU, and the reading of a mask into such a list."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._native.operators import define_operator, is_transformed, on_contiguous, without_dispatcher
from ..reference.operators.listed_attention import listed_attention as reference
from ..reference.operators.masked_attention import score_scale
from ._attention_mask import AttentionMask, Pairs
from ._attention_shapes import as_four_dimensions, batches_and_heads, kernel_shape
from ._dispatch import dispatch, is_eager, is_plain_cpu

_HAS_KERNELS = _native.obstacle() is None


def sparse_pairs(mask: Any, density: float, true_blocks: bool = False) -> Pairs | None:
    """The pairs that a mask leaves, if the kernel can have them and their share is under `density`.

    `true_blocks` is the convention of torch's layers, where true masks a pair out.
    """
    if not _HAS_KERNELS or is_transformed():
        return None
    if isinstance(mask, AttentionMask):
        mask = mask._pairs
    if isinstance(mask, Pairs):
        is_sparse = len(mask.positions) < density * math.prod(mask.shape)
        return mask if is_sparse and mask.positions.is_cpu else None
    if is_eager(mask) and mask.numel():
        return _scanned(mask, density, true_blocks)
    return None


def _scanned(mask: Tensor, density: float, true_blocks: bool) -> Pairs | None:
    is_boolean = mask.dtype == torch.bool
    if not (is_boolean or mask.is_floating_point()):
        return None
    if 0 in mask.stride() and not mask.requires_grad:  # one mask, expanded over batches or heads
        mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride()[:-2])]
    transposed = not mask.is_contiguous() and mask.stride(-2) == 1
    stored = mask.mT if transposed else mask
    if stored.itemsize == 2:
        stored = stored.float()
    room = np.empty(int(density * mask.numel()), np.int64)
    sizes = (math.prod(stored.shape[:-2]), *stored.shape[-2:])
    closed = float(true_blocks) if is_boolean else -math.inf
    count = int(_native.call("list_pairs", stored.contiguous(), *sizes, closed, transposed, room))
    if count < 0:
        return None
    positions = torch.from_numpy(room[:count].copy())
    return Pairs(tuple(mask.shape), positions, None if is_boolean else mask.take(positions))


def dropout_factors(q: Tensor, pairs: Pairs, leading: Sequence[int], p: float) -> Tensor | None:
    """0 or 1 / (1 - p) for each pair in each batch and head, from torch's generator."""
    if not p:
        return None
    count = len(pairs.positions) * math.prod(leading) // math.prod(pairs.shape[:-2])
    ones = q.new_ones(count, dtype=torch.promote_types(q.dtype, torch.float32))
    return torch.nn.functional.dropout(ones, p)


def listed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pairs: Pairs,
    leading: Sequence[int],
    dtype: torch.dtype,
    scale: float | None = None,
    kept: Tensor | None = None,
) -> Tensor:
    """The kernel's result as `dtype`, for checked inputs that broadcast to `leading`."""
    batch, heads = batches_and_heads(leading)
    mask_batch, mask_heads = batches_and_heads(pairs.shape[:-2])
    if math.prod(mask_batch) not in (1, math.prod(batch)):
        pairs, mask_batch = pairs.expanded((*batch, mask_heads)), batch
    inputs = [as_four_dimensions(x, batch, heads, *x.shape[-2:]) for x in (q, k, v)]
    listed = (pairs.biases, pairs.positions, kept, math.prod(mask_batch), mask_heads, scale)
    out = dispatch("listed_attention", "native", _native_form, reference, dtype, *inputs, *listed)
    return out if len(leading) == 2 else out.reshape(*leading, *out.shape[-2:])


def _native_form(q: Tensor, k: Tensor, v: Tensor, *listed: Any) -> Tensor:
    is_direct = is_eager(q) and all(is_plain_cpu(x) and not x.is_neg() for x in (k, v))
    return (_directly if is_direct else _operator)(q, k, v, *listed)[0]


def _allocate(q: Tensor, k: Tensor, v: Tensor, *listed: Any) -> tuple[Tensor, Tensor]:
    """The result, and the weights that the backward pass recalls."""
    _, positions, _, mask_batches, mask_heads, _ = listed
    batches, heads, queries, _ = q.shape
    pairs = positions.shape[0] * (batches // mask_batches) * (heads // mask_heads)
    return q.new_empty((batches, heads, queries, v.shape[3])), q.new_empty(pairs)


def _allocate_gradients(
    upstream: Tensor, weights: Tensor, with_biases: bool, *inputs: Any
) -> tuple[Tensor, ...]:
    q, k, v, biases = inputs[:4]
    shapes = (q.shape, k.shape, v.shape, biases.shape if with_biases else (0,))
    return tuple(map(q.new_empty, shapes))


def _kernel_inputs(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Any, ...]:
    *listed, mask_batches, mask_heads, scale = rest
    shape = kernel_shape(q, v, (mask_batches, mask_heads, q.shape[2]))
    return shape, score_scale(q, scale), q, k, v, *listed


def _cpu(*inputs: Any) -> tuple[Tensor, Tensor]:
    outputs = _allocate(*inputs)
    _native.call("listed_attention", *_kernel_inputs(*inputs), *outputs)
    return outputs


def _cpu_backward(
    upstream: Tensor, weights: Tensor, with_biases: bool, *inputs: Any
) -> tuple[Tensor, ...]:
    gradients = _allocate_gradients(upstream, weights, with_biases, *inputs)
    given = (*_kernel_inputs(*inputs), weights, upstream)
    _native.call("listed_attention_backward", *given, *gradients)
    return gradients


def _gradients(
    upstream: Tensor, inputs: Sequence[Any], stored: Sequence[Tensor], needed: Sequence[bool]
) -> list[Tensor | None]:
    is_direct = is_eager(upstream) and torch._C._has_storage(upstream)  # a batch of them has none
    found = (_direct_backward if is_direct else _backward)(upstream, stored[0], needed[3], *inputs)
    return [*found, *[None] * 5]


_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? biases, Tensor positions, Tensor? kept, "
    "SymInt mask_batches, SymInt mask_heads, float? scale"
)
_backward = define_operator(
    f"listed_attention_backward(Tensor upstream, Tensor weights, bool with_biases, {_INPUTS}) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    cpu=_cpu_backward,
    fake=_allocate_gradients,
)
_direct_backward = on_contiguous(_cpu_backward)
_operator = define_operator(
    f"listed_attention({_INPUTS}) -> (Tensor, Tensor)",
    cpu=_cpu,
    fake=_allocate,
    gradients=_gradients,
    reference=reference,
)
_directly = without_dispatcher(_cpu, _gradients, reference)
