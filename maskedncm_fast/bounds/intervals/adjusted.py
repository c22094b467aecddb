"""A query's interval in one DAG, by adjusting for confounders in the rows.

Each row is scored by its fitted outcome, plus its residual over its fitted chance of treatment.
The mean score is right if either fit is. Several treatments are taken one after another, as in Bang
and Robins's "Doubly robust estimation in missing data and causal inference models".
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...data.discrete.contingency import group_rows
from ...data.discrete.grouped_counts import DealtRows, times_drawn
from ...inference.coded_query import CodedQuery, CodedTerm
from ...inference.mechanisms import Dag
from .limits import Interval, TermEstimate, effective_count, interval_of
from .regression import Folds, Regression
from .stages import Stage, plan_stages

_FOLDS = 5
_MOST_WEIGHT = 25  # over that of a row with the average chance of treatment
# A treatment may be impossible in rows that never get it, if this many would at its overall rate.
_MANY_EXPECTED = 8
_LARGE_SHARE = 0.15  # of the rows, where they are picked out by their fitted chance alone


class Adjuster:
    """Intervals from one table's rows.

    With `models`, outcomes and chances come from cross-fitted regressions. Without, they are the
    means within each stratum. That is far quicker, but says nothing where an arm is empty.
    """

    def __init__(self, rows: DealtRows, resamples: int = 200, models: bool = True) -> None:
        self.rows, self.resamples, self.models = rows, resamples, models
        self._estimates: dict[Hashable, TermEstimate] = {}
        self._populations: dict[Hashable, _Strata] = {}

    def interval(self, query: CodedQuery, dag: Dag, level: float) -> Interval:
        return interval_of(query, [self.estimate(term, dag) for term in query], level)

    def estimate(self, term: CodedTerm, dag: Dag) -> TermEstimate:
        stages, fixed = plan_stages(term, dag)
        if (key := (term.text, stages, fixed)) not in self._estimates:
            masks = {name: term.given[name] for name in fixed}
            selection = tuple((name, mask.tobytes()) for name, mask in masks.items())
            if selection not in self._populations:
                kind = _Models if self.models else _Strata
                self._populations = {selection: kind(self.rows, masks)}
            self._estimates[key] = self._estimate(term, stages, self._populations[selection])
        return self._estimates[key]

    @cached_property
    def _times(self) -> np.ndarray:
        """[groups + 1, 1 + resamples]. The first column is the table itself."""
        times = times_drawn(self.rows.groups, self.rows.seed, range(self.resamples))
        return np.column_stack([np.ones(len(times)), times])

    def _estimate(self, term: CodedTerm, stages: Sequence[Stage], rows: "_Strata") -> TermEstimate:
        least, most = term.payoff_range
        weights, squares, total = rows.folds.weights, rows.folds.squares, rows.folds.weights.sum()
        unknown = TermEstimate((least, most), np.tile((least, most), (self.resamples, 1)), 0, 0)
        if not total or (weighting := rows.weighting(stages)) is None:
            return unknown
        meets = rows.meeting(term.given)
        outcomes = rows.payoffs(term) * rows.meeting(term.also) * meets
        missing = sum(own.before * own.is_impossible for own in weighting) + np.zeros(len(meets))
        scores = rows.scores(outcomes, stages, weighting)
        shares = 1 - missing if meets.all() else rows.scores(meets * 1.0, stages, weighting)
        parts = scores + least * missing, scores + most * missing, shares + missing
        by_group = [np.bincount(rows.group, weights * part, len(self._times)) for part in parts]
        *sums, reach = np.array(by_group) @ self._times
        if reach[0] <= 0:
            return unknown
        anything = np.tile((least, most), (len(reach), 1))
        values = np.divide(np.transpose(sums), reach[:, None], anything, where=reach[:, None] > 0)
        low, high = np.clip(values[0], least, most).tolist()

        # How much of the estimate one treated row carries, on average.
        last = weighting[-1] if weighting else None
        inverse = last.before**2 / last.chance * ~last.is_impossible if last else 1
        leverage = min(float((squares * inverse).sum() / total / reach[0]), 1)
        leverage /= 1 + leverage
        carried = weights * meets * (last.after if last else 1)
        hidden = 0.0
        if last and carried.any():
            mean = np.average(outcomes, weights=carried)
            variance = np.average((outcomes - mean) ** 2, weights=carried)
            hidden = variance * (squares * meets) @ (last.after**2 * last.own_share) / reach[0] ** 2
        clusters = None
        if self.rows.clusters:
            clusters = effective_count(np.bincount(rows.group, carried))
        rise, fall = leverage * (most - high), leverage * (low - least)
        return TermEstimate((low, high), values[1:], rise, fall, float(hidden), clusters)


class _Weighting(NamedTuple):
    """Each row's part in the population that has had the treatments, before and after one more."""

    before: np.ndarray
    after: np.ndarray
    chance: np.ndarray
    is_impossible: np.ndarray
    own_share: np.ndarray | float  # how much of its own fitted outcome a treated row makes up


class _Strata:
    """The rows that meet some conditions, and means within their strata."""

    def __init__(self, rows: DealtRows, masks: Mapping[str, np.ndarray]) -> None:
        self._rows = rows
        kept = [_by_row(rows, name, mask) > 0 for name, mask in masks.items()]
        self._kept = np.flatnonzero(np.all(kept, axis=0)) if kept else slice(None)
        self.group = rows.group[self._kept].astype(np.intp)
        ones, count = np.ones(len(self.group)), min(_FOLDS, rows.groups)
        self.folds = Folds(
            ones if rows.weights is None else rows.weights[self._kept],
            ones if rows.squares is None else rows.squares[self._kept],
            np.where(self.group < rows.groups, self.group % count, count),
            count,
        )

    def codes(self, name: str) -> np.ndarray:
        return self._rows.codes[name][self._kept]

    def payoffs(self, term: CodedTerm) -> np.ndarray:
        return _by_row(self._rows, term.outcome, term.payoff)[self._kept]

    def meeting(self, masks: Mapping[str, np.ndarray]) -> np.ndarray:
        meets = np.ones(len(self.group), bool)
        for name, mask in masks.items():
            meets &= _by_row(self._rows, name, mask)[self._kept] > 0
        return meets

    def following(self, setting: Mapping[str, int]) -> np.ndarray:
        follows = np.ones(len(self.group), bool)
        for name, state in setting.items():
            follows &= self.codes(name) == state
        return follows

    def weighting(self, stages: Sequence[Stage]) -> list[_Weighting] | None:
        """None when no row has had all the treatments."""
        weights, before = self.folds.weights, np.ones(len(self.group))
        found, setting = [], dict[str, int]()
        for stage in stages:
            treated = self.following({**setting, stage.treatment: stage.state})
            if not (before * treated).any():
                return None
            chance, is_impossible, own_share = self.chances(stage, setting, treated)
            after = before * treated / chance
            after *= weights @ (before * ~is_impossible) / (weights @ after)
            found.append(_Weighting(before, after, chance, is_impossible, own_share))
            before, setting = after, {**setting, stage.treatment: stage.state}
        return found

    def scores(
        self, outcomes: np.ndarray, stages: Sequence[Stage], weighting: Sequence[_Weighting]
    ) -> np.ndarray:
        """Their mean is that of the outcomes under treatment, taken as 0 where it is impossible."""
        targets, scores = outcomes[None], np.zeros(len(outcomes))
        setting = {stage.treatment: stage.state for stage in stages}
        for stage, own in zip(reversed(stages), reversed(weighting), strict=True):
            fitted = self.means(targets, stage.history, setting) * ~own.is_impossible
            scores += own.after * (self.folds.own(targets) - self.folds.own(fitted))
            targets = fitted
            del setting[stage.treatment]
        return scores + self.folds.own(targets)

    def chances(
        self, stage: Stage, earlier: Mapping[str, int], treated: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """Each row's chance of treatment, whether it has none, and `own_share`."""
        strata, weights = self.strata(stage.history), self.folds.weights
        arm, eligible, squares = (
            np.bincount(strata, own)[strata]
            for own in (
                weights * treated,
                weights * self.following(earlier),
                self.folds.squares * treated,
            )
        )
        is_empty = arm == 0
        arm, eligible = arm + is_empty, np.where(is_empty, 1, eligible)
        return arm / eligible, is_empty, squares / arm**2

    def means(
        self, targets: np.ndarray, names: Sequence[str], setting: Mapping[str, int]
    ) -> np.ndarray:
        """[folds or 1, rows]: the mean target given `names`, had each row had `setting`."""
        strata, weights = self.strata(names), self.folds.weights * self.following(setting)
        arm = np.bincount(strata, weights)
        return (np.bincount(strata, weights * targets[0]) / (arm + (arm == 0)))[None, strata]

    def strata(self, names: Sequence[str]) -> np.ndarray:
        return group_rows(*self.columns(names), len(self.group))[0]

    def columns(self, names: Sequence[str]) -> tuple[list[np.ndarray], list[int]]:
        return [self.codes(name) for name in names], [len(self._rows.states[n]) for n in names]


class _Models(_Strata):
    """The same from regressions, each of which leaves out the rows that it is used on."""

    def __init__(self, rows: DealtRows, masks: Mapping[str, np.ndarray]) -> None:
        super().__init__(rows, masks)
        self._recent: list[tuple[Sequence[str], np.ndarray, Regression]] = []

    def chances(
        self, stage: Stage, earlier: Mapping[str, int], treated: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        names, codes = stage.causes, self.codes(stage.treatment)
        # One fit serves both states of a binary treatment.
        state = 1 if len(self._rows.states[stage.treatment]) == 2 else stage.state
        fit = self._regression(names, 1.0 * (codes == state)[None])
        chance = self.folds.own(fit.predict(_numbered(earlier, names)))
        chance = chance if state == stage.state else 1 - chance

        weights = self.folds.weights * self.following(earlier)
        share = weights @ treated / weights.sum()
        many = _MANY_EXPECTED / share * (self.folds.squares.sum() / self.folds.weights.sum())
        is_impossible = np.zeros(len(chance), bool)
        for columns in fit.groups:
            strata = self.strata([names[c] for c in columns if names[c] not in earlier])
            is_empty = np.bincount(strata, treated) == 0
            is_impossible |= (is_empty & (np.bincount(strata, weights) >= many))[strata]
        is_beyond = (chance < chance[treated].min()) & ~is_impossible
        if weights @ is_beyond >= max(many, _LARGE_SHARE * weights.sum()):
            is_impossible |= is_beyond
        return np.maximum(chance, share / _MOST_WEIGHT), is_impossible, 0.0

    def means(
        self, targets: np.ndarray, names: Sequence[str], setting: Mapping[str, int]
    ) -> np.ndarray:
        names = (*names, *setting)
        return self._regression(names, targets).predict(_numbered(setting, names))

    def _regression(self, names: Sequence[str], targets: np.ndarray) -> Regression:
        """The two terms of a contrast mostly ask for the same fits."""
        for own_names, own_targets, fit in self._recent:
            if own_names == names and np.array_equal(own_targets, targets):
                return fit
        fit = Regression(*self.columns(names), targets, self.folds)
        self._recent = [(names, targets, fit), *self._recent[:5]]
        return fit


def _by_row(rows: DealtRows, name: str, by_state: np.ndarray) -> np.ndarray:
    """Each row's entry. A continuous value is shared between two knots, as it is in the counts."""
    if name in rows.measurements:
        return np.asarray(np.interp(rows.measurements[name], rows.states[name], by_state))
    return np.asarray(by_state[rows.codes[name]])


def _numbered(setting: Mapping[str, int], names: Sequence[str]) -> dict[int, int]:
    return {column: setting[name] for column, name in enumerate(names) if name in setting}
