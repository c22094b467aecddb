"""Launches csrc/cuda/masked_attention.cu."""

from typing import Any

import torch
from torch import Tensor

from ..._native.cuda import launch
from ...reference.operators.masked_attention import score_scale
from . import blocks_for

_THREADS, _WARPS, _WIDEST = 128, 4, 128


def limit(dtype: torch.dtype, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> str | None:
    if q.shape[-1] > _WIDEST or v.shape[-1] > _WIDEST:
        return f"`masked_attention` on CUDA takes heads of at most {_WIDEST} features"
    return None


def forward(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float | None) -> Tensor:
    call = _Call(q, k, v, bias, scale, by_key=False)
    out = q.new_empty((*q.shape[:3], v.shape[3]))
    call.for_each_row_of(q, "masked_attention", call.key_lists, out)
    return out


def backward(
    upstream: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    scale: float | None,
    with_bias: bool,
) -> tuple[Tensor, ...]:
    call = _Call(q, k, v, bias, scale, by_key=True)
    q_grad, k_grad, v_grad = (x.new_empty(x.shape) for x in (q, k, v))
    score_grad = q.new_zeros((*q.shape[:3], k.shape[2]) if with_bias else 0)
    common = (upstream, q.new_empty((*q.shape[:3], 4)))
    call.for_each_row_of(
        q, "masked_attention_query_grad", call.key_lists, *common, q_grad, score_grad
    )
    call.for_each_row_of(k, "masked_attention_key_grad", call.query_lists, *common, k_grad, v_grad)
    return q_grad, k_grad, v_grad, score_grad.sum_to_size(bias.shape) if with_bias else score_grad


class _Call:
    """The kernels' `Inputs`, and the mask as lists by query and, if asked, by key."""

    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float | None, by_key: bool
    ) -> None:
        batches, heads, queries, width = q.shape
        keys, value_width = v.shape[2:]
        if bias.shape[2] != queries:
            bias = bias.expand(-1, -1, queries, -1).contiguous()
        self.lanes = 1 << (blocks_for(max(width, value_width), 4) - 1).bit_length()
        sizes = (batches * heads, heads, queries, keys, width, value_width, *bias.shape[:2])
        self.inputs = (q, k, v, bias, *sizes, self.lanes, score_scale(q, scale))

        masks = bias.shape[0] * bias.shape[1]
        rows, columns = masks * queries, masks * keys if by_key else 0
        self.key_lists = q.new_empty((rows, keys + 1), dtype=torch.int32)
        self.query_lists = q.new_empty((columns, queries + 1), dtype=torch.int32)
        arguments = (bias, self.key_lists, self.query_lists, rows, columns, queries, keys)
        launch("masked_attention_plan", blocks_for(rows + columns, _WARPS), _THREADS, 0, *arguments)

    def for_each_row_of(self, tensor: Tensor, kernel: str, *arguments: Tensor) -> None:
        blocks = blocks_for(tensor.shape[:3].numel(), _THREADS // self.lanes)
        launch(kernel, blocks, _THREADS, 0, *self.inputs, *arguments)
