"""Puts the attention kernel under torch's own layers.

Their `forward` methods are replaced while any block is open. A `TorchFunctionMode` would instead
tax every operator, and would switch off the layers' fast path even where that path is the faster.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from ._attention_mask import AttentionMask, Pairs
from ._multihead_attention import multihead_attention, pairs_for
from ._scaled_dot_product_attention import dense_for

_is_inside = ContextVar("maskedncm_fast.ops.accelerate", default=False)
_lock = threading.Lock()
_originals: dict[Any, Callable[..., Any]] = {}
_open_blocks = 0


@contextmanager
def accelerate() -> Iterator[None]:
    """Inside this block, `nn.MultiheadAttention` and the Transformer layers use the kernel.

    They do so on the CPU, wherever a sparse mask makes it faster, in training and in eval mode.
    Every other call runs as it did. The layers also take an `AttentionMask` as their mask. Like
    `torch.no_grad`, the block applies to the current thread, and it can decorate a function.
    """
    global _open_blocks
    with _lock:
        if not _open_blocks:
            for layer, replacement in _REPLACEMENTS.items():
                _originals[layer] = layer.forward
                layer.forward = _replaced(layer.forward, replacement)
        _open_blocks += 1
    token = _is_inside.set(True)
    try:
        yield
    finally:
        _is_inside.reset(token)
        with _lock:
            _open_blocks -= 1
            while not _open_blocks and _originals:
                layer, layer.forward = _originals.popitem()


def _replaced(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def forward(*arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling() or _is_inside.get():
            return replacement(original, *arguments, **options)
        return original(*arguments, **options)

    return forward


def _attention(
    original: Callable[..., Any],
    self: nn.MultiheadAttention,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Any = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> Any:
    inputs, padding = (query, key, value), key_padding_mask
    pairs = None if is_causal else pairs_for(self, inputs, attn_mask, padding, need_weights)
    if pairs is not None:
        return multihead_attention(self, inputs, pairs, padding, need_weights, average_attn_weights)
    if isinstance(attn_mask, AttentionMask | Pairs):
        dense = (
            attn_mask.to_dense() if isinstance(attn_mask, Pairs) else dense_for(attn_mask, query)
        )
        attn_mask = ~dense if dense.dtype == torch.bool else dense
    return original(
        self, *inputs, padding, need_weights, attn_mask, average_attn_weights, is_causal
    )


def _encoder_layer(
    original: Callable[..., Any],
    self: Any,
    src: Tensor,
    src_mask: Any = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool = False,
) -> Any:
    """Steps round the fast path, which is one fused call and never reaches `self_attn`."""
    mask, padding = src_mask, src_key_padding_mask
    if not isinstance(mask, AttentionMask):
        is_candidate = _is_stock(self) and not is_causal
        mask = pairs_for(self.self_attn, (src,) * 3, mask, padding, False) if is_candidate else None
    if mask is None:
        return original(self, src, src_mask, padding, is_causal)
    if self.norm_first:
        x = src + self._sa_block(self.norm1(src), mask, padding, is_causal=is_causal)
        return x + self._ff_block(self.norm2(x))
    x = self.norm1(src + self._sa_block(src, mask, padding, is_causal=is_causal))
    return self.norm2(x + self._ff_block(x))


def _is_stock(layer: Any) -> bool:
    """Whether the mask reaches the attention unseen by users' code, which expects a tensor."""
    attention = layer.self_attn
    return (
        type(layer)._sa_block is nn.TransformerEncoderLayer._sa_block
        and type(attention).forward is nn.MultiheadAttention.forward
        and "_sa_block" not in layer.__dict__
        and "forward" not in attention.__dict__
        and not (attention._forward_pre_hooks or attention._forward_hooks)
    )


# torch's stacks inspect their mask as a tensor, so these two pass an AttentionMask by.
def _encoder(
    original: Callable[..., Any],
    self: nn.TransformerEncoder,
    src: Tensor,
    mask: Any = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Any:
    if not isinstance(mask, AttentionMask):
        return original(self, src, mask, src_key_padding_mask, is_causal)
    for layer in self.layers:
        src = layer(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )
    return src if self.norm is None else self.norm(src)


def _decoder(
    original: Callable[..., Any],
    self: nn.TransformerDecoder,
    tgt: Tensor,
    memory: Tensor,
    tgt_mask: Any = None,
    memory_mask: Any = None,
    tgt_key_padding_mask: Tensor | None = None,
    memory_key_padding_mask: Tensor | None = None,
    tgt_is_causal: bool | None = None,
    memory_is_causal: bool = False,
) -> Any:
    if isinstance(tgt_mask, AttentionMask):
        tgt_is_causal = bool(tgt_is_causal)
    masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
    return original(self, tgt, memory, *masks, tgt_is_causal, memory_is_causal)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    nn.MultiheadAttention: _attention,
    nn.TransformerEncoderLayer: _encoder_layer,
    nn.TransformerEncoder: _encoder,
    nn.TransformerDecoder: _decoder,
}
