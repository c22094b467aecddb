"""Masked attention over pairs that are listed by their positions in the flattened mask."""

import math

import torch
from torch import Tensor

from .masked_attention import biased_attention


def list_pairs(mask: Tensor) -> Tensor:
    """The rising positions at which a mask is true or, if it holds numbers, not minus infinity."""
    return (mask if mask.dtype == torch.bool else mask != -math.inf).flatten().nonzero()[:, 0]


def listed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    biases: Tensor | None,
    positions: Tensor,
    kept: Tensor | None,
    mask_batches: int,
    mask_heads: int,
    scale: float | None,
) -> Tensor:
    """`kept` holds dropout's factor for each pair of each batch and head, in order."""
    shape = (mask_batches, mask_heads, q.shape[2], k.shape[2])
    added = q.new_zeros(len(positions)) if biases is None else biases
    bias = q.new_full((math.prod(shape),), -math.inf).index_put((positions,), added).view(shape)
    if kept is not None:
        readable = (bias != -math.inf).expand(*q.shape[:2], -1, -1)
        kept = q.new_zeros(readable.shape).masked_scatter(readable, kept)
    return biased_attention(q, k, v, bias, scale, kept)
