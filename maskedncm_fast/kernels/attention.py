"""The attention model's training steps and probabilities, for one network or for many at once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import _native
from .._core.run import Run
from .attention_inputs import FlatNetwork, ParentRows, Prediction, Steps

_MOST_TOKENS_AT_ONCE = 2**14  # bounds the memory of a pass, and the wait for Ctrl-C
_TOKENS_PER_BLOCK = 2**11  # of a table on a GPU, where its parts run side by side
_MOST_READS_AT_ONCE = 2**22  # of a parent's token by a row: that wait, when the parents are many


def attention_steps(jobs: Sequence[Steps], run: Run) -> list[np.ndarray]:
    """Trains each job's network, and returns its losses."""
    # The other two modules are imported only on use, as they import torch.
    if run.backend == "reference":
        from . import attention_torch

        losses = [attention_torch.steps(job, run.device) for job in jobs]
    elif run.device == "cpu":
        losses = [_steps_on_cpu(job) for job in jobs]
    else:
        from . import attention_cuda

        losses = attention_cuda.steps(jobs, run.device)
    for job in jobs:
        job.network.steps_done += len(job.rates)
    return losses


def attention_probabilities(jobs: Sequence[Prediction], run: Run) -> list[np.ndarray]:
    is_on_gpu = run.backend == "native" and run.device != "cpu"
    split = [_parts(job, _TOKENS_PER_BLOCK if is_on_gpu else _MOST_TOKENS_AT_ONCE) for job in jobs]
    parts = [part for own in split for part in own]
    if run.backend == "reference":
        from . import attention_torch

        found = iter([attention_torch.predict(part, run.device) for part in parts])
    elif is_on_gpu:
        from . import attention_cuda

        found = iter(attention_cuda.predict(parts, run.device))
    else:
        found = map(_predict_on_cpu, parts)
    return [np.concatenate([next(found) for _ in own]) for own in split]


def _parts(job: Prediction, tokens: int) -> list[Prediction]:
    size = max(1, tokens // job.noise.shape[1])
    starts = range(0, len(job.rows.variables), size)
    return [replace(job, rows=job.rows.between(start, start + size)) for start in starts]


def _steps_on_cpu(job: Steps) -> np.ndarray:
    network, targets, batches, steps = job.network, job.targets, job.batches, len(job.rates)
    observed = targets.offsets, targets.states, targets.frequencies
    fixed = *_described(network, job.rows, job.noise), *observed, network.state
    reads = np.diff(job.rows.offsets)[batches if batches.ndim == 1 else batches[0]].sum()
    reads *= job.noise.shape[-2] * network.architecture.blocks
    losses, size = np.empty(steps), max(1, _MOST_READS_AT_ONCE // max(int(reads), 1))
    for start in range(0, steps, size):
        own = slice(start, start + size)
        inputs = batches if batches.ndim == 1 else batches[own], job.weights, job.noise[own]
        schedule = job.rates[own], job.average_shares[own], network.steps_done + start
        _native.call(
            "attention_steps", *fixed, *inputs, np.array(job.optimiser), *schedule, losses[own]
        )
    return losses


def _predict_on_cpu(job: Prediction) -> np.ndarray:
    found = np.empty(job.widths.sum())
    inputs = *_described(job.network, job.rows, job.noise), job.network.average, job.noise
    _native.call("attention_probabilities", *inputs, found)
    return found


def _described(network: FlatNetwork, rows: ParentRows, noise: np.ndarray) -> tuple[np.ndarray, ...]:
    sizes = np.array(network.sizes(noise.shape[-2]))
    return sizes, network.state_offsets, rows.variables, rows.offsets, rows.tokens
