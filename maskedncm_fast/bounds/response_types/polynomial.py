"""A network with its known tables multiplied in: a polynomial in the tables that are left free."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..._core.backend import ChosenBackend
from ...inference.elimination import Factor, marginal
from .config import TooLargeError
from .worlds import Copy, Network, Wiring

# The first axis holds the network's value, and then its whole probability, without its weights.
_PART, RESAMPLE = ("part",), ("resample",)
_MOST_FOLDED_CELLS = 2**12


class Polynomial:
    def __init__(
        self,
        network: Network,
        known: Mapping[Wiring, np.ndarray],
        sizes: Mapping[str, int],
        backend: ChosenBackend,
        resamples: int = 1,
    ) -> None:
        """`known` has tables with a first axis for resamples. Their open cells count as zero."""
        self.network, self.sizes, self._backend = network, sizes, backend
        self.free = [group for group in network.groups if group not in known]
        self.axes = tuple(dict.fromkeys(axis for group in self.free for axis in group.axes))
        self.with_gaps = [group for group, table in known.items() if math.isnan(table.sum())]
        self._first = {_PART: 2, RESAMPLE: resamples}
        self._copy_sizes = {copy: sizes[copy[0]] for g in network.groups for copy in g.copies}
        self._factors: list[Factor] = [((_PART,), np.ones(2))]
        for group, table in known.items():
            has_gaps = self.with_gaps and group in self.with_gaps
            self._factors.append(
                ((RESAMPLE, *group.axes), np.nan_to_num(table) if has_gaps else table)
            )
        for copy, weights in network.weights.items():
            self._factors.append(((_PART, copy), np.concatenate([weights, np.ones(len(weights))])))
        if self.cells(self.axes) * resamples <= _MOST_FOLDED_CELLS:
            self._factors = [((*self._first, *self.axes), self.contract([], self.axes))]
        # The probability that passes through open cells, if the free tables are even.
        self.missing = 0.0
        if self.with_gaps:
            self.missing = 1 - float(
                self.contract([(g.axes, self.even(g)) for g in self.free])[1].min()
            )
        self.has_gaps = self.missing > 1e-13

    def cells(self, axes: Iterable[Copy]) -> int:
        return math.prod(self.sizes[name] for name, _ in axes)

    def even(self, wiring: Wiring) -> np.ndarray:
        return np.full(self.cells(wiring.axes), 1 / self.cells(wiring.copies))

    def contract(
        self,
        tables: Sequence[Factor],
        keep: Sequence[Copy] = (),
        extra: Mapping[Any, int] = {},
    ) -> np.ndarray:
        """[part, resample, *extra, *keep], with `tables` multiplied in and the rest summed out."""
        kept: dict[Any, int] = {
            **self._first,
            **extra,
            **{copy: self._copy_sizes[copy] for copy in keep},
        }
        summed = marginal([*self._factors, *tables], self._copy_sizes, kept, self._backend)
        if summed is None:
            raise TooLargeError
        return summed

    def lower_form(
        self, parts: np.ndarray, coefficient: float, is_shifted: bool = False
    ) -> tuple[float, np.ndarray]:
        """From `contract`'s result, a constant and weights that are at most coefficient * value.

        They give the value itself unless there are gaps. Probability that is unaccounted for is
        then taken to have the worst payoff, which makes every weight positive.
        """
        if not (self.has_gaps or is_shifted):
            return 0.0, coefficient * parts[0]
        worst = self.network.payoff_range[int(coefficient < 0)]
        return coefficient * worst, coefficient * (parts[0] - worst * parts[1])

    def value_range(self, tables: Sequence[Factor]) -> np.ndarray:
        """[resample, (low, high)], given all the free tables. The ends differ only through gaps."""
        parts = self.contract(tables)
        low, high = (np.add(*self.lower_form(parts, sign)) for sign in (1, -1))
        return np.stack([np.minimum(low, -high), np.maximum(low, -high)], axis=-1)
