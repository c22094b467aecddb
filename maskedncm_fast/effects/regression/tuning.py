"""Chooses the outcome model's kernel: one Gaussian process over all arms, on a few hundred rows.

Each arm's mean outcome is a constant, a linear part, ramps, jumps, indicators of labels and a
Gaussian-kernel part. A part may be much the same in every arm, or not, and each input has its own
relevance. All of this is set by maximising the marginal likelihood times a weak prior.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import helmert
from scipy.special import expit

from ..._core.run import Run
from ..cohort import Cohort
from ..config import EffectConfig
from .algebra import Cholesky, gram, product
from .basis import Basis, Ramps
from .jumps import Jumps
from .likelihood import Derivatives, Likelihood, Prior

_CONSTANT_SD = 10.0
# Of the linear part, the ramps, the jumps, the labels and the bumps.
_USUAL_LOG_SDS = np.array([-1, -1.5, -2, -1, -0.5])
_ROUGH_ROWS = 200
_LEAST_GAIN = 0.3  # in log likelihood, that is worth another step


def tune_prior(
    cohort: Cohort,
    jumps: Jumps,
    config: EffectConfig,
    run: Run,
    random: np.random.Generator,
    advance: Callable[[], object],
) -> tuple[Basis, Prior]:
    """A basis for the cohort, as yet without landmarks, and the prior on its weights."""
    rows, inputs = _tuning_rows(cohort, config.tuning_rows, random), cohort.inputs
    empty = np.empty((0, inputs.shape[1]))
    ramps = Ramps.between_quantiles(rows.inputs)
    basis = Basis(ramps, jumps, np.zeros(inputs.shape[1]), empty, cohort.indicators)
    space = PriorSpace(basis, cohort)
    point = np.zeros(space.size)
    # Steps on a third of the rows cost next to nothing, and cover most of the way.
    rough = [_tuning_rows(rows, len(rows) // 3, random)] if len(rows) >= 2 * _ROUGH_ROWS else []
    for stage in (*rough, rows):
        point = _minimise(Likelihood(stage, basis, run), space, point, config, run, advance)
    basis = replace(basis, ramps=Ramps.between_quantiles(inputs, space.relevance(point)[1]))
    prior = PriorSpace(basis, cohort).prior(point)
    if cohort.dose is not None:
        # The width that predicts best flattens a peak by too much for its interval to hold it.
        prior.scale[-1] *= 2
    return basis, prior


def _tuning_rows(cohort: Cohort, most: int, random: np.random.Generator) -> Cohort:
    """Only rows that share a label tell its effect from noise, so common labels come first."""
    if cohort.indicators and len(cohort) > most:
        rank = cohort.labels[:, np.argmax(cohort.indicators)]
        rank = np.where(rank < 0, np.inf, rank)
        common = cohort.take(rank <= max(np.sort(rank)[most], most // 6))
        if np.bincount(common.arm, minlength=cohort.arms).min() >= most / (4 * cohort.arms):
            cohort = common
    return cohort.balanced(most, random)


class PriorSpace:
    """Builds a Prior from independent standard normal deviates, which suit the optimiser."""

    def __init__(self, basis: Basis, cohort: Cohort) -> None:
        self._basis, arms, parts = basis, cohort.arms, len(_USUAL_LOG_SDS)
        _, inputs, _, jumps, _, _ = basis.sizes
        self._gaps = 2**0.5 * helmert(arms)  # [arms - 1, arms], alike in any order of the arms
        self._usual_relevance = np.full(inputs, max(inputs, 1) ** -0.5)
        if cohort.dose is not None:
            self._usual_relevance[-1] = 1
        # The noise and its gaps between arms. The size, gaps and likeness between arms of each
        # part. The kernel's width. Each input's relevance overall, then within three parts. The
        # size of each jump, and of each column of labels.
        sizes = [1, arms - 1, parts, parts * (arms - 1), parts, 1, inputs, 3 * inputs, jumps]
        self._cuts = np.cumsum(sizes)
        self.size = sum(sizes) + len(basis.indicators)
        self.low, self.high = np.full(self.size, -3.0), np.full(self.size, 3.0)
        self.longest_step = np.full(self.size, 0.5)
        self.low[0], self.high[0], self.longest_step[0] = -2.5, 1, 0.25

    def relevance(self, point: np.ndarray) -> np.ndarray:
        """[3, inputs]: in the linear part, the ramps and the Gaussian kernel."""
        shared, own = np.split(point, self._cuts)[6:8]
        return self._usual_relevance * np.exp(shared + 0.5 * own.reshape(3, -1))

    def prior(self, point: np.ndarray) -> Prior:
        noise, noise_gaps, size, gaps, likeness, width, _, _, jumps, labels = np.split(
            point, self._cuts
        )
        linear, additive, bending = self.relevance(point)
        ramps = self._basis.ramps.spread_over(additive)
        log_sds = (_USUAL_LOG_SDS + size)[:, None] + 0.5 * gaps.reshape(len(size), -1) @ self._gaps
        indicators = np.exp(labels).repeat(self._basis.indicators)
        return Prior(
            sds=np.concatenate([[1], linear, ramps, np.exp(jumps), indicators]),
            scale=np.exp(width - 0.7) * bending,
            amplitudes=np.vstack([np.full(log_sds.shape[1], _CONSTANT_SD), np.exp(log_sds)]),
            correlations=np.append(0, np.cos(np.pi / 2 * expit(1.5 * likeness - 1))),
            noise=np.exp(4 * noise - 1 + 0.3 * noise_gaps @ self._gaps),
        )

    def chain(self, point: np.ndarray, by: Derivatives) -> np.ndarray:
        """Derivatives by the prior's parameters, as derivatives by the deviates."""
        prior, basis, count = self.prior(point), self._basis, len(by.log_sds)
        _, linear, ramps, jumps, indicators = np.split(by.log_sds, np.cumsum(basis.sizes[:4]), 1)
        additive = _sum_runs(ramps, np.bincount(basis.ramps.source, minlength=len(basis.scale)))
        terms = (by.covariances * prior.covariances)[:, 1:]
        log_sds = terms.sum(2) + terms.sum(3)
        turn = expit(1.5 * np.split(point, self._cuts)[4] - 1)
        between_arms = terms.sum((2, 3)) - terms.trace(axis1=2, axis2=3)
        return np.column_stack(
            [
                4 * by.log_noise.sum(1),
                0.3 * by.log_noise @ self._gaps.T,
                log_sds.sum(2),
                0.5 * (log_sds @ self._gaps.T).reshape(count, -1),
                between_arms * -np.tan(np.pi / 2 * turn) * 0.75 * np.pi * turn * (1 - turn),
                by.log_scale.sum(1),
                linear + additive + by.log_scale,
                0.5 * np.hstack([linear, additive, by.log_scale]),
                jumps,
                _sum_runs(indicators, np.array(basis.indicators, dtype=int)),
            ]
        )


def _sum_runs(columns: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    totals = np.column_stack([np.zeros(len(columns)), columns.cumsum(1)])
    return np.diff(totals[:, np.append(0, lengths.cumsum())])


def _minimise(
    likelihood: Likelihood,
    space: PriorSpace,
    point: np.ndarray,
    config: EffectConfig,
    run: Run,
    advance: Callable[[], object],
) -> np.ndarray:
    """Newton's method, with the average information for the curvature, as in REML programs."""
    best, lowest, step, gain = point, np.inf, np.zeros(space.size), np.inf
    for _ in range(config.tuning_steps):
        value, derivatives, inverse = likelihood.evaluate(space.prior(point))
        advance()
        value += point @ point / 2
        if value < lowest:
            best, lowest, chained = point, value, space.chain(point, derivatives)
            gradient = chained[-1] + point
            is_free = np.where(gradient > 0, point > space.low, point < space.high)
            step = np.zeros(space.size)
            # Far from the optimum the estimate is too low, so each slope adds to its own curvature.
            units = (1 + np.abs(gradient) / space.longest_step)[is_free] ** -0.5
            directions, slopes = chained[:-1, is_free] * units, gradient[is_free] * units
            step[is_free] = -units * _newton(directions, inverse, slopes, run.device)
            gain = -gradient @ step / 2
        else:
            step, gain = step / 3, gain / 3
        point = (best + step).clip(space.low, space.high)
        if gain < _LEAST_GAIN:
            break
    return best


def _newton(
    directions: np.ndarray, inverse: np.ndarray, gradient: np.ndarray, device: str
) -> np.ndarray:
    """(I + D' K^-1 D / 2)^-1 gradient, through a matrix as large as the smaller side of D."""
    rows, size = directions.shape
    if size <= rows:
        curvature = product(directions.T, product(inverse, directions, device), device) / 2
        return Cholesky(curvature + np.eye(size), device).solve(gradient)
    inner = 2 * Cholesky(inverse, device).inverse() + gram(directions.T, device)
    return gradient - Cholesky(inner, device).solve(directions @ gradient) @ directions
