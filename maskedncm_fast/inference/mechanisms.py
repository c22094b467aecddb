"""Where a variable's distribution given its parents comes from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._core.backend import ChosenBackend
from .._core.cache import ArrayCache
from ..data.discrete.contingency import group_rows
from ..data.discrete.counts import Counts, unravel

Family = tuple[str, tuple[str, ...]]  # a variable and its sorted parents
Dag = Mapping[str, tuple[str, ...]]  # each variable's sorted parents


class Mechanisms(ABC):
    """The conditional distributions of any family that a member of a class can have."""

    # The largest conditional table worth listing in full. Past it, queries are sampled.
    most_cells = 2**22
    row_cost = 1  # against a count table's. A sampled value takes this many times fewer draws.
    networks: tuple[Any, ...] = ()

    def __init__(self, sizes: Mapping[str, int], backend: ChosenBackend) -> None:
        self.sizes, self.backend = sizes, backend
        self.cache = ArrayCache()

    @abstractmethod
    def probabilities(self, family: Family, parent_codes: np.ndarray) -> np.ndarray:
        """[rows, states], for `parent_codes` of shape [parents, rows]."""

    def prepare(self, families: Iterable[Family]) -> None:  # noqa: B027
        """Says which tables are about to be asked for, in case making them together is faster."""

    def covering(self, families: list[Family]) -> "Mechanisms":
        """These mechanisms, with any of `families` that they lack fitted as well."""
        return self

    def unseen(self, family: Family) -> np.ndarray | None:
        """Which rows of `table` are guesses, if that is known and any are."""
        return None

    def look_up(
        self, family: Family, parent_codes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """`probabilities`, and which of its rows are guesses."""
        return self.probabilities(family, parent_codes), None

    def cells(self, family: Family) -> int:
        sizes = self.sizes
        cells = sizes[family[0]]
        for parent in family[1]:  # a quarter of the time of `math.prod`, and called very often
            cells *= sizes[parent]
        return cells

    def table(self, family: Family) -> np.ndarray:
        """[parent values, states], with the last parent varying fastest."""
        table = self.cache.get(family)
        return self.cache.put(family, self._make_table(family)) if table is None else table

    def every_parent_value(self, family: Family) -> np.ndarray:
        sizes = [self.sizes[parent] for parent in family[1]]
        return unravel(np.arange(math.prod(sizes)), sizes)

    def _make_table(self, family: Family) -> np.ndarray:
        return self.probabilities(family, self.every_parent_value(family))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "cache": ArrayCache()}


class CountMechanisms(Mechanisms):
    """Maximum-likelihood tables, with a uniform row for parent values that were never seen."""

    def __init__(self, counts: Counts, backend: ChosenBackend) -> None:
        super().__init__(counts.sizes, backend)
        self.counts = counts

    def probabilities(self, family: Family, parent_codes: np.ndarray) -> np.ndarray:
        return self.look_up(family, parent_codes)[0]

    def look_up(self, family: Family, parent_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return normalised(counts_at(self.counts, family, parent_codes))

    def unseen(self, family: Family) -> np.ndarray | None:
        if (unseen := self.cache.get(("unseen", family))) is None:
            unseen = self._count(family)[1]
        return unseen if unseen.size else None

    def _make_table(self, family: Family) -> np.ndarray:
        return self._count(family)[0]

    def _count(self, family: Family) -> tuple[np.ndarray, np.ndarray]:
        child, parents = family
        counts = self.counts.dense([*parents, child], self.backend)
        table, unseen = normalised(counts.reshape(-1, self.sizes[child]))
        return table, self.cache.put(
            ("unseen", family), unseen[: None if np.count_nonzero(unseen) else 0]
        )


class TableMechanisms(Mechanisms):
    """Tables that are given, one for each family."""

    def __init__(self, tables: Mapping[Family, np.ndarray], backend: ChosenBackend) -> None:
        super().__init__({child: table.shape[1] for (child, _), table in tables.items()}, backend)
        self.tables = dict(tables)

    def probabilities(self, family: Family, parent_codes: np.ndarray) -> np.ndarray:
        row = np.zeros(parent_codes.shape[1], np.int64)
        for parent, codes in zip(family[1], parent_codes, strict=True):
            row = row * self.sizes[parent] + codes
        return self.table(family)[row]

    def table(self, family: Family) -> np.ndarray:
        return self.tables[family]


def counts_at(counts: Counts, family: Family, parent_codes: np.ndarray) -> np.ndarray:
    """[rows, states], for `parent_codes` of shape [parents, rows]."""
    child, parents = family
    bag, asked = counts.bag_of([*parents, child]), parent_codes.shape[1]
    lines = [
        np.concatenate([own, bag.codes[bag.names.index(parent)]])
        for parent, own in zip(parents, parent_codes, strict=True)
    ]
    sizes = [counts.sizes[parent] for parent in parents]
    numbers, examples = group_rows(lines, sizes, asked + len(bag.counts))
    # Rows of the data that nobody asked about are counted in one spare row.
    slots = np.full(len(examples), asked)
    slots[numbers[:asked]] = np.arange(asked)
    cells = slots[numbers[asked:]] * counts.sizes[child] + bag.codes[bag.names.index(child)]
    found = np.bincount(cells, bag.counts, (asked + 1) * counts.sizes[child])
    return found.reshape(asked + 1, -1)[slots[numbers[:asked]]]


def normalised(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that sum to one, and which of them were empty and are now uniform."""
    totals = counts @ np.ones(counts.shape[1])
    unseen = totals == 0
    if not np.count_nonzero(unseen):
        return counts / totals[:, None], unseen
    return (counts + unseen[:, None]) / (totals + unseen * counts.shape[1])[:, None], unseen
