"""A district's table Q: how its variables are distributed when all their other parents are set.

The joint distribution is the product of the districts' tables. A cell that the data leave open,
because a parent value was never seen, holds NaN.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from .diagram import Diagram

_NOTHING = 1e-13  # a probability that is too small to divide by


@dataclass(frozen=True, eq=False)
class DistrictTable:
    """Both arrays have an axis for resamples, and then one for each name in `part.scope`."""

    part: Diagram
    values: np.ndarray
    counts: np.ndarray

    @staticmethod
    def counted(part: Diagram, counts: np.ndarray) -> DistrictTable:
        """It is not the distribution given the parents, as some of those follow its variables."""
        if len(part.names) == 1:
            return DistrictTable(part, _conditional(counts, -1, 0), counts)
        factors = []
        for name, given in part.conditioning_sets():
            others = _axes(part, set(part.scope).difference(given, [name]))
            factors.append(_conditional(counts.sum(others, keepdims=True), _axes(part, [name]), 0))
        return DistrictTable(part, _product(factors, counts.shape), counts)

    def reduced(self, names: Collection[str]) -> DistrictTable:
        """The table of the hedge around `names`. That is their own table, if it is identified."""
        table = self
        for ancestors, district in self.part.reductions(names):
            table = table._summed_to(ancestors)._factor(district)
        return table

    def floor(self, part: Diagram) -> np.ndarray:
        """What the table of `part`, which lies within this one, is at least.

        Whoever is seen with some parents and states would have those states if the parents were
        set. Any value of the other parents gives such a bound, and so does any average of them.
        """
        unread = _axes(self.part, set(self.part.names).difference(part.scope))
        seen = np.nan_to_num(self.values).sum(unread, keepdims=True)
        others = _axes(self.part, set(self.part.outside).difference(part.scope))
        # In a sparse table, the greatest of many bounds would be the noisiest.
        if self.counts.all():
            best = self._on_scope(seen.max(others, keepdims=True), part)
            if best.sum(_axes(part, part.names)).max() <= 1 + 1e-9:
                return best
        weights = self.counts.sum(_axes(self.part, self.part.names), keepdims=True)
        return self._on_scope(np.nan_to_num(_average(seen, weights, others)), part)

    def _summed_to(self, part: Diagram) -> DistrictTable:
        """For a part that holds its own ancestors within this one."""
        if part.names == self.part.names:
            return self
        dropped = _axes(self.part, set(self.part.names).difference(part.names))
        return self._pooled(self.values.sum(dropped, keepdims=True), part)

    def _factor(self, district: Diagram) -> DistrictTable:
        if district.names == self.part.names:
            return self
        factors = []
        for name in district.names:
            earlier = self._summed_to(self.part.within(self.part.names[: self._place(name) + 1]))
            own = _conditional(earlier.values, -1, _NOTHING)
            factors.append(spread(own, earlier.part.scope, self.part.scope))
        return self._pooled(_product(factors, None), district)

    def _place(self, name: str) -> int:
        return self.part.names.index(name)

    def _pooled(self, values: np.ndarray, part: Diagram) -> DistrictTable:
        """Averages out the variables that the part's table depends on only through noise."""
        extra = _axes(self.part, set(self.part.scope).difference(part.scope))
        if varying := tuple(axis for axis in extra if values.shape[axis] > 1):
            summed = {*_axes(self.part, part.names), *extra}.difference(varying)
            weights = self.counts.sum(tuple(summed), keepdims=True) + 1e-9 * self.counts.max()
            values = _average(values, weights, varying)
        counts = self._on_scope(self.counts.sum(extra, keepdims=True), part)
        values = np.broadcast_to(self._on_scope(values, part), counts.shape)
        return DistrictTable(part, values, counts)

    def _on_scope(self, values: np.ndarray, part: Diagram) -> np.ndarray:
        """The axes of `part` alone, of an array whose other axes have length one."""
        kept = [1 + self.part.scope.index(name) for name in part.scope]
        moved = np.moveaxis(values, kept, range(1, len(kept) + 1))
        return moved.reshape(moved.shape[: len(kept) + 1])


def spread(values: np.ndarray, own: Sequence, scope: Sequence) -> np.ndarray:
    """An array over resamples and the axes `own`, made to broadcast against one over `scope`."""
    padded = values.reshape(values.shape + (1,) * (len(scope) - len(own)))
    return np.moveaxis(padded, range(1, len(own) + 1), [1 + scope.index(axis) for axis in own])


def _axes(part: Diagram, names: Collection[str]) -> tuple[int, ...]:
    return tuple(axis for axis, name in enumerate(part.scope, 1) if name in names)


def _conditional(values: np.ndarray, axis: int | tuple[int, ...], least: float) -> np.ndarray:
    totals = values.sum(axis, keepdims=True)
    return values / np.where(totals > least, totals, np.nan)


def _product(factors: list[np.ndarray], shape: tuple[int, ...] | None) -> np.ndarray:
    """An open factor is still a probability, so zero times it is zero."""
    product = np.ones(shape or ())
    for factor in factors:
        product = np.where((product == 0) | (factor == 0), 0.0, product * factor)
    return product


def _average(values: np.ndarray, weights: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    weights = np.where(np.isnan(values), 0.0, weights)
    totals = weights.sum(axes, keepdims=True)
    summed = (np.nan_to_num(values) * weights).sum(axes, keepdims=True)
    return summed / np.where(totals > 0, totals, np.nan)
