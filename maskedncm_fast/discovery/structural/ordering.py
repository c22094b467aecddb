"""Causal orders by least squares, which is fast enough to search among all pairs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ...kernels.least_squares_order import LeastSquares
from .constraints import reachable

_PATIENCE, _MOST_KICKS = 8, 60


def order_by_weight(weights: np.ndarray, required: np.ndarray) -> np.ndarray:
    """Take arcs by falling weight, skipping those that would close a cycle."""
    reach = reachable(required)
    for flat in np.argsort(-weights, axis=None, kind="stable").tolist():
        cause, effect = divmod(flat, len(weights))
        if not (reach[effect, cause] or reach[cause, effect]):
            reach[reach[:, cause]] |= reach[effect]
    return np.argsort(reach.sum(axis=0), kind="stable")


def precedes(order: Iterable[int]) -> np.ndarray:
    place = np.argsort(list(order))
    return place[:, None] < place


@dataclass(frozen=True, eq=False)
class Ordering:
    """An order, with each variable's levels and score given all that precede it."""

    order: np.ndarray
    levels: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, score: LeastSquares, order: Iterable[int]) -> "Ordering":
        chosen = [score.select_parents(v, earlier) for v, earlier in enumerate(precedes(order).T)]
        levels, scores = map(np.array, zip(*chosen, strict=True))
        return cls(np.array(list(order), dtype=np.int64), levels, scores)

    def descend(self, score: LeastSquares, tick: Callable[[], object]) -> "Ordering":
        """Move each variable to its best place until none moves."""
        variable = at_rest = 0
        while at_rest < len(self.order):
            gain = score.place_variable(variable, self.order, self.levels, self.scores)
            at_rest = 1 if gain > 0 else at_rest + 1
            variable = (variable + 1) % len(self.order)
            tick()
        return self


def search_lines(
    score: LeastSquares, random: np.random.Generator, tick: Callable[[], object]
) -> Ordering:
    """Turning a linear arc often changes nothing, and a descent stalls on such plateaus.

    So a few variables of the best order swap places and it descends again, while that helps.
    """
    count, required = len(score.outputs), score.lowest.T > 0

    def descended(order: np.ndarray) -> Ordering:
        if required.any():
            order = order_by_weight(precedes(order).astype(float), required)
        return Ordering.of(score, order).descend(score, tick)

    best, idle = descended(random.permutation(count)), 0
    for _ in range(_MOST_KICKS):
        order = best.order.copy()
        for _ in range(round(np.log(count))):
            pair = random.choice(count, 2, replace=False)
            order[pair] = order[pair[::-1]]
        other = descended(order)
        gain = best.scores.sum() - other.scores.sum()
        best, idle = other if gain > -1e-9 else best, 0 if gain > 1e-9 else idle + 1
        if idle >= min(_PATIENCE, count // 2):
            break
    return best
