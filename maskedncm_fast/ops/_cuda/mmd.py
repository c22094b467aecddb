"""Launches csrc/cuda/mmd.cu."""

import torch
from torch import Tensor

from ..._native.cuda import launch
from . import blocks_for

_THREADS, _POINTS = 256, 64
_SHARED_ELEMENTS = _POINTS * (2 * 17 + 65)
_ENOUGH_BLOCKS = 512  # a few for each multiprocessor of a large card


def forward(
    x: Tensor, y: Tensor, bandwidth: float, unbiased: bool, x_slope: bool, y_slope: bool
) -> tuple[Tensor, Tensor, Tensor]:
    batch, (n, features), m = x.shape[:-2], x.shape[-2:], y.shape[-2]
    entries, x_tiles = batch.numel(), blocks_for(n, _POINTS)
    tiles = x_tiles + blocks_for(m, _POINTS)
    splits = min(tiles, blocks_for(_ENOUGH_BLOCKS, max(entries * tiles, 1)))
    values = x.new_empty((*batch, tiles * splits), dtype=torch.float64)
    x_slopes = x.new_zeros((splits, *x.shape) if x_slope else (1, 0))
    y_slopes = y.new_zeros((splits, *y.shape) if y_slope else (1, 0))
    samples = (x, y, entries, n, m, features, x_tiles, tiles)
    arguments = (*samples, splits, bandwidth, unbiased, values, x_slopes, y_slopes)
    launch("mmd", values.numel(), _THREADS, _SHARED_ELEMENTS * x.itemsize, *arguments)
    total = values.sum(-1)
    return (
        (total if unbiased else total.clamp_(min=0)).to(x.dtype),
        x_slopes.sum(0),
        y_slopes.sum(0),
    )
