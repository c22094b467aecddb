"""Fits an `Outcome` stage by stage, and in each of the forms that could suit it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr

from ..._core.backend import ChosenBackend
from ...kernels.fit_family import Regressors, fit_family
from .basis import RIDGE
from .outcomes import Outcome, Stage

_NEWTON_ROUNDS, _ENOUGH = 12, 1e-5
_LOG_ROOT_TWO_PI = float(np.log(2 * np.pi) / 2)


@dataclass(frozen=True, eq=False)
class Fit:
    loss: float
    uses: np.ndarray  # [candidates, 3]: the terms of each in the mean, the scale and products
    noise: np.ndarray  # the standardised residuals, in the first stage


@dataclass(frozen=True, eq=False)
class Candidates:
    """Possible parents, by their `places` among the regressors."""

    regressors: Regressors
    places: np.ndarray
    prices: np.ndarray
    interacts: np.ndarray

    def none(self) -> "Candidates":
        return Candidates(self.regressors, self.places[:0], self.prices[:0], self.interacts[:0])

    def by_rank(self) -> "Candidates":
        """With the scores in place of the features."""
        own = self.regressors
        scores = own.scores, own.score_gram, own.score_first
        lines = np.minimum(own.lines, np.diff(own.score_first))
        return replace(self, regressors=Regressors(*scores, lines, *scores))

    def within(self, rows: np.ndarray, prices: np.ndarray) -> "Candidates":
        own = self.regressors
        means, scales = (
            stacked([series[first[v] : first[v + 1]].take(rows, 1) for v in self.places], len(rows))
            for series, first in ((own.features, own.first), (own.scores, own.score_first))
        )
        regressors = Regressors(*means, own.lines[self.places], *scales)
        return Candidates(regressors, np.arange(len(prices)), prices, self.interacts)


@dataclass(frozen=True)
class OutcomeFitter:
    penalty: float
    curved: bool
    meets_classes: bool  # whether a candidate is discrete
    backend: ChosenBackend

    def fit(self, outcome: Outcome, candidates: Candidates) -> Fit:
        """The sum over the stages, in which a parent is paid for once."""
        total = Fit(0.0, np.zeros((len(candidates.places), 3), np.int64), np.zeros(outcome.rows))
        for stage in outcome.stages:
            if stage.rows is None:
                total = self._fit_stage(stage, candidates, outcome.is_skewed)
                continue
            share = len(stage.rows) / outcome.rows
            owed = np.where(total.uses.any(axis=1), 0, candidates.prices) / share
            fitter = replace(self, penalty=self.penalty / share)
            fit = fitter._fit_stage(stage, candidates.within(stage.rows, owed), outcome.is_skewed)
            total = Fit(
                total.loss + share * fit.loss, np.maximum(total.uses, fit.uses), total.noise
            )
        if outcome.censored is None:
            return total
        lines = np.minimum(total.uses[:, 0], candidates.regressors.lines[candidates.places])
        for sizes in dict.fromkeys([tuple(lines), tuple(total.uses[:, 0])]):
            total = min(total, self._fit_censored(outcome, candidates, sizes, total), key=_loss)
        return total

    def _fit_stage(self, stage: Stage, candidates: Candidates, is_skewed: bool) -> Fit:
        """A continuous target may be explained through its normal scores instead.

        A discrete effect leaves its cause's distribution free, and this gives a continuous effect
        of a discrete cause the same freedom. From the parents' normal scores, it stands in for a
        model in logarithms.
        """
        best = self._call(stage.target, stage.classes, candidates)
        if stage.classes or not self.curved or not len(candidates.places):
            return best
        offers = [candidates] * self.meets_classes + [candidates.by_rank()] * is_skewed
        if offers:
            own, scored = (
                self._call(y, 0, candidates.none()) for y in (stage.target, stage.normal_scores)
            )
            for offer in offers:
                fit = self._call(stage.normal_scores, 0, offer)
                fit = replace(fit, loss=fit.loss + own.loss - scored.loss + self.penalty)
                best = min(best, fit, key=_loss)
        return best

    def _call(self, target: np.ndarray, classes: int, candidates: Candidates) -> Fit:
        settings = self.penalty, self.curved, self.backend
        offer = candidates.regressors, candidates.places, candidates.prices, candidates.interacts
        return Fit(*fit_family(*offer, target, classes, *settings))

    def _fit_censored(
        self, outcome: Outcome, candidates: Candidates, sizes: Sequence[int], staged: Fit
    ) -> Fit:
        assert outcome.censored is not None
        own, uses = candidates.regressors, np.outer(sizes, [1, 0, 0]).astype(np.int64)
        terms = [
            own.first[v] + k
            for v, size in zip(candidates.places, sizes, strict=True)
            for k in range(size)
        ]
        # It has a parameter fewer than the stages, since the pile's share follows from the rest.
        price = self.penalty * (len(terms) - 1) + candidates.prices @ uses.any(axis=1)
        return Fit(tobit_loss(own.features[terms], *outcome.censored) + price, uses, staged.noise)


def tobit_loss(design: np.ndarray, values: np.ndarray, sides: np.ndarray) -> float:
    """The loss per row of a Gaussian regression that is cut off at a floor, a ceiling or both.

    In the slopes over the noise's deviation, and that deviation's inverse, it is convex.
    """
    terms, is_free = np.vstack([design, np.ones(len(values)), -values]), sides == 0
    cut, free, count = terms[:, ~is_free] * sides[~is_free], terms[:, is_free], is_free.sum()
    moments, at, best = free @ free.T, np.eye(len(terms))[-1], np.inf
    for _ in range(_NEWTON_ROUNDS):
        z = at @ cut
        chances = log_ndtr(z)
        loss = at @ moments @ at / 2 + count * (_LOG_ROOT_TWO_PI - np.log(at[-1])) - chances.sum()
        if not best - loss > _ENOUGH * len(values):
            break
        best, ratios = loss, np.exp(-z * z / 2 - _LOG_ROOT_TWO_PI - chances)
        gradient = moments @ at - cut @ ratios
        hessian = moments + cut * (ratios * (ratios + z)) @ cut.T + 1e-6 * np.eye(len(at))
        gradient[-1] -= count / at[-1]
        hessian[-1, -1] += count / at[-1] ** 2
        step = np.linalg.solve(hessian, gradient)
        at = at - step / max(1, 2 * step[-1] / at[-1])
    return float(min(best, loss) / len(values))


def centred_gram(series: np.ndarray) -> np.ndarray:
    """Centres the series in place."""
    series -= series.mean(axis=1, keepdims=True)
    return np.asarray(series @ series.T / series.shape[1] + RIDGE * np.eye(len(series)))


def stacked(blocks: Sequence[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The series, centred, their covariances, and where each block starts."""
    series = np.concatenate([np.empty((0, rows)), *blocks])
    return series, centred_gram(series), np.cumsum([0, *map(len, blocks)], dtype=np.int64)


def _loss(fit: Fit) -> float:
    return fit.loss
