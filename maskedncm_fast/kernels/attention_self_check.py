"""Compares the attention model's CUDA kernels with the reference, before a device's first job."""

import numpy as np

from ..ops._cuda.self_check import KERNEL_CHECKS
from ..reference.attention_parameters import Architecture, parameter_shapes
from . import attention_cuda, attention_torch
from .attention_inputs import FlatNetwork, ParentRows, Prediction, Steps, Targets, offsets_of

_TOLERANCE = 1e-4  # as a share of a result's largest entry


def first_fault(device: str) -> str | None:
    """What two networks that share a launch get wrong on this device, if anything."""
    ours, theirs = ([_small_job(seed) for seed in range(2)] for _ in range(2))
    losses = attention_cuda.steps(ours, device)
    tables = attention_cuda.predict([_prediction(job) for job in ours], device)
    for got, want, loss, table in zip(ours, theirs, losses, tables, strict=True):
        compared = {
            "the loss": (loss, attention_torch.steps(want, "cpu")),
            "the gradient": (got.network.state[1], want.network.state[1]),
            "a parameter": (got.network.average, want.network.average),
            "a probability": (table, attention_torch.predict(_prediction(want), "cpu")),
        }
        for name, (found, expected) in compared.items():
            error, size = np.abs(found - expected).max(), np.abs(expected).max()
            if not error <= _TOLERANCE * size:
                return f"{name} is off by {error:.3g} where the reference reaches {size:.3g}"
    return None


def _small_job(seed: int) -> Steps:
    rng, rows = np.random.default_rng(seed), 9 + seed
    architecture = Architecture((2, 5, 3), 32 - 16 * seed, 2, 4, 16, 2, 3)
    shapes = parameter_shapes(architecture).items()
    network = FlatNetwork(architecture, {name: rng.normal(0, 0.3, shape) for name, shape in shapes})
    offsets = offsets_of(np.arange(rows) % 4)
    return Steps(
        network,
        ParentRows(np.arange(rows) % 3, offsets, rng.integers(10, size=offsets[-1])),
        Targets(np.arange(rows + 1), rng.integers(2, size=rows), np.ones(rows, np.float32)),
        rng.integers(rows, size=(2, 7)),
        rng.random(7, np.float32) / 4,
        rng.random((2, 3, 2, 2), np.float32),
        (0.5, 0.9, 0.01, 0.1),  # so large an epsilon keeps rounding from turning a step around
        np.full(2, 0.01),
        np.full(2, 0.5),
    )


def _prediction(job: Steps) -> Prediction:
    return Prediction(job.network, job.rows, job.noise[0])


KERNEL_CHECKS["attention_steps"] = first_fault
