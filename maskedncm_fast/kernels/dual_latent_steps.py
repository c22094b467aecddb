"""Whole Adam steps of the published VAE.

What defines them is the public network and its loss under torch's Adam, which
`models.dual_latent.training.TorchVaeTrainer` runs. So this kernel has no file in `reference`.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from .. import _native


class AdamSteps(NamedTuple):
    """Adam steps to take, one for each rate, over the `rows` a batch at a time."""

    rows: Tensor
    noise: Tensor
    rates: list[float]
    kl_weight: float
    causal_weight: float


def dual_latent_steps(
    data: Tensor,
    steps: AdamSteps,
    *,
    visible: Tensor,
    latent_size: int,
    batch_size: int,
    dropout: float,
    graph_weights: np.ndarray,
    seed: int,
    steps_done: int,
    parameters: Tensor,
    moments: Tensor,
    sums: np.ndarray,
) -> None:
    """Update the flat `parameters` and `moments`, and put each loss term's total in `sums`."""
    _native.call(
        "dual_latent_steps",
        *(data, visible, steps.rows, steps.noise),
        *(latent_size, min(batch_size, len(steps.rows)), dropout),
        *(steps.kl_weight, steps.causal_weight, graph_weights, np.array(steps.rates, dtype=float)),
        *(seed, steps_done, parameters, moments, sums),
    )
