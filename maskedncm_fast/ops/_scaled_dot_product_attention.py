"""torch's attention function, run on listed pairs where that is faster."""

import math
from typing import Any

import torch
from torch import Tensor

from ._attention_mask import AttentionMask
from ._attention_shapes import can_be_listed, leading_shape
from ._dispatch import FLOATS, autocast_dtype, is_plain_cpu
from ._listed_attention import dropout_factors, listed_attention, sparse_pairs

# torch computes about this many scores in the time that the kernel takes to start.
_STARTING_COST = 2**15


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | AttentionMask | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`, faster on the CPU under a sparse mask.

    The arguments, results and errors are torch's, and `attn_mask` may also be an `AttentionMask`.
    Every call that the kernel would not speed up is passed on to torch. Dropout draws from torch's
    generator and has torch's distribution, but one seed does not drop the same pairs in both.
    """
    if attn_mask is not None and is_causal is False and isinstance(enable_gqa, bool):
        out = _by_kernel(query, key, value, attn_mask, dropout_p, scale, enable_gqa)
        if out is not None:
            return out
    dense: Any = attn_mask
    if isinstance(attn_mask, AttentionMask) and isinstance(query, Tensor):
        dense = dense_for(attn_mask, query)
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, dense, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


def dense_for(mask: AttentionMask, query: Tensor) -> Tensor:
    dense = mask._dense_on(query.device)
    # Half precision would round a large bias to minus infinity. Only GPUs insist on it.
    is_finer = dense.dtype == torch.float32 and query.itemsize == 2 and query.is_cpu
    return dense if dense.dtype == torch.bool or is_finer else dense.to(query.dtype)


def density_worth_listing(query: Tensor, slices: int, cells: int, dropout_p: float) -> float:
    """The share of a mask's pairs under which the kernel beats torch. It is 0 for a small call.

    `slices` counts the batches and heads, and `cells` the scores in each.
    """
    if slices * cells <= _STARTING_COST:
        return 0
    if dropout_p:  # torch then stores every score, and draws a number for each
        return (1 - _STARTING_COST / 2 / (slices * cells)) / 4
    # Starting and reading the mask take one thread, while torch would be using them all.
    lead = 1 if torch.compiler.is_compiling() else max(1, torch.get_num_threads() / 2)
    share = max(0, 1 - _STARTING_COST * lead / (slices * cells)) * min(1, slices / lead)
    is_half = query.itemsize == 2 or autocast_dtype(query)  # torch may have matrix units for these
    return share / (64 if is_half else 12)


def _by_kernel(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, dropout_p: Any, scale: Any, enable_gqa: bool
) -> Tensor | None:
    """None where torch is faster, and for anything that torch may refuse."""
    if not (is_plain_cpu(q) and is_plain_cpu(k) and q.ndim >= 2 and k.ndim >= 2):
        return None
    if not _are_usual_numbers(dropout_p, scale):
        return None
    *outer, queries, _ = q.shape
    density = density_worth_listing(q, math.prod(outer), queries * k.shape[-2], dropout_p)
    pairs = sparse_pairs(mask, density) if density and _are_usual(q, k, v, mask) else None
    if pairs is None:
        return None
    if enable_gqa:
        if (
            min(q.ndim, k.ndim, v.ndim) < 3
            or q.shape[-3] % k.shape[-3]
            or q.shape[-3] % v.shape[-3]
        ):
            return None
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    leading = leading_shape(q, k, v)
    if leading is None:
        return None
    # The mask must fit the scores, and the values do not widen those.
    scored = leading if k.shape == v.shape else leading_shape(q, k, k) or []
    if not can_be_listed(mask.shape, (*scored, q.shape[-2], k.shape[-2])):
        return None
    kept = dropout_factors(q, pairs, leading, dropout_p)
    dtype, scale = autocast_dtype(q) or q.dtype, None if scale is None else float(scale)
    out = listed_attention(q, k, v, pairs, leading, dtype, scale, kept)
    # Callers' `view`s rely on torch's layout: the query's if it fuses the call, else contiguous.
    if not (dropout_p or q.is_contiguous()) and _torch_would_fuse(q, k, v, mask):
        return torch.empty_like(q, dtype=dtype).copy_(out)
    return out


def _torch_would_fuse(q: Tensor, k: Tensor, v: Tensor, mask: Any) -> bool:
    return (
        q.ndim == k.ndim == 4
        and k.shape == v.shape
        and q.shape[:2] == k.shape[:2]
        and q.stride(-1) == k.stride(-1) == v.stride(-1) == 1
        and len(mask.shape) in (2, 4)
        and not getattr(mask, "requires_grad", False)
    )


def _are_usual(q: Tensor, k: Tensor, v: Any, mask: Any) -> bool:
    is_mask = isinstance(mask, AttentionMask) or (
        is_plain_cpu(mask) and mask.dtype in (torch.bool, torch.float32, q.dtype)
    )
    return (
        is_mask
        and mask.shape[-2:] == (q.shape[-2], k.shape[-2])
        and is_plain_cpu(v)
        and q.dtype == k.dtype == v.dtype
        and q.dtype in FLOATS
        and 0 not in (k.numel(), v.numel())
    )


def _are_usual_numbers(dropout_p: Any, scale: Any) -> bool:
    is_scale = scale is None or (isinstance(scale, int | float) and -math.inf < scale < math.inf)
    return is_scale and isinstance(dropout_p, int | float) and 0 <= dropout_p < 1
