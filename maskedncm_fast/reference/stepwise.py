"""Stepwise least squares among groups of terms, each of which enters as a leading part of itself.

cost = log(residual variance) / 2 + penalty * (terms used) + (prices of the groups used)
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .noise_losses import RIDGE

_TIE = 1e-9


@dataclass(frozen=True, eq=False)
class Group:
    terms: np.ndarray  # [terms, rows]
    price: float
    owners: tuple[int, ...]  # the candidates that it stands on
    size: int = 0  # how many of its terms are used
    is_plain: bool = False  # one parent's own terms in the mean


def select_terms(
    groups: Sequence[Group], target: np.ndarray, penalty: float, weights: np.ndarray | None = None
) -> tuple[list[Group], list[np.ndarray]]:
    """From the groups' sizes, the best change to one until none helps, and each group's fit."""
    series = np.vstack([*(group.terms for group in groups), target])
    moments = np.atleast_2d(np.cov(series, aweights=weights, bias=True))
    moments += RIDGE * np.eye(len(series))
    starts = np.cumsum([0, *(len(group.terms) for group in groups)])

    def used(sizes: list[int]) -> list[int]:
        return [start + k for start, size in zip(starts, sizes, strict=False) for k in range(size)]

    def cost(sizes: list[int]) -> float:
        index = [*used(sizes), -1]
        deviation = np.linalg.cholesky(moments[np.ix_(index, index)])[-1, -1]
        prices = sum(group.price for group, size in zip(groups, sizes, strict=True) if size)
        return float(np.log(deviation) + penalty * sum(sizes) + prices)

    sizes = [group.size for group in groups]
    for _ in range(8 * len(groups)):
        best, least = sizes, cost(sizes)
        for g, group in enumerate(groups):
            for size in (*range(sizes[g] - 1, -1, -1), *range(sizes[g] + 1, len(group.terms) + 1)):
                trial = [*sizes[:g], size, *sizes[g + 1 :]]
                if (own := cost(trial)) < least - _TIE:
                    best, least = trial, own
        if best is sizes:
            break
        sizes = best
    index, slopes = used(sizes), np.zeros(len(series))
    slopes[index] = np.linalg.solve(moments[np.ix_(index, index)], moments[index, -1])
    chosen = [replace(group, size=size) for group, size in zip(groups, sizes, strict=True)]
    return chosen, [
        own @ g.terms for own, g in zip(np.split(slopes, starts[1:]), groups, strict=False)
    ]
