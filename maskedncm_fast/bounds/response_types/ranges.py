"""A query's outer and inner range in one member, from the least values of sums of its networks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._core.errors import QueryError
from ...inference.coded_query import combine_ranges
from ...inference.query import Query
from .inner_search import InnerSearch
from .multilinear import Lowest, Points
from .polynomial import Polynomial
from .relaxations import Relaxations

Range = tuple[float, float]
_NOTHING = 1e-12
_MOST_IMPROVEMENTS = 4
_HALVINGS = 26  # of a ratio's angle, which leave under 1e-7


class Fraction(NamedTuple):
    """top @ networks, over bottom @ networks if there is a `bottom`."""

    top: np.ndarray
    bottom: np.ndarray | None = None


class Ends(NamedTuple):
    outer: Range
    models: Sequence[Points | None]  # found at the lower and the upper end


class Ranges:
    def __init__(self, relaxations: Relaxations, query: Query, payoffs: Sequence[Range]) -> None:
        """`payoffs` holds the least and the most that each term can be."""
        self.relaxations, self._query, self._payoffs = relaxations, query, payoffs
        self._terms, self._polynomials = relaxations.parts.terms, relaxations.polynomials
        self._search = InnerSearch(relaxations) if relaxations.budget.is_thorough else None
        self._units = np.eye(len(self._polynomials))
        self._tolerance = relaxations.budget.config.tolerance * query_scale(query, payoffs)
        self.whole = self._as_one_fraction()

    def find(self) -> tuple[Range, Range | None]:
        """The outer range, and the inner one if models were found."""
        if self.whole is not None:
            outer, models = self.ends(self.whole)
        else:
            # Each term is bounded alone, which is valid, and seldom sharp.
            ends = [self.ends(self._term(*term)) for term in self._terms]
            low, high = self._combined([own.outer for own in ends]).tolist()
            outer, models = (low, high), [points for own in ends for points in own.models]
        if meets(*outer, self._tolerance):
            return outer, outer
        values = [self.values(own, self._polynomials)[0] for own in models if own is not None]
        # Whatever the gaps hold, one model goes down to `low` and one up to `high`.
        low = min((float(own[1]) for own in values), default=math.inf)
        high = max((float(own[0]) for own in values), default=-math.inf)
        if low > high:
            return outer, None
        return outer, (min(max(low, outer[0]), outer[1]), max(min(high, outer[1]), outer[0]))

    def _known(self, number: int | None) -> float | None:
        if number is None:
            return 1.0
        polynomial = self._polynomials[number]
        return None if polynomial.free or polynomial.has_gaps else polynomial.contract([]).item(0)

    def _term(self, top: int, bottom: int | None) -> Fraction:
        if (known := self._known(bottom)) is None:
            return Fraction(self._units[top], self._units[bottom])
        if known < _NOTHING:
            raise self._impossible()
        return Fraction(self._units[top] / known)

    def _impossible(self) -> QueryError:
        return QueryError(
            f"The conditions or the denominator of {self._query} are zero in every model. Use "
            "states that occur together."
        )

    def _as_one_fraction(self) -> Fraction | None:
        first, *rest = (self._term(*term) for term in self._terms)
        if not rest:
            return first
        if not np.array_equal(first.bottom, rest[0].bottom):  # type: ignore[arg-type]
            return None
        if self._query.is_ratio:
            return Fraction(first.top, rest[0].top)
        return Fraction(first.top - rest[0].top, first.bottom)

    def _combined(self, ranges: Sequence) -> np.ndarray:
        pairs = zip(ranges, self._payoffs, strict=True)
        clipped = [np.clip(own, *payoff) + 0.0 for own, payoff in pairs]
        return combine_ranges(clipped, self._query.is_ratio, min(self._payoffs)[0] >= 0)

    def networks(self, points: Points, polynomials: Sequence[Polynomial]) -> np.ndarray:
        """[network, resample, (low, high)] in one model."""
        tables = self.relaxations.exact.tables
        return np.array([own.value_range(tables(n, points)) for n, own in enumerate(polynomials)])

    def values(self, points: Points, polynomials: Sequence[Polynomial]) -> np.ndarray:
        """The query's [resample, (low, high)] in one model."""
        networks = self.networks(points, polynomials)
        return self._combined(
            [
                networks[top]
                if bottom is None
                else combine_ranges([networks[top], networks[bottom]], True, False)
                for top, bottom in self._terms
            ]
        )

    def slopes(self, points: Points) -> np.ndarray:
        """The query's derivative by each network, in one model."""
        assert self.whole is not None
        top, bottom = self.whole
        if bottom is None:
            return top
        values = self.networks(points, self._polynomials)[:, 0].mean(axis=1)
        return (top - bottom * (top @ values) / (bottom @ values)) / (bottom @ values)

    def ends(self, fraction: Fraction) -> Ends:
        (top, bottom), lowest = fraction, self.relaxations.lowest
        if bottom is None:
            low, high = lowest(top), lowest(-top)
            outer, models = (low.bound, -high.bound), [low.points, high.points]
            if not meets(*outer, self._tolerance):
                models = [self._model(top, low, 1.0), self._model(-top, high, 1.0)]
        else:
            outer, models = self._fraction_ends(top, bottom)
        least, most = self._combined(self._payoffs) if fraction is self.whole else (-np.inf, np.inf)
        low_end, high_end = sorted(float(np.clip(end, least, most)) + 0.0 for end in outer)
        return Ends((low_end, high_end), models)

    def _model(self, coefficients: np.ndarray, outer: Lowest, scale: float) -> Points | None:
        if self._search is None:
            return outer.points
        return self._search.lowest(coefficients, outer, self._tolerance * scale / 2)

    def _fraction_ends(self, top: np.ndarray, bottom: np.ndarray) -> tuple[Range, list]:
        least, most = self.relaxations.lowest(bottom), self.relaxations.lowest(-bottom)
        if max(-least.bound, -most.bound) < _NOTHING:
            raise self._impossible()
        if least.bound < -1e-7 * abs(most.bound):
            if most.bound < 0:
                return (-math.inf, math.inf), []
            top, bottom, most = -top, -bottom, least
        low, high = (self._least_ratio(own, bottom, most) for own in (top, -top))
        models = [low.points, high.points]
        is_attained = self.relaxations.is_exact and all(own is not None for own in models)
        if self._search and not is_attained:
            models = [
                self._ratio_model(top, bottom, low, most),
                self._ratio_model(-top, bottom, high, most),
            ]
        return (low.bound, -high.bound), models

    def _ratio_at(self, top: np.ndarray, bottom: np.ndarray, points: Points | None) -> float:
        if points is None:
            return math.inf
        values = self.networks(points, self._polynomials)[:, 0].mean(axis=1)
        if bottom @ values > _NOTHING:
            return float(top @ values / (bottom @ values))
        return -math.inf if top @ values < -1e-9 else math.inf

    def _least_ratio(self, top: np.ndarray, bottom: np.ndarray, most: Lowest) -> Lowest:
        """A ratio is at least t if top - t * bottom is never negative. `most` is of -bottom."""
        relaxations, slack = self.relaxations, 1e-8 * abs(most.bound)

        def holds(ratio: float) -> bool:
            return relaxations.lowest(top - ratio * bottom).bound >= -slack

        # Dinkelbach's method: the ratio at each optimum is the next t to try.
        best, ratio = most.points, self._ratio_at(top, bottom, most.points)
        low, high = -math.pi / 2, math.pi / 2
        while math.isfinite(ratio):
            outer = relaxations.lowest(top - ratio * bottom)
            if outer.bound >= -slack:
                if relaxations.is_exact or not holds(ratio + self._tolerance / 10):
                    return Lowest(ratio, best)
                low = math.atan(ratio)
                break
            high, following = math.atan(ratio), self._ratio_at(top, bottom, outer.points)
            if following > ratio - 1e-10:
                break
            best, ratio = outer.points, following
        if ratio == -math.inf and relaxations.is_exact:
            return Lowest(ratio, best)
        for halving in range(_HALVINGS):
            if halving > 4 and relaxations.budget.deadline.has_passed:
                break
            angle = (low + high) / 2
            low, high = (angle, high) if holds(math.tan(angle)) else (low, angle)
        return Lowest(math.tan(low) if low > 1e-6 - math.pi / 2 else -math.inf, best)

    def _ratio_model(
        self, top: np.ndarray, bottom: np.ndarray, outer: Lowest, most: Lowest
    ) -> Points | None:
        """Dinkelbach's method again, on models, starting from the outer bound."""
        best, least, ratio = None, math.inf, max(outer.bound, -1e3)
        for _ in range(_MOST_IMPROVEMENTS):
            coefficients = top - ratio * bottom
            points = self._model(
                coefficients, self.relaxations.lowest(coefficients), abs(most.bound) / 4
            )
            if (ratio := self._ratio_at(top, bottom, points)) == math.inf and best is None:
                points = self._model(-bottom, most, 1 / self._tolerance)  # any model will do
                ratio = self._ratio_at(top, bottom, points)
            if ratio >= least - self._tolerance:
                return points if ratio < least else best
            best, least = points, ratio
            if ratio <= outer.bound + self._tolerance:
                break
        return best


def query_scale(query: Query, payoffs: Sequence[Range]) -> float:
    return 1.0 if query.is_ratio else max(high - low for low, high in payoffs)


def meets(a: float, b: float, tolerance: float) -> bool:
    return a == b or abs(a - b) <= tolerance
