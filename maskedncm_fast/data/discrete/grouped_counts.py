"""Counts kept apart for groups of rows, so that a resample is a matrix product and reads no row.

Rows, or clusters, are dealt at random into up to 1,023 groups. The groups are as independent as
their members were, so drawing groups with replacement estimates the same sampling error as drawing
the members would.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..._core.backend import ChosenBackend
from ...kernels.count_cells import count_cells
from ...reference.random import random_bits
from .contingency import group_rows
from .counts import Counts, JointCounts, unravel
from .scales import share_between_knots, upper_shares
from .table import Table

MOST_GROUPS = 1023  # and one more for what does not vary between resamples
_MOST_DENSE_CELLS = 2**18  # of one bag over all groups
_MOST_PIECES = 2**21
_DEALING, _DRAWING = 71, 72  # random streams


@dataclass(frozen=True, eq=False)
class DealtRows:
    """Rows, each with its group. A row that was seen many times is cut into several."""

    codes: Mapping[str, np.ndarray]
    states: Mapping[str, pd.Index]
    measurements: Mapping[str, np.ndarray]  # the continuous columns, in their own units
    weights: np.ndarray | None
    squares: np.ndarray | None  # the summed squared weights of the observations behind each row
    group: np.ndarray
    groups: int  # the group of this number is in every resample once
    clusters: int | None  # how many there are, where they were dealt in place of rows
    seed: int


@dataclass(frozen=True, eq=False)
class GroupedBag:
    names: tuple[str, ...]
    codes: np.ndarray  # [names, distinct rows]
    counts: Any  # [distinct rows, groups + 1], dense or in SciPy's CSR form


@dataclass(frozen=True, eq=False)
class GroupedCounts:
    states: Mapping[str, pd.Index]
    bags: tuple[GroupedBag, ...]
    groups: int
    seed: int

    def resample(self, numbers: range, trace: float = 0.0) -> list[np.ndarray]:
        """Each bag's counts [distinct rows, resamples]. A resample depends on its number alone.

        Each also holds the whole table, `trace` times.
        """
        weights = times_drawn(self.groups, self.seed, numbers) + trace
        return [np.asarray(bag.counts @ weights) for bag in self.bags]

    def as_counts(self, resampled: Sequence[np.ndarray], column: int) -> Counts:
        """One of the resamples that `resample` gave."""
        bags = []
        for bag, counts in zip(self.bags, resampled, strict=True):
            seen = np.flatnonzero(counts[:, column])
            bags.append(JointCounts(bag.names, bag.codes.take(seen, axis=1), counts[seen, column]))
        return Counts(self.states, tuple(bags))


def times_drawn(groups: int, seed: int, numbers: range) -> np.ndarray:
    """How often each resample holds each group, as [groups + 1, resamples]."""
    # One draw fewer than there are groups makes the variance unbiased, as Rao and Wu show.
    draws, width = max(groups - 1, 1), groups + 1
    counters = np.array(numbers)[:, None] * MOST_GROUPS + np.arange(draws)
    drawn = random_bits(seed, _DRAWING, counters) % np.uint32(groups)
    cells = drawn + np.arange(len(numbers))[:, None] * width
    times = np.bincount(cells.ravel(), minlength=len(numbers) * width).reshape(-1, width)
    times[:, -1] = 1
    return np.ascontiguousarray(times.T, float)


def deal_rows(
    table: Table, columns: Mapping[str, np.ndarray], states: Mapping[str, pd.Index], seed: int
) -> DealtRows:
    """`columns` holds the codes of each variable in the table's rows."""
    rows, weights, group, groups = _deal(table, np.random.default_rng([seed, _DEALING]))

    def pieces(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: own if rows is None else own[rows] for name, own in columns.items()}

    clusters = None if table.clusters is None else int(table.clusters.max()) + 1
    if clusters:
        repeats = 1 if table.repeats is None else table.repeats
        squares = None if weights is None else weights**2 / repeats
    else:
        squares = None if weights is None else weights**2 * (group < groups)
    codes, measurements = pieces(columns), pieces(table.measurements)
    return DealtRows(codes, states, measurements, weights, squares, group, groups, clusters, seed)


def count_by_group(
    dealt: DealtRows, bags: Sequence[tuple[str, ...]], backend: ChosenBackend
) -> GroupedCounts:
    states, weights, group, groups = dealt.states, dealt.weights, dealt.group, dealt.groups
    names = sorted({name for bag in bags for name in bag})
    places = {name: place for place, name in enumerate(names)}
    # The group is two more columns, so that the codes can stay one byte wide.
    by_name = {name: dealt.codes[name] for name in names}
    if shares := upper_shares(dealt.measurements, by_name, states):
        by_name, weights = share_between_knots(by_name, weights, shares)
        group = np.tile(group, 2 ** len(shares))
    codes = np.stack([*by_name.values(), (group >> 8).astype(np.uint8), group.astype(np.uint8)])
    sizes = [*(len(states[name]) for name in names), groups // 256 + 1, min(groups + 1, 256)]
    width = sizes[-2] * sizes[-1]

    def count(bag: tuple[str, ...]) -> GroupedBag:
        columns = [places[name] for name in bag]
        own_sizes = [sizes[column] for column in columns]
        if math.prod(own_sizes) * width <= _MOST_DENSE_CELLS:
            with_group = [*columns, len(names), len(names) + 1]
            cells = count_cells(codes, sizes, [with_group], weights, backend)[0].reshape(-1, width)
            seen = np.flatnonzero(cells.any(axis=1))
            distinct = unravel(seen, own_sizes).astype(codes.dtype)
            return GroupedBag(bag, distinct, cells[seen, : groups + 1])

        from scipy.sparse import csr_array  # only now, as it is slow to import

        numbers, examples = group_rows([codes[c] for c in columns], own_sizes, len(group))
        entries = np.ones(len(group)) if weights is None else weights
        matrix = csr_array((entries, (numbers, group)), shape=(len(examples), groups + 1))
        return GroupedBag(bag, np.stack([codes[c][examples] for c in columns]), matrix)

    return GroupedCounts({n: states[n] for n in names}, tuple(map(count, bags)), groups, dealt.seed)


def _deal(
    table: Table, rng: np.random.Generator
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray, int]:
    """Cut rows into pieces. Returns each one's row, weight and group, and the number of groups."""

    def groups_of(units: int) -> tuple[np.ndarray, int]:
        if units > 16 * MOST_GROUPS:
            return rng.integers(0, MOST_GROUPS, units, np.uint16), MOST_GROUPS
        return (rng.permutation(units) % MOST_GROUPS).astype(np.uint16), min(units, MOST_GROUPS)

    repeats = table.repeats
    if table.clusters is not None:
        group, groups = groups_of(int(table.clusters.max()) + 1)
        return None, table.weights, group[table.clusters], groups
    if repeats is None or table.weights is None:
        return None, table.weights, *groups_of(table.rows)
    # A row seen m times is m units. Where that is too many, k pieces of size sqrt(m / k) vary just
    # as much, and the rest of the row goes in the group that is always drawn once.
    most = _MOST_PIECES if repeats.sum() <= _MOST_PIECES else max(_MOST_PIECES // table.rows, 1)
    pieces = np.minimum(repeats, most)
    size, each = np.sqrt(repeats / pieces), table.weights / repeats
    rows, cut = np.repeat(np.arange(table.rows), pieces.astype(int)), np.flatnonzero(size > 1)
    group, groups = groups_of(len(rows))
    rest = (repeats - pieces * size) * each
    return (
        np.concatenate([rows, cut]),
        np.concatenate([(size * each)[rows], rest[cut]]),
        np.concatenate([group, np.full(len(cut), groups, np.uint16)]),
        groups,
    )
