"""Attention under a mask: Equation 4 of the masked-NCM paper."""

import math

import torch
from torch import Tensor


def masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    gate: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """softmax(scale * q k^T + mask + log gate) v, as `ops.masked_attention` describes it."""
    return biased_attention(q, k, v, score_bias(q, mask, gate), scale)


def score_bias(q: Tensor, mask: Tensor | None, gate: Tensor | None) -> Tensor:
    """What `mask` and `gate` add to the scores: minus infinity where a pair is masked out.

    It is NaN where the gate of any other pair is outside [0, 1].
    """
    bias = q.new_zeros((), dtype=torch.promote_types(q.dtype, torch.float32))
    dtype = bias.dtype
    if mask is not None:
        bias = torch.where(mask, bias, -math.inf) if mask.dtype == torch.bool else mask.to(dtype)
    if gate is not None:
        gate = gate.to(torch.promote_types(gate.dtype, dtype))
        closed = (gate == 0) | (bias == -math.inf)
        # Taking log(0), even to discard it, would make the gradient NaN.
        logarithm = torch.where(closed, 1.0, gate).log() + torch.where(gate > 1, math.nan, 0.0)
        bias = torch.where(closed, -math.inf, bias + logarithm.to(dtype))
    return bias


def biased_attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float | None, kept: Tensor | None = None
) -> Tensor:
    """`kept` holds dropout's factors, which multiply the weights."""
    bias = bias.expand(*bias.shape[:-2], q.shape[-2], k.shape[-2])
    readable = bias != -math.inf
    reads_any = readable.any(-1, keepdim=True)

    # A product spreads NaN to the pairs that are masked out, as 0 * NaN. So what is not finite
    # goes in as zero, and comes back as NaN for the queries that read it.
    (q, q_faults), (k, k_faults), (v, v_faults) = _finite_part(q), _finite_part(k), _finite_part(v)
    faults = q_faults.any(-1)[..., :, None] | k_faults.any(-1)[..., None, :]
    scores = score_scale(q, scale) * q @ k.mT + bias.masked_fill(~readable, 0)
    scores = scores + torch.where(faults, math.nan, 0.0)

    scores = torch.where(readable, scores, torch.where(reads_any, -math.inf, 0.0))
    weights = torch.where(readable, scores.softmax(-1), 0.0).to(v.dtype)
    weights = weights if kept is None else weights * kept
    spoiled = readable.to(v.dtype) @ v_faults.to(v.dtype) > 0
    out = weights @ v + torch.where(spoiled, math.nan, 0.0).to(v.dtype)
    return torch.where(reads_any, out, 0.0)


def score_scale(q: Tensor, scale: float | None) -> float:
    return max(q.shape[-1], 1) ** -0.5 if scale is None else scale


def _finite_part(x: Tensor) -> tuple[Tensor, Tensor]:
    faults = ~x.isfinite()
    return x.masked_fill(faults, 0), faults
