"""Tests whether two variables' residuals are dependent, as a hidden common cause makes them."""

import math

import numpy as np

from .dependence import rank_statistic, rests_on_many_rows
from .mixed_fit import MixedFit, linked_pairs
from .problem import Problem


class ResidualTests:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._latest: dict[int, tuple[bytes, np.ndarray]] = {}
        self._tests: float | None = None

    def survey(self, fit: MixedFit) -> dict[tuple[int, int], float]:
        """Every pair's excess. The more are dependent, the less later tests ask of each.

        That holds the share of false discoveries, and with none the chance of any.
        """
        self._tests = None
        pairs = linked_pairs(self._problem.constraints.linkable)
        excess = {pair: self.excess(fit, *pair) for pair in pairs}
        found = max(sum(value > 1 for value in excess.values()), 1)
        self._tests = max((math.comb(len(self._problem), 2) - found + 1) / found, 0.6)
        return excess

    def excess(self, fit: MixedFit, a: int, b: int, *, tests: float | None = None) -> float:
        """Above 1 where the residuals are dependent. `tests` overrides the survey's allowance."""
        problem = self._problem
        first, second = self._scores(fit, a), self._scores(fit, b)
        has_labels = problem.discrete[a] or problem.discrete[b]
        if has_labels and (fit.levels[a, b] or fit.levels[b, a]):
            # An arc into a discrete variable, drawn in reverse, leaves noise of varying shape.
            first, second = (_orthonormal(fit.sampled_residuals(v)) for v in (a, b))
        freedom = len(first) * len(second)
        for cause, effect in ((a, b), (b, a)):
            if fit.levels[effect, cause] == 2 and not (has_labels or fit.levels[cause].any()):
                freedom -= len(first) - 1  # the curve has fitted most of the effect's first score
        chance = float(problem.by_chance(freedom, tests or self._tests))
        floor = freedom + problem.config.least_dependence * problem.sampled_rows
        excess = rank_statistic(first, second) / max(chance, floor)
        if excess > 1 and has_labels:
            # Rare labels can fall in a few extreme rows by chance.
            needed = float(problem.by_chance(1))
            if not rests_on_many_rows(second @ first.T @ first, second, needed, ranks=False):
                return 0.0
        return excess

    def sizes(self, fit: MixedFit) -> np.ndarray:
        """For each linked pair, the residuals' correlation or, if larger, their scores' best."""
        sizes = fit.correlations()
        for a, b in linked_pairs(fit.links):
            first, second = self._scores(fit, a), self._scores(fit, b)
            of_scores = np.linalg.norm(first @ second.T, 2) / self._problem.sampled_rows
            sizes[a, b] = sizes[b, a] = min(max(sizes[a, b], of_scores), 1)
        return sizes

    def _scores(self, fit: MixedFit, variable: int) -> np.ndarray:
        key = fit.residuals[self._problem.blocks.outputs_of(variable)].tobytes()
        if self._latest.get(variable, (None,))[0] != key:
            residuals = fit.sampled_residuals(variable)
            if self._problem.discrete[variable]:
                # Such a residual's spread always depends on its causes, so only its mean is tested.
                scores = _orthonormal(residuals)
            else:
                scores = self._problem.rank_scores(residuals[0], variable)
            self._latest[variable] = key, scores
        return self._latest[variable][1]


def _orthonormal(residuals: np.ndarray) -> np.ndarray:
    centred = residuals - residuals.mean(axis=1, keepdims=True)
    sizes, directions = np.linalg.eigh(centred @ centred.T / centred.shape[1])
    return np.asarray((directions / np.sqrt(np.maximum(sizes, 1e-12))).T @ centred)
