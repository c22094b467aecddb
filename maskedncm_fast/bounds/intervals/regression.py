"""Cross-fitted logistic regression on categorical columns, with the interactions that show.

The log-odds are a sum of small tables: one for each column, and one for each chosen group of
columns. A table's entries have a normal prior. Given the other tables they do not depend on each
other, so a Newton step on a table is two weighted counts, however many states there are.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ...data.discrete.contingency import group_rows

Columns = tuple[int, ...]

_PRIOR_VARIANCES = np.array([0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10])
# Shrinking an effect away brings its confounding back, so priors are wider than would predict best.
_SLACK, _LEAST_MAIN_VARIANCE = 3, 0.1
_PRICE = 0.6  # of an interaction, in log evidence for each unit of log(candidates)
_PRICE_OF_ALL_PAIRS = 1.0
_MOST_SWEEPS, _SETTLED, _LONGEST_STEP = 40, 1e-4, 2.0
_MOST_ROUNDS, _MOST_ADDED_IN_A_ROUND = 4, 8
_MOST_TABLE_CELLS = 2**16
_MOST_CANDIDATE_WORK = 2**25  # candidates times distinct rows, for each size of group


@dataclass(frozen=True, eq=False)
class Folds:
    """The rows' weights, and the fold in which each is left out. Fold `count` is never left out."""

    weights: np.ndarray
    squares: np.ndarray
    fold: np.ndarray
    count: int

    def own(self, values: np.ndarray) -> np.ndarray:
        """Each row's value from the fit that left it out, given [folds or 1, rows]."""
        if len(values) == 1:
            return values[0]
        return values[self.fold % self.count, np.arange(len(self.fold))]


class Regression:
    """The mean of `targets` [folds or 1, rows] given the columns, fitted once for each fold."""

    def __init__(
        self, lines: Sequence[np.ndarray], sizes: Sequence[int], targets: np.ndarray, folds: Folds
    ) -> None:
        self._sizes = sizes
        self._cell, examples = group_rows(lines, sizes, len(folds.fold))
        self._lines = [line[examples].astype(np.intp) for line in lines]
        self._cells = len(examples)
        self._least, self._span = float(targets.min()), float(np.ptp(targets))
        shares = (targets - self._least) / (self._span or 1)
        own = folds.own(shares)
        mean = float(np.average(own, weights=folds.weights))
        self._tables: dict[Columns, np.ndarray] = {}
        self._mean = self._least + self._span * mean
        scatter = float(folds.squares @ (own - mean) ** 2)
        if not (scatter and 0 < mean < 1):
            return
        # In these units a weight is worth that many tosses of a coin, whatever the target's spread.
        weights = folds.weights * (mean * (1 - mean) * folds.weights.sum() / scatter)
        priors = self._choose(self._by_cell([weights]), self._by_cell([weights * own]), mean)
        kept = [weights * (folds.fold != fold) for fold in range(folds.count)]
        totals = self._by_cell([w * shares[fold % len(shares)] for fold, w in enumerate(kept)])
        self._tables = self._fit(self._by_cell(kept), totals, mean, priors)

    @property
    def groups(self) -> list[Columns]:
        """The columns of each table."""
        return list(self._tables)

    def predict(self, setting: Mapping[int, int]) -> np.ndarray:
        """[folds or 1, rows], with some columns set to a state in every row."""
        if not self._tables:
            return np.full((1, len(self._cell)), self._mean)
        lines = [
            np.full(self._cells, setting[column]) if column in setting else line
            for column, line in enumerate(self._lines)
        ]
        chances = _logistic(self._log_odds(self._tables, lines))
        return (self._least + self._span * chances)[:, self._cell]

    def _by_cell(self, values: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([np.bincount(self._cell, own, self._cells) for own in values])

    def _size(self, columns: Columns) -> int:
        return math.prod(self._sizes[column] for column in columns)

    def _keys(self, columns: Columns, lines: Sequence[np.ndarray]) -> np.ndarray:
        keys = lines[columns[0]] if columns else np.zeros(self._cells, np.intp)
        for column in columns[1:]:
            keys = keys * self._sizes[column] + lines[column]
        return keys

    def _log_odds(
        self, tables: Mapping[Columns, np.ndarray], lines: Sequence[np.ndarray]
    ) -> np.ndarray:
        return np.sum([table[:, self._keys(own, lines)] for own, table in tables.items()], axis=0)

    def _fit(
        self, weights: np.ndarray, totals: np.ndarray, mean: float, priors: Mapping[Columns, float]
    ) -> dict[Columns, np.ndarray]:
        """One fit for each row of `weights`. The table of no columns is the level."""
        fits = len(weights)
        level = np.full((fits, 1), math.log(mean / (1 - mean)))
        log_odds = np.repeat(level, self._cells, axis=1)
        tables = {own: np.zeros((fits, self._size(own))) for own in priors}
        slots = {
            own: self._keys(own, self._lines) + table.shape[1] * np.arange(fits)[:, None]
            for own, table in tables.items()
        }
        for _ in range(_MOST_SWEEPS):
            change = 0.0
            for own, table in tables.items():
                chances = _logistic(log_odds)
                expected = weights * chances
                slope, curve = (
                    np.bincount(slots[own].ravel(), part.ravel(), table.size).reshape(table.shape)
                    for part in (totals - expected, expected * (1 - chances))
                )
                # The level takes whatever the entries have in common, since it has no prior.
                trust = 1 / (curve + 1 / (_SLACK * priors[own]))
                alone, pull = (slope + curve * table) * trust, curve * trust
                common = alone.sum(axis=1) / np.maximum(pull.sum(axis=1), 1e-300)
                common = np.clip(common, -_LONGEST_STEP, _LONGEST_STEP)[:, None]
                step = alone + (1 - pull) * common - table
                np.clip(step, -_LONGEST_STEP, _LONGEST_STEP, out=step)
                level += common
                table += step - common
                log_odds += step.take(slots[own])
                change += float((curve * step**2).sum() / max(curve.sum(), 1e-300))
            if change < _SETTLED:
                break
        return {(): level, **tables}

    def _choose(self, weights: np.ndarray, totals: np.ndarray, mean: float) -> dict[Columns, float]:
        """Each table's prior variance. A group is added when the residuals give evidence for it."""
        slope, curve = (totals - weights * mean)[0], weights[0] * mean * (1 - mean)
        priors: dict[Columns, float] = {
            (column,): max(_best(self._evidence((column,), slope, curve)), _LEAST_MAIN_VARIANCE)
            for column in range(len(self._sizes))
        }
        for _ in range(_MOST_ROUNDS):
            if not (candidates := self._candidates(priors)):
                break
            tables = self._fit(weights, totals, mean, priors)
            chances = _logistic(self._log_odds(tables, self._lines))[0]
            slope, curve = totals[0] - weights[0] * chances, weights[0] * chances * (1 - chances)
            found = {own: self._evidence(own, slope, curve) for own in candidates}
            gains = {own: found[own].max() - price for own, price in candidates.items()}
            added: list[Columns] = []
            for own in sorted(gains, key=gains.__getitem__, reverse=True):
                if gains[own] <= 0 or len(added) == _MOST_ADDED_IN_A_ROUND:
                    break
                # Groups that share two columns may owe their evidence to the same interaction.
                if all(len(set(own) & set(other)) < 2 for other in added):
                    added.append(own)
            priors |= {own: _best(found[own]) for own in added}
            # Pairs that are each too faint to show may show together.
            pairs = [own for own in candidates if len(own) == 2 and own not in added]
            pooled = sum((found[own] for own in pairs), 0 * _PRIOR_VARIANCES)
            if pooled.max() > _PRICE_OF_ALL_PAIRS:
                return priors | {
                    own: _best(found[own] if gains[own] > 0 else pooled) for own in pairs
                }
            if not added:
                break
        return priors

    def _candidates(self, chosen: Mapping[Columns, float]) -> dict[Columns, float]:
        """The price of each pair, triple and widened group, and of all the columns together."""
        columns, most = range(len(self._sizes)), _MOST_CANDIDATE_WORK // self._cells
        wider = {tuple(sorted({*own, c})) for own in chosen if len(own) > 1 for c in columns}
        kinds = [sorted(wider)[:most], [tuple(columns)]]
        kinds += [
            list(combinations(columns, k)) for k in (3, 2) if math.comb(len(columns), k) <= most
        ]
        return {
            own: _PRICE * math.log(len(kind))
            for kind in kinds
            for own in kind
            if len(own) > 1 and own not in chosen and self._size(own) <= _MOST_TABLE_CELLS
        }

    def _evidence(self, columns: Columns, slope: np.ndarray, curve: np.ndarray) -> np.ndarray:
        """The log Bayes factor for adding this table, under each prior variance."""
        keys, size = self._keys(columns, self._lines), self._size(columns)
        slope, curve = np.bincount(keys, slope), np.bincount(keys, curve)
        fitted = 1 + (sum(self._sizes[c] - 1 for c in columns) if len(columns) > 1 else 0)
        spread = 1 + np.outer(_PRIOR_VARIANCES, curve)
        price = (1 - fitted / size) * np.log(spread).sum(axis=1)
        return np.asarray(_PRIOR_VARIANCES * (slope**2 / spread).sum(axis=1) - price) / 2


def _best(evidence: np.ndarray) -> float:
    return float(_PRIOR_VARIANCES[evidence.argmax()])


def _logistic(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(log_odds, -700)))
