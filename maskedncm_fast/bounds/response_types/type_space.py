"""The joint response types of a district, and the cell of a wiring's table that each one gives.

A variable's type is its whole response table. Two things keep the joint types few:

- A parent that all the variables share splits the problem into *strata*, one for each of its
  values, with a distribution over types in each.
- The *last* variable, which has no child in the district, is not listed with the others, which
  make up the *head*. Its table is cut into *slices* that no wiring reads together, so that the
  cheapest type can be found one slice at a time.

A *piece* is a stratum, a head, a slice and a table for that slice. A type has one for each slice.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...data.discrete.counts import strides_of, unravel
from .config import ResponseTypesConfig, TooLargeError
from .diagram import Diagram
from .worlds import Source, Wiring

_HUGE = 2**62


@dataclass(frozen=True)
class Restrictions:
    """What is assumed about the types."""

    monotone: Mapping[tuple[str, str], int] = field(default_factory=dict)  # 1 rising, -1 falling
    treatment: str | None = None  # whose confounding is limited
    # The least and the most that P(treatment=1 | the others' types) can be: [2, parent values].
    propensities: np.ndarray | None = None


class TypeSpace:
    def __init__(
        self,
        part: Diagram,
        sizes: Mapping[str, int],
        wirings: Sequence[Wiring],
        restrictions: Restrictions,
        config: ResponseTypesConfig,
    ) -> None:
        self.part, self.sizes, self.restrictions = part, sizes, restrictions
        self._cells_left = config.most_cells
        self._splitting = self._unvarying(part.names, part.outside, wirings)
        self.strata = self._count(self._splitting)
        self._read = {name: _less(own, self._splitting) for name, own in part.families}
        self.last: str | None = None
        self._slicing: list[str] = []
        if self.strata * math.prod(map(self._most_types, part.names)) > config.most_listed_types:
            self._choose_last(wirings)
        self.slices = self._count(self._slicing)
        most = self.strata * math.prod(map(self._most_types, part.names))
        contexts = sum(
            self._count(_less([n for n, _ in w.outside], self._splitting)) for w in wirings
        )
        if most * max(contexts, self.slices) > config.most_cells:
            raise TooLargeError
        self._tables = {name: self._list_tables(name) for name in part.names}
        self.type_counts = {n: own.shape[1] for n, own in self._tables.items() if n != self.last}
        self.heads = math.prod(self.type_counts.values())
        self.choices = self._tables[self.last].shape[1] if self.last else 1
        self.pieces = self.strata * self.heads * self.slices * self.choices

    def _unvarying(
        self, readers: Collection[str], parents: Iterable[str], wirings: Sequence[Wiring]
    ) -> list[str]:
        """The parents of all `readers` whose values are never compared, in any world or order."""
        sources = [wiring.sources(self.part, readers) for wiring in wirings]
        return [
            parent
            for parent in parents
            if all(parent in self.part.parents[name] for name in readers)
            and not any((parent, name) in self.restrictions.monotone for name in readers)
            and all(len(own.get(parent, ())) <= 1 for own in sources)
        ]

    def _choose_last(self, wirings: Sequence[Wiring]) -> None:
        parents = {parent for _, own in self.part.families for parent in own}
        sinks = _less(self.part.names, [*parents, self.restrictions.treatment])
        slicings = {name: self._unvarying([name], self._read[name], wirings) for name in sinks}

        def saving(name: str) -> float:
            cells = self._count(self._read[name])
            return (cells - cells / self._count(slicings[name])) * math.log(self.sizes[name])

        if sinks:
            self.last = max(sinks, key=saving)
            self._slicing = slicings[self.last]
            self._read[self.last] = _less(self._read[self.last], self._slicing)

    def _count(self, names: Iterable[str]) -> int:
        return math.prod(self.sizes[name] for name in names)

    def _most_types(self, name: str) -> int:
        return min(self.sizes[name] ** min(self._count(self._read[name]), 64), _HUGE)

    def _list_tables(self, name: str) -> np.ndarray:
        """[values of the parents that it reads, types]."""
        parents = self._read[name]
        tables = unravel(
            np.arange(self._most_types(name)), [self.sizes[name]] * self._count(parents)
        )
        for axis, parent in enumerate(parents):
            if direction := self.restrictions.monotone.get((parent, name)):
                grid = tables.reshape(*(self.sizes[own] for own in parents), -1)
                is_monotone = np.diff(grid, axis=axis) * direction >= 0
                tables = tables[:, is_monotone.reshape(-1, tables.shape[1]).all(axis=0)]
        return tables

    def read(self, wiring: Wiring, tagged: Sequence[str] = ()) -> tuple[np.ndarray, ...]:
        """(piece, cell, probability): what each piece adds to the cells of the wiring's flat table.

        With `tagged` variables of the head, the table has a first axis for their joint type.
        """
        treatment = self.restrictions.treatment
        # A treatment with limited confounding takes either state by chance, so both are followed.
        open_copies = [copy for copy in wiring.outside if copy[0] not in self._splitting]
        open_copies += [copy for copy in wiring.copies if copy[0] == treatment]
        shape = self.strata, self.heads, self._count(n for n, _ in open_copies), self.choices
        self._cells_left -= math.prod(shape)
        if self._cells_left < 0:
            raise TooLargeError
        stratum, head, context, choice = np.indices(shape, sparse=True)
        in_stratum = self._digits(stratum, {name: self.sizes[name] for name in self._splitting})
        types = self._digits(head, self.type_counts)
        states = self._digits(context, {copy: self.sizes[copy[0]] for copy in open_copies})
        states |= {copy: in_stratum[copy[0]] for copy in wiring.outside if copy[0] in in_stratum}
        probability: Any = 1.0
        own_slice: Any = 0

        def state_of(source: Source) -> Any:
            return source if isinstance(source, int) else states[source]

        for copy, inputs in zip(wiring.copies, wiring.inputs, strict=True):
            name, parents = copy[0], self.part.parents[copy[0]]
            given = {p: state_of(source) for p, source in zip(parents, inputs, strict=True)}
            for parent in self._splitting:
                probability = probability * (given[parent] == in_stratum[parent])
            cell = self._number(given, self._read[name])
            response = self._tables[name][cell, choice if name == self.last else types[name]]
            if name == self.last:
                own_slice = self._number(given, self._slicing)
            if name == treatment and self.restrictions.propensities is not None:
                # Its type says which limit its propensity is at, for each value of its parents.
                chance = self.restrictions.propensities[response, self._number(given, parents)]
                probability = probability * np.where(states[copy], chance, 1 - chance)
            else:
                states[copy] = response
        cell = 0
        for name in tagged:
            cell = cell * self.type_counts[name] + types[name]
        for copy in wiring.axes:
            cell = cell * self.sizes[copy[0]] + states[copy]
        piece = ((stratum * self.heads + head) * self.slices + own_slice) * self.choices + choice
        zeros = np.zeros(shape, np.int32)
        arrays = [(own + zeros).ravel() for own in (piece, cell, probability)]
        return tuple(arrays if arrays[2].all() else (own[arrays[2] > 0] for own in arrays))

    def _number(self, states: Mapping[str, Any], names: Sequence[str]) -> Any:
        strides = strides_of([self.sizes[name] for name in names])
        return sum(states[name] * stride for name, stride in zip(names, strides, strict=True))

    @staticmethod
    def _digits(numbers: np.ndarray, sizes: Mapping[Any, int]) -> dict[Any, Any]:
        strides = strides_of(list(sizes.values()))
        return {key: numbers // step % sizes[key] for key, step in zip(sizes, strides, strict=True)}

    def least_costs(self, costs: np.ndarray) -> np.ndarray:
        """[strata, heads]: the cost of each head's cheapest type, from the cost of each piece."""
        if not self.last:
            return costs.reshape(self.strata, self.heads)
        by_slice = costs.reshape(self.strata, self.heads, self.slices, self.choices)
        if self.choices == 2:  # many times faster than a reduction over so short an axis
            return np.minimum(by_slice[..., 0], by_slice[..., 1]).sum(axis=2)
        return by_slice.min(axis=3).sum(axis=2)

    def cheapest(self, costs: np.ndarray, below: np.ndarray, most: int) -> np.ndarray:
        """[types, slices]: the pieces of the cheapest types, if under their stratum's `below`."""
        least = self.least_costs(costs)
        each = min(-(-most // self.strata), self.heads)
        heads = np.argpartition(least, each - 1, axis=1)[:, :each]
        is_cheap = np.take_along_axis(least, heads, axis=1) < below[:, None]
        heads = (heads + np.arange(self.strata)[:, None] * self.heads)[is_cheap]
        slices = heads[:, None] * self.slices + np.arange(self.slices)
        return slices * self.choices + costs.reshape(-1, self.choices)[slices].argmin(axis=2)

    def stratum_of(self, types: np.ndarray) -> np.ndarray:
        return types[:, 0] // (self.pieces // self.strata)


def _less(names: Iterable[str], left_out: Collection[str | None]) -> list[str]:
    return [name for name in names if name not in left_out]
