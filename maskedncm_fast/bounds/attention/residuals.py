"""How far a network's probabilities lie from the data's frequencies, and what follows from that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .family_rows import Observed

WELL_OBSERVED = 30  # parent values seen this often are not rare
POOR_FIT = 0.02  # the error in a probability, beyond chance, that earns a warning
# The network never counts for more observations than this, so that plentiful counts prevail.
MOST_PRIOR_COUNT = 64.0


@dataclass(frozen=True, eq=False)
class Residuals:
    """Sums over each row's states, where p is the network's distribution and f the data's."""

    observed: Observed
    pp: np.ndarray
    pf: np.ndarray
    ff: np.ndarray

    @staticmethod
    def of(observed: Observed, probabilities: np.ndarray, widths: np.ndarray) -> Residuals:
        frequencies = observed.targets.frequencies.astype(float)
        return Residuals(
            observed,
            np.add.reduceat(probabilities**2, np.cumsum(widths) - widths),
            observed.row_sums(frequencies * observed.at_targets(probabilities, widths)),
            observed.row_sums(frequencies**2),
        )

    @property
    def squares(self) -> np.ndarray:
        """Halved, so that for two states it is the squared error of either probability."""
        return (self.pp - 2 * self.pf + self.ff) / 2

    def where_well_observed(self) -> np.ndarray:
        """Each family's root mean square error in the rows that are not rare."""
        n = self.observed.totals
        weights = np.minimum(n, 1000) * (n >= WELL_OBSERVED)
        return np.sqrt(np.maximum(self._means(self.squares, weights), 0))

    def beyond_chance(self, prior_counts: np.ndarray | None = None) -> np.ndarray:
        """The part of each family's error that sampling noise cannot explain, by a wide margin.

        With `prior_counts`, it is the error of the counts once they are shrunk towards the network.
        """
        n, families = self.observed.totals, self.observed.families
        squares = self.squares
        if prior_counts is not None:
            squares = squares * (prior_counts[families] / (prior_counts[families] + n)) ** 2
        chance, weights = (1 - self.pp) / (2 * n), np.minimum(n, 1000)
        share = weights / self._sums(weights)[families]
        spread = np.sqrt(self._means(2 * chance**2 * share, weights))
        return np.sqrt(np.maximum(self._means(squares - chance, weights) - 4 * spread, 0))

    def gain_since(self, start: Residuals, is_held_out: np.ndarray) -> tuple[float, float]:
        """How far the held-out rows' mean squared error has fallen.

        Also the share of the other rows' gain that they have missed, beyond its standard error.
        """
        gains, variance, means = start.squares - self.squares, 0.0, []
        for side in (is_held_out, ~is_held_out):
            weights = self.observed.totals[side] / self.observed.totals[side].sum()
            means.append(float(weights @ gains[side]))
            variance += weights**2 @ (gains[side] - means[-1]) ** 2
        held_out, trained = means
        missed = trained - held_out - variance**0.5
        return held_out, min(missed / trained, 1.0) if min(missed, trained) > 0 else 0.0

    def prior_counts(self, counted: np.ndarray | bool = True) -> np.ndarray:
        """For each family, how many observations of a row the network's guess is worth.

        That is the variance of one observation over the guess's squared error. Both are estimated
        without bias from how often two different observations of one row agree.
        """
        n = self.observed.totals
        weights = np.clip(n - 1, 0, WELL_OBSERVED) * counted
        agreement = np.clip((n * self.ff - 1) / np.maximum(n - 1, 1e-9), 0, 1)
        variance = self._sums(weights * (1 - agreement))
        error = self._sums(weights * (agreement - 2 * self.pf + self.pp))
        # With no row seen twice there is no evidence against the network.
        return (variance + 1) / np.maximum(error, (variance + 1) / MOST_PRIOR_COUNT)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.observed.families, values, self.observed.family_count)

    def _means(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._sums(values * weights) / np.maximum(self._sums(weights), 1e-300)
