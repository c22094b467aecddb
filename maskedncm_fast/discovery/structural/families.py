"""The score of a variable with its parents: a penalised likelihood per row, lower being better."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ...kernels.fit_family import Regressors
from .basis import Spline
from .outcome_fit import Candidates, Fit, OutcomeFitter, centred_gram, stacked
from .outcomes import Outcome
from .problem import Problem

_SCORES = 3
_REQUIRED = -100.0  # a price that no fit can refuse
Regressor = tuple[np.ndarray, np.ndarray]  # for the mean, and for the scale


@dataclass(frozen=True, eq=False)
class Family:
    loss: float
    parents: frozenset[int]
    curved: frozenset[int]  # the parents that act through more than a line


class Families:
    """Fits families on the sample, and remembers them."""

    def __init__(self, problem: Problem) -> None:
        self.problem, blocks, rows = problem, problem.blocks, problem.sampled_rows
        random, columns = np.random.default_rng(0), problem.sample.T
        kinds = list(zip(columns, problem.label_counts, strict=True))
        self.outcomes = [Outcome.of(values, labels > 0, random) for values, labels in kinds]
        self._features = np.split(problem.features, blocks.first[1:-1])
        scores, score_gram, score_first = stacked(
            [
                own[:_SCORES] if labels else _rank_scores(values)
                for own, (values, labels) in zip(self._features, kinds, strict=True)
            ],
            rows,
        )
        self._scores = np.split(scores, score_first[1:-1])
        gram = blocks.gram if blocks.rows == rows else centred_gram(problem.features)
        self._regressors = Regressors(
            problem.features, gram, blocks.first, blocks.outputs, scores, score_gram, score_first
        )
        self.penalty = float(np.log(rows)) / (2 * rows)
        by_chance = float(problem.by_chance(1)) / (2 * rows)
        self.price = max(by_chance - self.penalty, 0) + problem.config.least_gain
        self._prices = np.where(problem.lowest > 0, _REQUIRED, self.price)
        self._known: dict[tuple[int, frozenset[int], bool], Family] = {}

    def best(self, child: int, candidates: Collection[int], curved: bool = True) -> Family:
        """The best family among `candidates`. Unless `curved`, it is a line with even noise."""
        key = child, frozenset(candidates), curved
        if key not in self._known:
            listed, lines = sorted(candidates), self._regressors.lines
            fit = self.fit(child, listed, curved=curved)
            uses = dict(zip(listed, fit.uses.tolist(), strict=True))
            parents = frozenset(v for v in listed if any(uses[v]) or self.problem.lowest[child, v])
            bent = frozenset(v for v in parents if uses[v][0] > lines[v] or uses[v][2])
            family, exact = Family(fit.loss, parents, bent), (child, parents, curved)
            # Stepwise choice depends on its start, so a set of parents keeps its best score.
            if exact in self._known and self._known[exact].loss < family.loss:
                family = self._known[exact]
            self._known[key] = self._known[exact] = family
        return self._known[key]

    def fit(
        self, child: int, candidates: Sequence[int], *, curved: bool = True, forced: bool = False
    ) -> Fit:
        """With `forced` every candidate is a parent, and the loss is lower by a constant each."""
        places = np.array(candidates, dtype=np.int64)
        prices = np.full(len(places), _REQUIRED) if forced else self._prices[child, places]
        offer = Candidates(self._regressors, places, prices, np.ones(len(places), dtype=bool))
        return self._fitter(candidates, curved).fit(self.outcomes[child], offer)

    def regressor(self, values: np.ndarray) -> Regressor:
        """The features and scores of a series that is not a column."""
        return Spline.fit(values, self.problem.config.basis_functions)(values), _rank_scores(values)

    def fit_with_residuals(
        self, child: int, parents: list[int], residuals: Sequence[Regressor], additive: bool
    ) -> Fit:
        """Given other variables' residuals too. With `additive`, parents only add to the mean."""
        blocks = [*((self._features[v], self._scores[v]) for v in parents), *residuals]
        means, scales = (
            stacked([own[part] for own in blocks], self.problem.sampled_rows) for part in (0, 1)
        )
        lines = np.r_[self._regressors.lines[parents], np.ones(len(residuals), np.int64)]
        prices = np.r_[self._prices[child, parents], np.full(len(residuals), self.price)]
        places, regressors = np.arange(len(blocks)), Regressors(*means, lines, *scales)
        offer = Candidates(regressors, places, prices, places >= len(parents) * additive)
        return self._fitter(parents, True).fit(self.outcomes[child], offer)

    def _fitter(self, candidates: Collection[int], curved: bool) -> OutcomeFitter:
        problem = self.problem
        return OutcomeFitter(
            self.penalty,
            curved and problem.config.basis_functions > 1,
            any(problem.discrete[v] for v in candidates),
            problem.run.backend,
        )


def _rank_scores(values: np.ndarray) -> np.ndarray:
    """The normal scores, and Legendre polynomials of degrees 2 and 3 in the ranks."""
    _, where, counts = np.unique(values, return_inverse=True, return_counts=True)
    shares = (counts.cumsum() - counts / 2) / len(values)
    u = 2 * shares - 1
    return np.array([ndtri(shares), 3 * u * u, u * (5 * u * u - 3)])[: len(u) - 1].take(where, 1)
