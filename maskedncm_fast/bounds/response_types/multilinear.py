"""The least value of a sum of polynomials, where each block of free tables has its own program.

The blocks' constraints are separate and the sum is linear in each, so some optimum lies at a
vertex of every block.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...inference.elimination import Factor
from .config import Deadline, TooLargeError
from .diagram import Diagram
from .polynomial import Polynomial
from .program import Program
from .vertices import projected_vertices, row_space
from .worlds import Wiring

Points = Sequence[np.ndarray]  # for each block, its tables end to end
_MOST_WEIGHTS = 2**21  # over all the combinations of vertices
_MOST_SEEN_CELLS = 2**18
_MOST_SWEEPS = 30


@dataclass(frozen=True, eq=False)
class Block:
    """Free tables that come from one distribution over the types of `part`."""

    part: Diagram
    wirings: Mapping[int, Wiring]  # by the number of the polynomial that each is in
    spans: Mapping[int, slice]  # where each lies in a point
    program: Program | None  # None when it would be too large

    @property
    def is_exact(self) -> bool:
        """Whether each point of its program is a model, as it has merged no hidden causes."""
        return self.program is not None and len(self.part.latents) <= 1

    @property
    def size(self) -> int:
        return max(span.stop for span in self.spans.values())


class Lowest(NamedTuple):
    bound: float
    points: Points | None  # which attain it


class Multilinear:
    def __init__(
        self, polynomials: Sequence[Polynomial], blocks: Sequence[Block], deadline: Deadline
    ) -> None:
        self.polynomials, self.blocks, self._deadline = polynomials, blocks, deadline
        self.programs = [block.program for block in blocks if block.program]

    def tables(self, number: int, points: Points, without: int | None = None) -> list[Factor]:
        """One polynomial's free tables. A block with several points gets an axis for them."""
        tables: list[Factor] = []
        for place, (block, point) in enumerate(zip(self.blocks, points, strict=True)):
            if number in block.wirings and place != without:
                axes = (*[place] * (point.ndim - 1), *block.wirings[number].axes)
                tables.append((axes, point[..., block.spans[number]]))
        return tables

    def even_points(self) -> list[np.ndarray]:
        return [
            np.concatenate([self.polynomials[n].even(own) for n, own in block.wirings.items()])
            for block in self.blocks
        ]

    def linear_form(
        self, coefficients: np.ndarray, points: Points, place: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sum as constants and weights on one block, for each combination of others' points."""
        block = self.blocks[place]
        lists: dict[Any, int] = {i: len(own) for i, own in enumerate(points) if own.ndim > 1}
        count = math.prod(lists.values())
        constants, weights = np.zeros(count), np.zeros((count, block.size))
        for number in np.flatnonzero(coefficients).tolist():
            polynomial, wiring = self.polynomials[number], block.wirings.get(number)
            tables = self.tables(number, points, place)
            parts = polynomial.contract(tables, wiring.axes if wiring else (), lists)
            constant, own = polynomial.lower_form(parts, coefficients[number])
            constants += constant
            if wiring:
                weights[:, block.spans[number]] = own.reshape(count, -1)
            else:
                constants += own.ravel()
        return constants, weights

    def lowest(self, coefficients: np.ndarray) -> Lowest:
        """The bound is minus infinity where a block lacks a program, or has too many vertices."""
        if not self.blocks:
            pairs = zip(self.polynomials, coefficients, strict=True)
            return Lowest(
                sum(np.add(*p.lower_form(p.contract([]), c)).item() for p, c in pairs), []
            )
        if self._vertices is None:
            return Lowest(-math.inf, None)
        largest, vertices = self._vertices
        constants, weights = self.linear_form(coefficients, vertices, largest)
        program, shape = self.programs[largest], [len(own) for own in vertices if own.ndim > 1]
        best, duals = Lowest(math.inf, None), None
        for combination, (constant, own) in enumerate(zip(constants, weights, strict=True)):
            if duals is not None:
                # The best duals so far bound this program too, and may rule it out.
                bound = constant + program.dual_bound(program.costs(own), duals)
                if (bound := bound + duals @ program.targets) >= best.bound:
                    continue
                if self._deadline.has_passed:
                    best = Lowest(bound, None)
                    continue
            optimum = program.minimise(own, self._deadline)
            if constant + optimum.bound < best.bound:
                chosen = iter(np.unravel_index(combination, shape) if shape else ())
                points: list = [v[next(chosen)] if v.ndim > 1 else optimum.point for v in vertices]
                best = Lowest(
                    float(constant + optimum.bound), points if optimum.is_attained else None
                )
                duals = optimum.duals
        return best

    @cached_property
    def _vertices(self) -> tuple[int, list[np.ndarray]] | None:
        """The block that is left to its program, and the vertices of the others."""
        if len(self.programs) < len(self.blocks):
            return None
        vertices = [np.empty(0)] * len(self.blocks)
        if len(self.blocks) == 1:
            return 0, vertices
        try:
            wide = [i for i, block in enumerate(self.blocks) if block.size**2 > _MOST_SEEN_CELLS]
            seen = {i: self._directions(own) for i, own in enumerate(self.blocks) if [i] != wide}
            largest = (
                wide[0]
                if wide
                else max(seen, key=lambda i: (len(seen[i]), self.programs[i].space.pieces))
            )
            deadline, combinations = self._deadline.share(0.3), 1
            for place, program in enumerate(self.programs):
                if place != largest:
                    vertices[place] = projected_vertices(program, seen[place], deadline)
                    combinations *= len(vertices[place])
                    if combinations * max(self.blocks[largest].size, 512) > _MOST_WEIGHTS:
                        return None
        except TooLargeError:
            return None
        return largest, vertices

    def _directions(self, block: Block) -> np.ndarray:
        """A basis for the weights that the block can get, whatever the other blocks' tables are."""
        bases = []
        for number, wiring in block.wirings.items():
            polynomial = self.polynomials[number]
            if max(polynomial.cells(polynomial.axes), block.size**2) > _MOST_SEEN_CELLS:
                raise TooLargeError
            others = [other.wirings.get(number) for other in self.blocks if other is not block]
            theirs = {axis for other in others if other for axis in other.axes}
            shared = [axis for axis in wiring.axes if axis in theirs]
            private = [axis for axis in wiring.axes if axis not in theirs]
            parts = polynomial.contract([], [*sorted(theirs.difference(shared)), *shared, *private])
            shape = polynomial.cells(shared), polynomial.cells(private)
            weights = parts[: 1 + polynomial.has_gaps].reshape(-1, *shape)
            cells = np.arange(block.size)[block.spans[number]].reshape(
                wiring.shape(polynomial.sizes)
            )
            cells = cells.transpose([wiring.axes.index(axis) for axis in shared + private])
            for own_cells, own in zip(cells.reshape(shape), weights.swapaxes(0, 1), strict=True):
                basis = row_space(own)
                bases.append(np.zeros((len(basis), block.size)))
                bases[-1][:, own_cells] = basis
        return row_space(np.vstack(bases))

    def descend(
        self, coefficients: np.ndarray, start: Points, places: Sequence[int]
    ) -> tuple[float, Points] | None:
        """A local optimum, from solving for one of `places` at a time. Each must have a program."""
        points, value = list(start), math.inf
        for sweep in range(_MOST_SWEEPS if len(places) > 1 else 1):
            before = value
            for place in places:
                program = self.blocks[place].program
                assert program
                (constant,), (weights,) = self.linear_form(coefficients, points, place)
                if (point := program.minimise(weights, self._deadline).point) is None:
                    return None
                points[place], value = point, constant + weights @ point
            if sweep and (before - value < 1e-9 or self._deadline.has_passed):
                break
        return value, points
