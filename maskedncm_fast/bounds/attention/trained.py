"""A trained attention network, as arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ...inference.mechanisms import Family
from ...kernels.attention_inputs import FlatNetwork
from ...reference.attention_parameters import Architecture

if TYPE_CHECKING:
    from ...models.attention.network import AttentionNCM


@dataclass(frozen=True, eq=False, repr=False)
class TrainedNetwork:
    """It holds all that its probabilities depend on, so that a saved one keeps its answers."""

    sizes: Mapping[str, Any]  # the arguments of `AttentionNCM`
    weights: Mapping[str, np.ndarray]
    variables: tuple[str, ...]  # in the order of their tokens
    table_noise: np.ndarray  # [variables, draws, size], which every probability averages over
    misfits: Mapping[Family, float]  # the error in each family's probabilities, beyond chance
    losses: Sequence[float]
    # Where counts were sparse: how many observations of each row the network's guess is worth.
    prior_counts: Mapping[Family, float] = field(default_factory=dict)

    @cached_property
    def module(self) -> AttentionNCM:
        """A copy of the network as a torch module."""
        import torch  # only now, as it takes seconds

        from ...models.attention.network import AttentionNCM

        module = AttentionNCM(**self.sizes)
        module.load_state_dict({name: torch.from_numpy(w) for name, w in self.weights.items()})
        return module

    def flat(self) -> FlatNetwork:
        return FlatNetwork(Architecture(**self.sizes), self.weights)

    def __repr__(self) -> str:
        return f"<TrainedNetwork of {len(self.variables)} variables>"
