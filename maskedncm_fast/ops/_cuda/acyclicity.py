"""Launches csrc/cuda/acyclicity.cu and log_det_acyclicity.cu."""

import torch
from torch import Tensor

from ..._native.cuda import MOST_SHARED_BYTES, launch, launch_each
from . import blocks_for

_THREADS, _SIDE, _TILE, _PANEL = 256, 16, 64, 32
_LAUNCHED_STEPS = 9 + 16  # the series, and squarings enough for a norm of about 20,000


def forward(m: Tensor, with_gradient: bool) -> tuple[Tensor, Tensor]:
    value, gradient = m.new_empty(m.shape[:-2]), m.new_empty(m.shape if with_gradient else 0)
    count, n = value.numel(), m.shape[-1]
    if n == 0:
        return value.zero_(), gradient
    extent = blocks_for(n, _SIDE) * _SIDE
    shared = 2 * extent * (extent + 1) * m.itemsize
    if n <= _TILE and shared <= MOST_SHARED_BYTES:
        launch("acyclicity_small", count, _THREADS, shared, m, n, value, gradient)
        return value, gradient

    shared = _TILE * (2 * _SIDE + 1) * m.itemsize
    tiles = blocks_for(n, _TILE) ** 2
    squarings = m.new_empty(count, dtype=torch.int32)
    state = (m, n, squarings, m.new_empty(count, 2, n, n), tiles)
    steps = [(count * tiles, step) for step in range(_LAUNCHED_STEPS)]
    launch("acyclicity_plan", count, _THREADS, shared, m, n, squarings)
    launch_each("acyclicity_step", steps, _THREADS, shared, *state)
    launch("acyclicity_finish", count, _THREADS, shared, *state, len(steps), value, gradient)
    return value, gradient


def log_det(m: Tensor, s: float, with_gradient: bool) -> tuple[Tensor, Tensor]:
    value, gradient = m.new_empty(m.shape[:-2]), m.new_empty(m.shape if with_gradient else 0)
    count, n = value.numel(), m.shape[-1]
    if n == 0:
        return value.zero_(), gradient
    if n <= _TILE:
        launch("log_det_small", count, _THREADS, 4 * _TILE * m.itemsize, m, n, s, value, gradient)
        return value, gradient

    shared = _TILE * (_TILE + 1) * m.itemsize
    blocks = count * blocks_for(n, _TILE) ** 2
    copies, terms = m.new_empty(count, 2, n, n), m.new_empty(count, n)
    panels = [(blocks, panel) for panel in range(blocks_for(n, _PANEL))]
    launch_each("log_det_panel", panels, _THREADS, shared, m, n, s, copies, terms)
    state = (copies, n, s, terms, len(panels))
    launch("log_det_finish", blocks, _THREADS, shared, *state, value, gradient)
    return value, gradient
