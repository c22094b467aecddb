"""Launches csrc/cuda/synchronous_valuation.cu. `call` holds the operator's arguments by name."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..._core.errors import BackendError
from ..._native.cuda import MOST_SHARED_BYTES, launch, launch_each
from . import blocks_for
from .valuation_waves import Waves

_THREADS, _SAMPLES, _STRIDE, _STAGING = 128, 32, 33, 32 * 68
_MOST_GROUPS, _MOST_SUMS = 256, 1 << 25  # copies of the weights' gradients, and their elements

_waves_of_plans = WeakIdKeyDictionary()


def limit(dtype: torch.dtype, widths: Sequence[int], units: Sequence[int]) -> str | None:
    """`units` has the width of each hidden layer."""
    most = (MOST_SHARED_BYTES // dtype.itemsize - _STAGING) // _STRIDE
    if len(units) * blocks_for(max(units), 16) * 16 + 2 * max(widths) <= most:
        return None
    return (
        "`synchronous_valuation` on CUDA needs (hidden layers x their width, rounded up to 16) + "
        f"2 x (the widest variable's columns) to be at most {most} in {dtype}"
    )


def forward(call: Any) -> tuple[Tensor, Tensor]:
    entries, samples = call.noise.shape[:2]
    values = call.noise.new_empty(entries, samples, len(call.last))
    trace = call.noise.new_empty(entries, call.rows, samples)
    waves, jobs = _waves(call), entries * blocks_for(samples, _SAMPLES)
    problem = _problem(call, waves, trace)
    series = [(jobs * count, first, count) for first, count in waves.spans]
    shared = _shared_bytes(call, waves.widest)
    launch_each("synchronous_valuation", series, _THREADS, shared, *problem)
    results = (*problem, waves.column_owners, call.support, values)
    shared = _SAMPLES * _STRIDE * values.itemsize
    launch("synchronous_valuation_results", jobs, _THREADS, shared, *results)
    return values, trace if call.with_trace else trace.new_empty(entries, 0, samples)


def backward(call: Any, upstream: Tensor, trace: Tensor, gradients: Sequence[Tensor]) -> None:
    """Fills `gradients`, which are zero, or empty where they are not wanted."""
    noise, mask, start, fixed, logit_noise, first, *later = gradients
    entries, samples = call.noise.shape[:2]
    waves, tiles = _waves(call), blocks_for(samples, _SAMPLES)
    jobs, units, edge_count = entries * tiles, call.last.shape[1], len(call.parents)
    if jobs == 0:
        return
    learning = call.last.shape == later[1].shape
    sizes = [len(waves.inputs) * units * learning, *(grad.numel() for grad in later)]
    groups = min(jobs, _MOST_GROUPS, max(_MOST_SUMS // max(sum(sizes), 1), 1))
    groups = groups if learning else jobs
    sums = upstream.new_zeros(groups * sum(sizes))
    mask_sums = upstream.new_zeros(entries, tiles, edge_count if mask.numel() else 0)
    arguments = (
        *_problem(call, waves, trace),
        upstream,
        *(waves.edge_rows, waves.reader_offsets, waves.readers),
        upstream.new_empty(entries, waves.edge_row_count, samples),
        *(noise, start, fixed, logit_noise, mask_sums),
        *(sums[offset:] for offset in [0, *accumulate(sizes[:-1])]),
        *(sum(sizes), waves.edge_row_count, edge_count, jobs, groups),
    )
    series = [(groups * count, first_task, count) for first_task, count in reversed(waves.spans)]
    shared = _shared_bytes(call, 2 * waves.widest)
    launch_each("synchronous_valuation_backward", series, _THREADS, shared, *arguments)

    if mask.numel():
        mask[:, call.parents, waves.children] = mask_sums.sum(1)
    if learning:
        by_input, *totals = sums.view(groups, -1).sum(0).split(sizes)
        first[waves.input_owners, :, waves.inputs[:, 0]] = by_input.view(-1, units)
        for grad, total in zip(later, totals, strict=True):
            grad.view(-1).copy_(total)


def _waves(call: Any) -> Waves:
    """Made on a plan's first use, which waits for the device, and kept as long as the plan is."""
    by_noise_width, width = _waves_of_plans.setdefault(call.steps, {}), call.noise.shape[-1]
    if width not in by_noise_width:
        if call.steps.is_cuda and torch.cuda.is_current_stream_capturing():
            raise BackendError(
                "A ValuationPlan cannot have its first use inside a CUDA graph. Make the plan, "
                "and run one step with it, before capturing."
            )
        by_noise_width[width] = Waves(call, width)
    return by_noise_width[width]


def _shared_bytes(call: Any, columns: int) -> int:
    layers, _, units = call.biases.shape
    return (_STAGING + (layers * units + columns) * _STRIDE) * call.noise.itemsize


def _problem(call: Any, waves: Waves, trace: Tensor) -> tuple[Any, ...]:
    _, samples, n, noise_width = call.noise.shape
    layers, _, units = call.biases.shape
    return (
        *(call.noise, call.mask, call.start, call.fixed, call.logit_noise),
        *(call.first, call.hidden, call.last, call.biases, call.last_bias),
        *(call.columns, call.outputs, call.parent_offsets, call.parents),
        *(call.steps, call.sources, call.results, call.worlds),
        *(waves.task_variables, waves.task_steps, waves.input_offsets, waves.inputs, trace),
        *(n, len(call.last), samples, blocks_for(samples, _SAMPLES), noise_width, units, layers),
        *(waves.widest, call.rows, len(waves.task_variables), call.activation, call.rounded),
    )
