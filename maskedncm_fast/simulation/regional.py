"""The regional canonical model (`c2-scale 2`) of the masked-NCM paper's experiments."""

import math
from collections.abc import Mapping

import numpy as np

from .._core.errors import InputError
from ..inference.mechanisms import Dag, Family

_REGIONS = 40
_MOST_CELLS = 2**24


def regional_tables(
    dag: Dag, sizes: Mapping[str, int], rng: np.random.Generator
) -> dict[Family, np.ndarray]:
    """Each variable's exact conditional table under one draw of the model.

    A variable has one uniform noise, 40 random intervals, and a default. Each of these holds a
    random output for every value of the parents, and the last interval around the noise decides.
    """
    families = sorted(dag.items())
    tables = {}
    for (child, parents), lengths in zip(families, _visible_lengths(len(dag), rng), strict=True):
        rows, states = math.prod(sizes[parent] for parent in parents), sizes[child]
        if rows * max(states, 16) > _MOST_CELLS:
            raise InputError(
                f"{child!r} has {states:,} states for each of its parents' {rows:,} values, which "
                "is too large a table to simulate. Use fewer parents or fewer states."
            )
        lengths = lengths[lengths > 0]
        cells = (rng.random((rows, len(lengths))) * states).astype(np.int64)
        cells += np.arange(0, rows * states, states)[:, None]
        shares = np.bincount(cells.ravel(), lengths[None].repeat(rows, 0).ravel(), rows * states)
        tables[child, parents] = shares.reshape(rows, -1)
    return tables


def _visible_lengths(variables: int, rng: np.random.Generator) -> np.ndarray:
    """[variables, 1 + regions]: the share of each variable's noise that each region decides."""
    ends = np.sort(rng.random((variables, 1 + _REGIONS, 2)), axis=2)
    ends[:, 0] = 0, 1
    cuts = np.sort(ends.reshape(variables, -1), axis=1)
    middles = ((cuts[:, 1:] + cuts[:, :-1]) / 2)[:, :, None]
    starts, stops = ends[:, None, ::-1].transpose(3, 0, 1, 2).copy()  # the last region first
    last = _REGIONS - ((starts <= middles) & (middles <= stops)).argmax(axis=2)
    slots = last + np.arange(variables)[:, None] * (1 + _REGIONS)
    return np.bincount(slots.ravel(), np.diff(cuts).ravel(), ends[..., 0].size).reshape(
        variables, -1
    )
