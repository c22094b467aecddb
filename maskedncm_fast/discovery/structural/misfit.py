"""What a fitted family leaves unexplained: dependence between its noise and other variables."""

from collections.abc import Collection, Sequence

import numpy as np

from .dependence import DEGREE
from .families import Families

# A pair with no edge must be this far past the threshold to be given one.
_CLEARLY = 1.5


class Misfit:
    """Chi-squared statistics between polynomials of ranks, for every pair at once."""

    def __init__(self, families: Families) -> None:
        self._families, problem = families, families.problem
        self._is_continuous = [outcome.is_continuous for outcome in families.outcomes]
        shape = len(problem), DEGREE, problem.sampled_rows
        self._values, self._noises = np.zeros((2, *shape), np.float32)
        self._fitted: list[list[int] | None] = [None] * len(problem)
        for v in range(len(problem)):
            own = problem.features[problem.blocks.slice_of(v)][:DEGREE]
            own = own if problem.discrete[v] else problem.rank_scores(own[0], v)
            self._values[v, : len(own)] = own

    def excess(self, parents: Sequence[Collection[int]], shapes: bool = False) -> np.ndarray:
        """Above 1 at [cause, effect] where the effect's noise depends on the cause, or its noise.

        With `shapes`, a shift of the noise does not count. Small errors in the mean give shifts,
        which a noise with a sharp edge shows far more clearly than chance allows for.
        """
        for v, own in enumerate(map(sorted, parents)):
            if self._fitted[v] != own:
                scores = self._noise_scores(v, self._families.fit(v, own).noise)
                self._noises[v, : len(scores)], self._fitted[v] = scores, own
        problem, noises = self._families.problem, self._noises[:, int(shapes) :]
        count, _, rows = noises.shape
        chance, excess = problem.by_chance(np.arange(DEGREE**2 + 1).clip(1)), []
        # What is left here can become an arc, so the floor on arcs holds too.
        least = max(problem.config.least_dependence, problem.config.least_gain)
        for causes in (self._values, noises):
            moments = causes.reshape(-1, rows) @ noises.reshape(-1, rows).T
            statistics = (moments**2).reshape(count, -1, count, noises.shape[1]).sum(axis=(1, 3))
            freedom = np.outer(*(scores.any(axis=2).sum(axis=1) for scores in (causes, noises)))
            floor = freedom + least * rows
            excess.append(statistics / rows / np.maximum(chance[freedom], floor))
        return np.asarray(np.maximum(*excess) * ~np.eye(count, dtype=bool))

    def unexplained(self, arcs: np.ndarray, links: np.ndarray, precedes: np.ndarray) -> np.ndarray:
        """[earlier, later]: the pairs that the graph leaves dependent."""
        excess = self.excess([np.flatnonzero(own).tolist() for own in arcs.T], shapes=True)
        is_alone = ~links.any(axis=0)  # the others' residuals were tested as they were linked
        poor_arcs = arcs & (excess > 1) & is_alone
        # One poor fit spreads to all that the variable depends on, so those pairs say nothing new.
        is_sound = is_alone & ~poor_arcs.any(axis=0)
        return np.asarray(
            poor_arcs | (precedes & (excess > _CLEARLY) & np.outer(is_sound, is_sound))
        )

    def _noise_scores(self, variable: int, noise: np.ndarray) -> np.ndarray:
        """Only the first responds to a shift."""
        if self._is_continuous[variable]:
            return self._families.problem.rank_scores.with_shift_first(noise, variable)
        # The spread of such a residual always depends on its causes, so only its mean is tested.
        return np.asarray((noise - noise.mean())[None] / (noise.std() or 1))
