"""Steps of the feed-forward fit. csrc/cpu/valuation/feedforward_steps.cpp has the contract."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend
from ..reference.feedforward_steps import feedforward_steps as reference
from .on_tensors import on_tensors


class PackedTables(NamedTuple):
    """The count tables of some families, and the shape of the MLPs that are fitted to them."""

    states: np.ndarray
    inputs: np.ndarray
    family_offsets: np.ndarray
    row_offsets: np.ndarray
    reads: np.ndarray
    shares: np.ndarray
    entropies: np.ndarray
    cumulative: np.ndarray
    units: int
    layers: int
    batch: int


def feedforward_steps(
    tables: PackedTables,
    state: np.ndarray,
    rates: Sequence[float],
    done: int,
    seed: int,
    backend: ChosenBackend,
) -> np.ndarray:
    """Advance `state` by one step for each rate, and return the loss before each step."""
    losses = np.empty((len(tables.states), len(rates)))
    arguments = (*tables, seed, np.array(rates, float), done, state, losses)
    if backend == "native":
        _native.call("feedforward_steps", *arguments)
    else:
        on_tensors(reference, arguments)
    return losses.sum(axis=0)
