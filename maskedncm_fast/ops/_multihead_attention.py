"""What `nn.MultiheadAttention` computes, over listed pairs."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from ..reference.operators.masked_attention import score_bias, score_scale
from ._attention_mask import AttentionMask, Pairs
from ._dispatch import autocast_dtype, is_plain_cpu
from ._listed_attention import dropout_factors, listed_attention, sparse_pairs
from ._scaled_dot_product_attention import density_worth_listing

# Returned weights and padding are worked out by torch, pair by pair, which costs more.
_WEIGHTS_COST, _PADDING_COST = 8, 2


def pairs_for(
    module: nn.MultiheadAttention,
    inputs: tuple[Tensor, Tensor, Tensor],
    mask: Any,
    padding: Any,
    need_weights: bool,
) -> Pairs | None:
    """The mask's pairs. None where torch is faster, and for anything that torch may refuse."""
    if module.bias_k is not None or module.add_zero_attn:
        return None
    if not (isinstance(mask, AttentionMask | Pairs) or is_plain_cpu(mask)):
        return None
    if not all(is_plain_cpu(x) and x.ndim == inputs[0].ndim and x.ndim in (2, 3) for x in inputs):
        return None
    sizes = [_batch_and_tokens(module, x) for x in inputs]
    (batch, queries), (key_batch, keys), _ = sizes
    slices = math.prod(batch) * module.num_heads
    if batch != key_batch or sizes[1] != sizes[2]:
        return None
    if tuple(mask.shape) not in ((queries, keys), (slices, queries, keys)):
        return None
    dropout = module.dropout if module.training else 0.0
    density = density_worth_listing(inputs[0], slices, queries * keys, dropout)
    if not density:
        return None
    if [x.shape[-1] for x in inputs] != [module.embed_dim, module.kdim, module.vdim]:
        return None
    mask_types = [torch.bool, inputs[0].dtype]
    if not need_weights or autocast_dtype(inputs[0]):
        mask_types.append(torch.float32)
    if isinstance(mask, Tensor) and mask.dtype not in mask_types:
        return None
    if padding is not None:
        if not (is_plain_cpu(padding) and padding.shape == (*batch, keys)):
            return None
        if padding.dtype not in mask_types:
            return None
        density /= _PADDING_COST
    if torch.compiler.is_compiling() and padding is not None:  # the number of pairs would vary
        return None
    pairs = sparse_pairs(mask, density / (_WEIGHTS_COST if need_weights else 1), true_blocks=True)
    if pairs is not None and pairs.shape[:-2] == (1,):  # one mask, expanded over the heads
        return Pairs(pairs.shape[1:], pairs.positions, pairs.biases)
    return pairs


def multihead_attention(
    module: nn.MultiheadAttention,
    inputs: tuple[Tensor, Tensor, Tensor],
    pairs: Pairs,
    padding: Tensor | None,
    need_weights: bool,
    average_weights: bool,
) -> tuple[Tensor, Tensor | None]:
    is_batched, heads = inputs[0].ndim == 3, module.num_heads
    q, k, v = (_split_heads(module, x) for x in _projections(module, *inputs))
    leading = (len(q), heads)
    if len(pairs.shape) == 3:
        pairs = Pairs((*leading, *pairs.shape[-2:]), pairs.positions, pairs.biases)
    if padding is not None:
        pairs = _padded(pairs, score_bias(q, _readable(padding), None).view(len(q), -1))
    kept = dropout_factors(q, pairs, leading, module.dropout if module.training else 0.0)
    mixed = listed_attention(q, k, v, pairs, leading, autocast_dtype(q) or q.dtype, kept=kept)
    mixed = mixed.transpose(1, 2) if module.batch_first else mixed.permute(2, 0, 1, 3)
    joined = mixed.reshape(*inputs[0].shape[:-1], module.embed_dim)
    out = linear(joined, module.out_proj.weight, module.out_proj.bias)
    if not need_weights:
        return out, None
    weights = _dense_weights(q, k, pairs.expanded(leading), kept, average_weights)
    return out, weights if is_batched else weights[0]


def _batch_and_tokens(module: nn.MultiheadAttention, x: Tensor) -> tuple[tuple[int, ...], int]:
    if x.ndim == 2:
        return (), len(x)
    return ((len(x),), x.shape[1]) if module.batch_first else ((x.shape[1],), len(x))


def _projections(module: Any, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
    if module.in_proj_weight is None:
        weights = (module.q_proj_weight, module.k_proj_weight, module.v_proj_weight)
    elif query is key and key is value:
        return linear(query, module.in_proj_weight, module.in_proj_bias).chunk(3, -1)
    else:
        weights = module.in_proj_weight.chunk(3)
    biases = [None] * 3 if module.in_proj_bias is None else module.in_proj_bias.chunk(3)
    return tuple(linear(*part) for part in zip((query, key, value), weights, biases, strict=True))


def _split_heads(module: nn.MultiheadAttention, x: Tensor) -> Tensor:
    """As [batch, heads, tokens, width], and contiguous, so that both passes share one copy."""
    x = x[None] if x.ndim == 2 else x if module.batch_first else x.transpose(0, 1)
    return x.unflatten(-1, (module.num_heads, -1)).transpose(1, 2).contiguous()


def _readable(mask: Tensor) -> Tensor:
    return ~mask if mask.dtype == torch.bool else mask


def _padded(pairs: Pairs, key_bias: Tensor) -> Pairs:
    """Adds a bias of shape [batch, keys], and drops the pairs that it masks out."""
    batch, keys = key_bias.shape
    if len(pairs.shape) < 4:
        pairs = pairs.expanded((batch, 1))
    added = key_bias[pairs.positions // math.prod(pairs.shape[1:]), pairs.positions % keys]
    biases = added if pairs.biases is None else pairs.biases + added
    remaining = (biases != -math.inf).nonzero()[:, 0]
    return Pairs(pairs.shape, pairs.positions[remaining], biases[remaining])


def _dense_weights(
    q: Tensor, k: Tensor, pairs: Pairs, kept: Tensor | None, average: bool
) -> Tensor:
    """The softmax of each query's pairs, spread into the matrix that torch returns."""
    batch, heads, queries, keys = pairs.shape
    rows, dtype = pairs.positions // keys, torch.promote_types(q.dtype, torch.float32)
    columns = rows // queries * keys + pairs.positions % keys
    own_q, own_k = (
        x.flatten(0, 2).to(dtype).index_select(0, i) for x, i in [(q, rows), (k, columns)]
    )
    scores = score_scale(q, None) * (own_q * own_k).sum(-1)
    scores = scores if pairs.biases is None else scores + pairs.biases.to(dtype)
    blank = scores.new_zeros(batch * heads * queries)
    largest = blank.scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
    weights = (scores - largest[rows]).exp()
    weights = weights / blank.index_add(0, rows, weights).index_select(0, rows)
    weights = weights if kept is None else weights * kept
    shape, positions = pairs.shape, pairs.positions
    if average:
        cells, shape, weights = queries * keys, (batch, queries, keys), weights / heads
        positions = positions // (heads * cells) * cells + positions % cells
    return (
        weights.new_zeros(math.prod(shape))
        .index_add_(0, positions, weights)
        .view(shape)
        .to(q.dtype)
    )
