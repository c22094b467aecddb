"""Launches csrc/cuda/attention_step.cu, with one block for each job."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._core.errors import BackendError
from .._native.cuda import launch
from .attention_inputs import Prediction, Steps, offsets_of

AnyJob = TypeVar("AnyJob", Steps, Prediction)
THREADS, TILE_TOKENS = 384, 384
_SHARED_BYTES = 512
_JOB_FIELDS = 70  # of `Job` in attention_job.cuh
_MOST_ELEMENTS = 2**27  # of one launch's scratch and inputs, unless a single job needs more


def steps(jobs: Sequence[Steps], device: str) -> list[np.ndarray]:
    return [losses for group in _groups(jobs) for losses in _take_steps(group, device)]


def predict(jobs: Sequence[Prediction], device: str) -> list[np.ndarray]:
    return [found for group in _groups(jobs) for found in _predict(group, device)]


def _take_steps(jobs: list[Steps], device: str) -> list[np.ndarray]:
    packed, states, settings = _Launch(len(jobs)), _Pool(np.float32), _Pool(np.float64)
    sums, places = _Pool(np.int64), []
    for job in jobs:
        network, targets, integers, floats = (
            job.network,
            job.targets,
            packed.integers,
            packed.floats,
        )
        places.append(states.add(network.state))
        schedule = np.column_stack([job.rates, job.average_shares])
        regions = _scratch_regions(job)[0]
        training = (
            0,
            integers.add(targets.offsets),
            integers.add(targets.states),
            floats.add(targets.frequencies),
            floats.add(job.weights),
            settings.add(np.append(job.optimiser, schedule)),
            sums.reserve(network.state.shape[1] + regions["keys_values"] + regions["latents"]),
            len(job.weights) if job.batches.ndim == 2 else 0,
            len(job.rates),
            network.steps_done,
        )
        packed.add(job, places[-1], job.batches, len(job.rates), training)
    state, zeros = states.sent_to(device), torch.zeros(sums.size, dtype=torch.int64, device=device)
    losses = packed.run("attention_steps", device, state, settings.sent_to(device), zeros)
    trained = state.cpu().numpy()
    for job, place in zip(jobs, places, strict=True):
        own = job.network.state
        own[:] = trained[place : place + own.size].reshape(own.shape)
    return losses


def _predict(jobs: list[Prediction], device: str) -> list[np.ndarray]:
    packed = _Launch(len(jobs))
    networks = dict.fromkeys(job.network for job in jobs)  # the parts of a table share one
    places = {network: packed.floats.add(network.average) for network in networks}
    starts = [offsets_of(job.widths) for job in jobs]
    for job, own in zip(jobs, starts, strict=True):
        every_row = np.arange(len(job.widths))
        packed.add(job, places[job.network], every_row, own[-1], [packed.integers.add(own)])
    results = packed.run("attention_probabilities", device)
    # In float64 a distribution sums to one, as elimination's account of lost mass needs.
    return [
        found / np.repeat(np.add.reduceat(found, own[:-1]), np.diff(own))
        for found, own in zip(results, starts, strict=True)
    ]


@dataclass
class _Pool:
    """Arrays end to end, each starting on a multiple of four elements."""

    dtype: type
    size: int = 0
    arrays: dict[int, np.ndarray] = field(default_factory=dict)

    def reserve(self, count: int) -> int:
        start, self.size = self.size, self.size + int(count + -count % 4)
        if self.size >= 2**31:
            raise BackendError("The network is too large for the CUDA kernel. Use device='cpu'.")
        return start

    def add(self, array: np.ndarray) -> int:
        self.arrays[self.size] = array
        return self.reserve(array.size)

    def sent_to(self, device: str) -> Tensor:
        joined: np.ndarray = np.zeros(self.size, self.dtype)
        for start, array in self.arrays.items():
            joined[start : start + array.size] = array.ravel()
        return torch.from_numpy(joined).to(device)


class _Launch:
    """What both kernels take. Every job's inputs go to the device together."""

    def __init__(self, jobs: int) -> None:
        self.integers, self.floats = _Pool(np.int32), _Pool(np.float32)
        self.scratch, self.results = _Pool(np.float32), _Pool(np.float32)
        self.table = np.zeros((jobs, _JOB_FIELDS), np.int32)
        self.integers.add(self.table)
        self.places: list[slice] = []

    def add(
        self,
        job: Steps | Prediction,
        parameters: int,
        batches: np.ndarray,
        results: int,
        last_fields: Sequence[int],
    ) -> None:
        network, rows, states = job.network, job.rows, job.network.architecture.states
        shared, of_block = _scratch_regions(job)
        regions = [self.scratch.reserve(size) for size in (*shared.values(), *of_block.values())]
        block_stride = self.scratch.size - regions[len(shared)]
        self.scratch.reserve(block_stride * (network.architecture.blocks - 1))
        lists = network.state_offsets, rows.variables, rows.offsets, rows.tokens, batches
        first_result = self.results.reserve(results)
        fields = [
            *network.sizes(job.noise.shape[-2]),
            *(len(states), sum(states), max(states), _most_reads(job), _tile_tokens(job)),
            *(0, *network.ends[:-1], network.state.shape[1]),
            *(*regions, block_stride),
            *(parameters, self.floats.add(job.noise), *map(self.integers.add, lists)),
            *(batches.shape[-1], first_result, *last_fields),
        ]
        self.table[len(self.places), : len(fields)] = fields
        self.places.append(slice(first_result, first_result + results))

    def run(self, kernel: str, device: str, *others: Any) -> list[np.ndarray]:
        results, scratch = (
            torch.empty(pool.size, dtype=torch.float32, device=device)
            for pool in (self.results, self.scratch)
        )
        inputs = self.integers.sent_to(device), self.floats.sent_to(device)
        launch(kernel, len(self.table), THREADS, _SHARED_BYTES, results, *inputs, scratch, *others)
        found = results.cpu().numpy()
        return [found[place].astype(float) for place in self.places]


def _groups(jobs: Sequence[AnyJob]) -> Iterator[list[AnyJob]]:
    group: list[AnyJob] = []
    elements = 0
    for job in jobs:
        shared, of_block = _scratch_regions(job)
        own = sum(shared.values()) + job.network.architecture.blocks * sum(of_block.values())
        own += job.network.state.size + job.noise.size + job.rows.tokens.size
        if group and elements + own > _MOST_ELEMENTS:
            yield group
            group, elements = [], 0
        group.append(job)
        elements += own
    if group:
        yield group


def _most_reads(job: Steps | Prediction) -> int:
    return 1 + int(np.diff(job.rows.offsets).max(initial=0))


def _tile_tokens(job: Steps | Prediction) -> int:
    return max(TILE_TOKENS, int(job.noise.shape[-2]))


def _scratch_regions(job: Steps | Prediction) -> tuple[dict[str, int], dict[str, int]]:
    """Their sizes, in the order of `Job`: those that a job has once, and those of each block."""
    m, tokens, latents = job.network.architecture, _tile_tokens(job), job.noise.shape[-2]
    latents *= len(m.states)
    narrow, wide, reads = tokens * m.width, tokens * m.hidden, tokens * m.heads * _most_reads(job)
    norm, cells = 2 * narrow + tokens, tokens * max(m.states)
    shared = {
        "latents": latents * m.width,
        "d_latents": latents * m.width,
        "noise_hidden": latents * m.noise_width,
        "keys_values": m.blocks * sum(m.states) * 2 * m.width,
        "transposes": m.blocks * ((4 * m.width + 2 * m.hidden + 3) * m.width + m.hidden),
        "stream": narrow,
        "d_stream": narrow,
        "narrow": narrow,
        "d_qkv": 3 * narrow,
        "d_hidden": wide,
        "d_scores": reads,
        "probabilities": cells,
        "ratios": cells,
        "last_norm": norm,
    }
    of_block = {
        "first_norm": norm,
        "qkv": 3 * narrow,
        "shares": reads,
        "mixed": narrow,
        "second_norm": norm,
        "activations": wide,
    }
    return shared, of_block
