"""What the attention model's kernels are given."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..reference.attention_parameters import Architecture, parameter_shapes


@dataclass(frozen=True)
class ParentRows:
    """Row r is `variables[r]`, reading the value tokens from `offsets[r]` to `offsets[r + 1]`."""

    variables: np.ndarray
    offsets: np.ndarray
    tokens: np.ndarray

    def take(self, chosen: np.ndarray) -> ParentRows:
        offsets, places = _lists_at(self.offsets, chosen)
        return ParentRows(self.variables[chosen], offsets, self.tokens[places])

    def between(self, start: int, stop: int) -> ParentRows:
        offsets = self.offsets[start : stop + 1]
        tokens = self.tokens[offsets[0] : offsets[-1]]
        return ParentRows(self.variables[start:stop], offsets - offsets[0], tokens)


@dataclass(frozen=True)
class Targets:
    """Row r's observed states and their float32 frequencies lie from `offsets[r]` on."""

    offsets: np.ndarray
    states: np.ndarray
    frequencies: np.ndarray

    def take(self, chosen: np.ndarray) -> Targets:
        offsets, places = _lists_at(self.offsets, chosen)
        return Targets(offsets, self.states[places], self.frequencies[places])


class FlatNetwork:
    """A network in training. Steps change it in place.

    The rows of `state` are the parameters, AdamW's two moments, and a running average of the
    parameters. The average is the network that is read.
    """

    def __init__(self, architecture: Architecture, weights: Mapping[str, np.ndarray]) -> None:
        self.architecture, self.shapes = architecture, parameter_shapes(architecture)
        self.ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()]).tolist()
        size = self.ends[-1]
        self.state = np.zeros((4, size + -size % 16), np.float32)  # whole vectors, for the kernel
        np.concatenate([weights[name] for name in self.shapes], axis=None, out=self.state[0, :size])
        self.state[3] = self.state[0]
        self.steps_done = 0

    @property
    def average(self) -> np.ndarray:
        return self.state[3]

    @cached_property
    def state_offsets(self) -> np.ndarray:
        """Variable v owns the value tokens and the rows of the head from offset v on."""
        return offsets_of(np.array(self.architecture.states))

    def weights(self) -> dict[str, np.ndarray]:
        pieces = zip(self.shapes.items(), np.split(self.average.copy(), self.ends), strict=False)
        return {name: piece.reshape(shape) for (name, shape), piece in pieces}

    def sizes(self, draws: int) -> tuple[int, ...]:
        """In the order in which the kernels read them."""
        m = self.architecture
        return m.width, m.blocks, m.heads, m.hidden, m.noise_size, m.noise_width, draws


@dataclass(frozen=True, eq=False)
class Steps:
    """One step of AdamW for each rate. Its result is the loss before each."""

    network: FlatNetwork
    rows: ParentRows
    targets: Targets
    batches: np.ndarray  # [steps, slots] of rows, or [slots] for every step
    weights: np.ndarray  # [slots] of float32, each multiplying a row's cross-entropy
    noise: np.ndarray  # [steps, variables, draws, noise size] of float32
    optimiser: tuple[float, float, float, float]  # the two betas, epsilon and the weight decay
    rates: np.ndarray
    average_shares: np.ndarray  # how much of the running average each step replaces


@dataclass(frozen=True, eq=False)
class Prediction:
    """Its result is each row's distribution, end to end, averaged over the draws of noise."""

    network: FlatNetwork
    rows: ParentRows
    noise: np.ndarray  # [variables, draws, noise size] of float32

    @cached_property
    def widths(self) -> np.ndarray:
        """Each row's number of states."""
        return np.diff(self.network.state_offsets)[self.rows.variables]


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)], dtype=np.int64)


def _lists_at(offsets: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen lists' new offsets, and the old places of their items."""
    lengths = offsets[chosen + 1] - offsets[chosen]
    new = offsets_of(lengths)
    return new, np.repeat(offsets[chosen] - new[:-1], lengths) + np.arange(new[-1])
