"""How the treatment was assigned, and the weights that undo that.

Both models are regressions on the outcome model's kinds of function, with penalties set by the
evidence. `predict` gives each row its scores, and `weigh` turns those into two weights: the row's
part in the target population, and for each level its part in standing for that population.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, ndtri, softmax

from ..._core.run import Run
from ..cohort import Cohort
from ..treatment import Treatment
from .algebra import Cholesky, gram, product
from .basis import Basis, Ramps, Whitening, choose_landmarks

_MOST_CELLS = 2**21
_LANDMARKS, _STEPS = 64, 25
_BANDWIDTH = 1.0  # in normal scores of the dose, at a thousand rows


@dataclass(frozen=True, eq=False)
class Propensity:
    """The chance of each arm."""

    basis: Basis
    weights: np.ndarray  # [columns, arms]
    least: np.ndarray  # chance of each arm, which caps the weights
    treatment: Treatment

    def predict(self, cohort: Cohort, run: Run) -> np.ndarray:
        return softmax(self.basis.combine(cohort.x, cohort.labels, self.weights, run), axis=1)

    def weigh(
        self, cohort: Cohort, chances: np.ndarray, target: str
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, arm = np.arange(len(cohort)), cohort.arm
        own = chances[rows, arm].clip(1e-100)
        capped = np.maximum(own, self.least[arm])
        if target == "all":
            part, standing = np.ones(len(cohort)), 1 / capped
        elif target == "overlap":
            standing = 1 / (own * (1 / chances.clip(1e-100)).sum(1))
            # On average this is the overlap weight, and unlike it, it is not swayed to first
            # order by errors in the propensity.
            part = standing**2
        else:
            wanted = getattr(self.treatment, target)
            part = (arm == wanted).astype(float)
            standing = np.where(arm == wanted, 1, chances[:, wanted].clip(1e-100) / capped)
        by_level = np.zeros(chances.shape)
        by_level[rows, arm] = standing * cohort.weight
        return part * cohort.weight, by_level


@dataclass(frozen=True, eq=False)
class DoseDensity:
    """The dose's normal score is Gaussian, around a function of the covariates."""

    basis: Basis
    weights: np.ndarray  # [columns, 1]
    sd: float
    doses: np.ndarray  # rising, with their normal `scores`
    scores: np.ndarray
    levels: np.ndarray  # the normal scores of the doses asked for
    bandwidth: float
    largest_ratio: float

    def predict(self, cohort: Cohort, run: Run) -> np.ndarray:
        return self.basis.combine(cohort.x, cohort.labels, self.weights, run)

    def density_ratio(self, cohort: Cohort, expected: np.ndarray) -> np.ndarray:
        """The weights under which the dose is independent of the covariates."""
        score = self._score(cohort)
        log_ratio = (((score - expected[:, 0]) / self.sd) ** 2 - score**2) / 2 + np.log(self.sd)
        return cohort.weight * np.exp(np.minimum(log_ratio, np.log(self.largest_ratio)))

    def weigh(
        self, cohort: Cohort, expected: np.ndarray, target: str
    ) -> tuple[np.ndarray, np.ndarray]:
        distances = (self._score(cohort)[:, None] - self.levels) / self.bandwidth
        nearness = np.exp(-np.minimum(distances**2 / 2, 200))
        return cohort.weight, nearness * self.density_ratio(cohort, expected)[:, None]

    def _score(self, cohort: Cohort) -> np.ndarray:
        assert cohort.dose is not None
        return np.interp(cohort.dose, self.doses, self.scores)


def fit_assignment(
    cohort: Cohort,
    treatment: Treatment,
    outcome_basis: Basis,
    least_propensity: float,
    run: Run,
    random: np.random.Generator,
) -> Propensity | DoseDensity:
    """The kernel bends where the outcome's does, since that is where an imbalance would bias."""
    inputs, bandwidth = cohort.x.shape[1], _BANDWIDTH * (len(cohort) / 1000) ** -0.2
    ramps = Ramps.between_quantiles(cohort.x[:: len(cohort) // 4000 + 1])
    rows = cohort.balanced(
        max(_MOST_CELLS // (inputs + len(ramps.source) + _LANDMARKS), 4000), random
    )
    scale = np.sqrt(np.minimum(outcome_basis.scale[:inputs] ** 2, 1) + 0.5 / max(inputs, 1))
    landmarks = choose_landmarks(rows.x * scale, _LANDMARKS, 1e-3, random)
    basis = Basis(ramps, outcome_basis.jumps.among(np.arange(inputs)), scale, landmarks)
    each = np.full(inputs, max(inputs, 1) ** -0.5)
    sds = np.concatenate([[10], each, ramps.spread_over(each), np.ones(len(basis.jumps.cut))])
    white = Whitening.of(basis, sds, run.device)
    columns = white.columns(basis.expand(rows.x, rows.labels, run))
    counts = rows.fitting_weight / _design_effect(rows)

    if rows.dose is not None:
        doses, place = np.unique(rows.dose, return_inverse=True)
        mass = np.bincount(place, rows.weight) / rows.weight.sum()
        scores = ndtri(mass.cumsum() - mass / 2)
        weights, sd = _gaussian(columns, scores[place], counts, basis.parts, run.device)
        levels = np.interp(treatment.doses, doses, scores)
        weights = white.basis_weights(weights[None]).T
        return DoseDensity(
            basis, weights, sd, doses, scores, levels, bandwidth, 0.5 / least_propensity
        )

    # Each arm against the largest gives the log odds of a multinomial model.
    sampled = np.bincount(rows.arm, counts)
    base, weights = sampled.argmax(), np.zeros((rows.arms, len(basis.parts)))
    for arm in np.delete(np.arange(rows.arms), base):
        own = (rows.arm == arm) | (rows.arm == base)
        is_arm = (rows.arm[own] == arm).astype(float)
        weights[arm] = _logistic(columns[own], is_arm, counts[own], basis.parts, run.device)
    weights = white.basis_weights(weights).T
    weights[0] += np.log(rows.shares / sampled)
    return Propensity(basis, weights, 2 * least_propensity * rows.shares, treatment)


def _design_effect(cohort: Cohort) -> float:
    """How many rows it takes to say as much about the treatment as one independent row."""
    if cohort.cluster is None:
        return 1.0
    centred = cohort.exposure - cohort.exposure.mean(0)
    return max(float(np.square(cohort.by_cluster(centred)).sum() / np.square(centred).sum()), 1.0)


def _logistic(
    columns: np.ndarray, is_on: np.ndarray, counts: np.ndarray, parts: np.ndarray, device: str
) -> np.ndarray:
    """Newton steps, each followed by an update of the penalties."""
    weights, penalties, logits = np.zeros(len(parts)), np.ones(len(parts)), np.zeros(len(is_on))

    def cost(logits: np.ndarray, weights: np.ndarray) -> float:
        return float(penalties @ weights**2 / 2 - counts @ log_expit((2 * is_on - 1) * logits))

    for _ in range(_STEPS):
        chance = expit(logits)
        curvature = gram(columns * np.sqrt(counts * chance * (1 - chance))[:, None], device)
        factor = Cholesky(curvature + np.diag(penalties), device)
        pull = product((counts * (is_on - chance))[None], columns, device)[0]
        step = factor.solve(pull - penalties * weights)
        change, before = product(columns, step[:, None], device)[:, 0], cost(logits, weights)
        while cost(logits + change, weights + step) > before + 1e-6:
            step, change = step / 2, change / 2
        weights, logits = weights + step, logits + change
        if np.square(change).mean() < 1e-4:
            break
        penalties = _updated(penalties, weights, factor, parts)
    return weights


def _gaussian(
    columns: np.ndarray, target: np.ndarray, counts: np.ndarray, parts: np.ndarray, device: str
) -> tuple[np.ndarray, float]:
    """The weights, and the sd of the noise."""
    moments = gram(np.column_stack([columns, target]) * np.sqrt(counts)[:, None], device)
    penalties, variance = np.ones(len(parts)), 1.0
    for _ in range(_STEPS // 2):
        factor = Cholesky(moments[:-1, :-1] / variance + np.diag(penalties), device)
        weights = factor.solve(moments[-1, :-1] / variance)
        both = np.append(weights, -1)
        variance = max(float(both @ moments @ both / counts.sum()), 1e-4)
        penalties = _updated(penalties, weights, factor, parts)
    return weights, variance**0.5


def _updated(
    penalties: np.ndarray, weights: np.ndarray, factor: Cholesky, parts: np.ndarray
) -> np.ndarray:
    """MacKay's update of the penalty on each part but the constant."""
    determined = np.bincount(parts, 1 - penalties * factor.inverse().diagonal())
    updated = (determined + 0.5) / (np.bincount(parts, weights**2) + 0.05)
    return np.where(parts > 0, updated[parts], penalties)
