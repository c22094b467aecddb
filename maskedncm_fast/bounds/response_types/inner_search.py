"""The search for a model that comes as near as it can to an outer bound."""

import math
from contextlib import suppress

import numpy as np

from .config import TooLargeError
from .latent_classes import LatentClasses
from .multilinear import Lowest, Points
from .relaxations import Relaxations

_MOST_FAILURES = 3  # starts that reach no fitting model, before any has, after which none is tried


class InnerSearch:
    """Districts with one hidden cause take their models from programs, and others by descent."""

    def __init__(self, relaxations: Relaxations) -> None:
        self._plan, self._budget = relaxations.exact, relaxations.budget
        self._fits, self._rng = relaxations.fits, self._budget.rng()
        blocks = self._plan.blocks
        self._exact = [place for place, block in enumerate(blocks) if block.is_exact]
        self._loose = [place for place, block in enumerate(blocks) if not block.is_exact]
        self._models: dict[tuple[int, int], LatentClasses] = {}
        self._failures, self._has_succeeded, self._deadline = 0, False, self._budget.deadline

    def lowest(self, coefficients: np.ndarray, outer: Lowest, tolerance: float) -> Points | None:
        """The best model found. The search ends once one is within `tolerance` of the bound."""
        if outer.points is not None and not self._loose:
            return outer.points
        best, least = None, math.inf
        self._deadline = self._budget.deadline.share(0.5)  # as the other end needs some too
        with suppress(TooLargeError):
            for start in range(self._budget.config.starts):
                if least <= outer.bound + tolerance or self._is_hopeless():
                    break
                anchor = outer.points if start % 2 == 0 or len(self._plan.blocks) == 1 else None
                found = self._from(coefficients, anchor or self._anchor(coefficients, start), start)
                if found and found[0] < least:
                    least, best = found
        return best

    def _is_hopeless(self) -> bool:
        is_failing = self._failures >= _MOST_FAILURES and not self._has_succeeded
        return is_failing or self._deadline.has_passed

    def _anchor(self, coefficients: np.ndarray, start: int) -> Points:
        """Tables for the other blocks to be held at while one is solved for."""
        points = self._plan.even_points()
        places = [place for place, block in enumerate(self._plan.blocks) if block.program]
        for place in places if start else ():
            program = self._plan.blocks[place].program
            assert program
            weights = self._rng.normal(size=len(points[place]))
            point = program.minimise(weights, self._budget.deadline).point
            points[place] = points[place] if point is None else point
        found = self._plan.descend(coefficients, points, places[:: -1 if start % 2 == 0 else 1])
        return found[1] if found else points

    def _from(
        self, coefficients: np.ndarray, anchor: Points, start: int
    ) -> tuple[float, Points] | None:
        points, value = list(anchor), math.inf
        for place in self._loose:
            (constant,), (weights,) = self._plan.linear_form(coefficients, points, place)
            point = self._model(place, start).lowest(
                weights, self._rng, min(1 + start, 2), self._deadline
            )
            if point is None:
                self._failures += 1
                return None
            points[place], value = point, constant + weights @ point
        self._has_succeeded = True
        return (
            self._plan.descend(coefficients, points, self._exact)
            if self._exact
            else (value, points)
        )

    def _model(self, place: int, start: int) -> LatentClasses:
        """Each start has more states than the last, while they fit."""
        if (place, start) not in self._models:
            block = self._plan.blocks[place]
            fit = self._fits[block.part]
            if fit is None or not fit.suits_latent_classes:
                raise TooLargeError
            states = self._budget.config.latent_states * (2 + min(start, 3)) // 2
            try:
                self._models[place, start] = fit.latent_classes([*block.wirings.values()], states)
            except TooLargeError:
                if not start:
                    raise
                return self._model(place, start - 1)
        return self._models[place, start]
