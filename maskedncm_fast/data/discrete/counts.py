"""All that a class of DAGs needs to know about a table: counts over a few groups of columns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..._core.backend import ChosenBackend
from ..._core.errors import DataError
from ...kernels.count_cells import count_cells
from .contingency import group_rows
from .encoding import code_type
from .scales import share_between_knots
from .table import Table

_MOST_DENSE_CELLS = 2**20
# The tables of one native pass are held at once, once for each thread.
_MOST_CELLS_PER_PASS = 2**22
_MOST_CELLS_AHEAD = 256
_MOST_GRID_CELLS, _MOST_GRID_AXES = 1024, 10  # a bag this small is also kept as a dense array


@dataclass(frozen=True, eq=False)
class JointCounts:
    """The distinct rows of some columns, in sorted order, and how often each occurs."""

    names: tuple[str, ...]
    codes: np.ndarray  # [names, distinct rows]
    counts: np.ndarray  # [distinct rows], float64 and positive

    @staticmethod
    def tally(
        names: Sequence[str],
        arrays: Sequence[np.ndarray],
        sizes: Sequence[int],
        weights: np.ndarray | None,
    ) -> JointCounts:
        numbers, examples = group_rows(arrays, sizes, len(arrays[0]))
        counts = np.bincount(numbers, weights).astype(float, copy=False)
        examples = examples[counts > 0]
        codes = np.stack([array[examples] for array in arrays])
        return JointCounts(tuple(names), codes, counts[counts > 0])


@dataclass(frozen=True, eq=False)
class Counts:
    """Joint counts of some groups of columns ("bags"), and so of every subset of a bag."""

    states: Mapping[str, pd.Index]
    bags: tuple[JointCounts, ...]
    unusable: Mapping[str, str] = field(default_factory=dict)  # left-out columns, with the reason
    notes: tuple[str, ...] = ()
    # For each node that owns several columns, a row of them for each of its states.
    vectors: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: len(states) for name, states in self.states.items()}

    @cached_property
    def total(self) -> float:
        """The number of rows."""
        return float(self.bags[0].counts.sum())

    @cached_property
    def _bags_holding(self) -> dict[str, list[JointCounts]]:
        holding: dict[str, list[JointCounts]] = {name: [] for name in self.states}
        for bag in sorted(self.bags, key=lambda bag: len(bag.counts)):
            for name in bag.names:
                holding[name].append(bag)
        return holding

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.unusable:
                raise DataError(self.unusable[name])

    def bag_of(self, names: Sequence[str]) -> JointCounts:
        self.require(names)
        wanted = set(names)
        return next(bag for bag in self._bags_holding[names[-1]] if wanted.issubset(bag.names))

    def within(self, groups: Iterable[Sequence[str]]) -> Counts:
        """The counts of these groups alone, less any columns that the table lacks."""
        wanted = maximal_groups([name for name in own if name in self.states] for own in groups)
        return replace(self, bags=tuple(map(self.sparse, wanted)))

    def dense(self, names: Sequence[str], backend: ChosenBackend) -> np.ndarray:
        """The flat contingency table of `names`, the last varying fastest."""
        bag = self.bag_of(names)
        if (grid := self._grid(bag, names)) is not None:
            return grid.flatten()
        sizes, columns = [self.sizes[n] for n in bag.names], [bag.names.index(n) for n in names]
        return count_cells(bag.codes, sizes, [columns], bag.counts, backend)[0]

    def entropy(self, names: tuple[str, ...]) -> float:
        if names not in self._entropies:
            shares = self.sparse(names).counts / self.total
            self._entropies[names] = -float(shares @ np.log(shares))
        return self._entropies[names]

    @cached_property
    def _entropies(self) -> dict[tuple[str, ...], float]:
        return {(): 0.0}

    def sparse(self, names: Sequence[str]) -> JointCounts:
        bag = self.bag_of(names)
        if bag.names == tuple(names):
            return bag
        if (grid := self._grid(bag, names)) is not None:
            seen = grid.nonzero()
            return JointCounts(tuple(names), np.array(seen, bag.codes.dtype), grid[seen])
        arrays = [bag.codes[bag.names.index(name)] for name in names]
        return JointCounts.tally(names, arrays, [self.sizes[name] for name in names], bag.counts)

    def _grid(self, bag: JointCounts, names: Sequence[str]) -> np.ndarray | None:
        """The counts with an axis for each of `names`, if their bag is small."""
        if bag.names not in self._grids:
            shape = [self.sizes[name] for name in bag.names]
            if len(shape) > _MOST_GRID_AXES or math.prod(shape) > _MOST_GRID_CELLS:
                return None
            cells = np.zeros(shape)
            np.add.at(cells, tuple(bag.codes), bag.counts)
            self._grids[bag.names] = cells
        grid = self._grids[bag.names]
        return np.einsum(grid, range(grid.ndim), [bag.names.index(name) for name in names])

    @cached_property
    def _grids(self) -> dict[tuple[str, ...], np.ndarray]:
        return {}


def count_table(
    table: Table,
    groups: Iterable[Sequence[str]],
    backend: ChosenBackend,
    ahead: Iterable[tuple[str, ...]] = (),
) -> Counts:
    """Count each group of columns, less any that the table lacks.

    The small groups among `ahead` are counted in the same pass, and left with the table.
    """
    position = {name: column for column, name in enumerate(table.names)}
    sizes = [len(table.states[name]) for name in table.names]
    bags: dict[tuple[str, ...], JointCounts] = {}
    passes: dict[tuple[type, int], dict[tuple[str, ...], list[int]]] = {}
    cells_so_far = 0
    wanted = maximal_groups([name for name in group if name in position] for group in groups)
    for names in wanted:
        if shares := {name: own for name, own in table.upper_shares.items() if name in names}:
            split, weights = share_between_knots(
                {n: table.columns[n] for n in names}, table.weights, shares
            )
            doubled = Table(names, table.states, list(split.values()), weights)
            bags[names] = count_table(doubled, [names], backend).bags[0]
            continue
        columns = [position[name] for name in names]
        own_sizes = [sizes[column] for column in columns]
        cells = math.prod(own_sizes)
        if cells > min(_MOST_DENSE_CELLS, max(4096, 4 * table.rows)):
            arrays = [table.codes[column] for column in columns]
            bags[names] = JointCounts.tally(names, arrays, own_sizes, table.weights)
            continue
        # A pass widens all its columns to its widest, so the wide groups have their own.
        key = code_type(max(own_sizes)), cells_so_far // _MOST_CELLS_PER_PASS
        passes.setdefault(key, {})[names] = columns
        cells_so_far += cells
    small = {}
    for names in filter(set(position).issuperset, ahead):
        columns = [position[name] for name in names]
        if math.prod([sizes[column] for column in columns]) <= _MOST_CELLS_AHEAD:
            small[names] = columns
    for (kind, _), batch in passes.items():
        tables = count_cells(
            table.codes, sizes, [*batch.values(), *small.values()], table.weights, backend
        )
        table.counted_ahead.update(zip(small, tables[len(batch) :], strict=True))
        small = {}
        for (names, columns), counts in zip(batch.items(), tables, strict=False):
            seen = np.flatnonzero(counts)
            codes: np.ndarray = unravel(seen, [sizes[column] for column in columns]).astype(kind)
            bags[names] = JointCounts(names, codes, counts[seen])
    return Counts(table.states, tuple(bags[n] for n in wanted), table.unusable, table.notes)


def maximal_groups(groups: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
    """The groups that lie inside no other."""
    kept: list[tuple[str, ...]] = []
    holding: dict[str, list[set[str]]] = {}
    for group in sorted(filter(None, map(tuple, groups)), key=lambda g: (-len(g), g)):
        own = set(group)
        if not any(own <= other for other in holding.get(group[-1], ())):
            kept.append(group)
            for name in group:
                holding.setdefault(name, []).append(own)
    return kept


def strides_of(sizes: Sequence[int]) -> list[int]:
    """Of a flat table whose last axis varies fastest."""
    strides = [1] * len(sizes)
    for axis in range(len(sizes) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * sizes[axis]
    return strides


def unravel(cells: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """The codes [axes, cells] of cells in a flat table. Unlike NumPy's, it takes any axis count."""
    shape = np.array([strides_of(sizes), sizes], np.int64)[:, :, None]
    return cells // shape[0] % shape[1]
