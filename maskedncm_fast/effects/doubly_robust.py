"""The default estimator: the outcome model's average, corrected by its weighted residuals.

The estimate is a weighted sum of the outcomes. Its variance comes from those very weights and
each row's left-out residual, so it holds whether or not the propensity model is right. To that
are added the spread of the effect over rows, and the bias that the outcome model's prior allows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from .._core.progress import progress_bar
from .basis import Engine
from .config import EffectConfig
from .outcome import OutcomeFit, OutcomeSurfaces
from .propensity import Propensity, fit_propensity
from .study import Rows, Study
from .tuning import tune_prior

_SIGNS = np.array([-1.0, 1.0])  # of the control and treated arms in the effect


@dataclass(frozen=True, eq=False)
class Estimate:
    """In standardised units."""

    surfaces: OutcomeSurfaces
    predictions: np.ndarray  # [rows, 2]: control, then treated
    propensity: np.ndarray
    ate: float
    standard_error: float
    degrees_of_freedom: float

    def interval(self, confidence: float) -> tuple[float, float]:
        half = float(stdtrit(self.degrees_of_freedom, (1 + confidence) / 2)) * self.standard_error
        return self.ate - half, self.ate + half


def estimate_doubly_robust(
    study: Study,
    fitted: Rows,
    config: EffectConfig,
    engine: Engine,
    random: np.random.Generator,
    progress: bool | None,
) -> Estimate:
    """Fit both models to `fitted`, a sample of the study's rows, and average over all its rows."""
    share = study.treated_rows / study.table.rows
    with progress_bar("Fitting the models", config.tuning_steps + 5, progress) as bar:
        basis, prior = tune_prior(fitted, config, engine, random, bar.update)
        fit = OutcomeFit(fitted, basis, prior, config.landmarks, engine, random, bar.update)
        propensity = fit_propensity(fitted, share, fit.basis, engine, random)
    weighting = _Weighting(propensity, 2 * config.least_propensity * np.array([1 - share, share]))
    with progress_bar("Averaging", study.table.rows, progress, unit="row") as bar:
        totals = _Totals(study, fit, weighting, engine, bar.update)

    weights = fit.weights.copy()
    weights[0] += totals.shifts
    surfaces = OutcomeSurfaces(fit.basis, weights)
    predictions = totals.predictions + totals.shifts
    effects = predictions @ _SIGNS
    variance, freedom = _variance(fit, surfaces, fitted, weighting, totals, engine)
    error = float(np.sqrt(variance + effects.var() / len(effects)))
    return Estimate(surfaces, predictions, totals.propensity, float(effects.mean()), error, freedom)


@dataclass(frozen=True, eq=False)
class _Weighting:
    propensity: Propensity
    least: np.ndarray  # chance of each arm

    def weigh(self, rows: Rows, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
        """Each row's propensity, and its weight [rows, 2], which is zero in the other arm."""
        chance = self.propensity.predict(rows.x, engine)
        own = np.stack([~rows.treated, rows.treated], 1)
        return chance, own / np.maximum(np.stack([1 - chance, chance], 1), self.least)


class _Totals:
    """One pass over every row. Each arm's weights are scaled to add up to one."""

    def __init__(
        self,
        study: Study,
        fit: OutcomeFit,
        weighting: _Weighting,
        engine: Engine,
        advance: Callable[[int], object],
    ) -> None:
        count, start = study.table.rows, 0
        self.predictions, self.propensity = np.empty((count, 2)), np.empty(count)
        y, weights = np.empty(count), np.empty((count, 2))
        surfaces = engine.tensor(fit.weights)
        sums = surfaces.new_zeros(3, len(surfaces))  # of the columns: over each arm, and over all
        for rows in study.chunks():
            own = slice(start, start := start + len(rows.y))
            self.propensity[own], weights[own] = weighting.weigh(rows, engine)
            y[own] = rows.y
            factors = engine.tensor(np.c_[weights[own], np.ones(len(rows.y))])
            for part, block in fit.basis.blocks(rows.x, engine):
                self.predictions[own][part] = (block @ surfaces).cpu().numpy()
                sums.addmm_(factors[part].T, block)
            advance(len(rows.y))

        self.weight_sums = weights.sum(0)
        weights /= self.weight_sums
        residuals = y[:, None] - self.predictions
        self.shifts = (weights * residuals).sum(0)
        self.variance = float(np.square(weights * (residuals - self.shifts)).sum())
        means = sums.cpu().numpy() / np.append(self.weight_sums, count)[:, None]
        self.imbalance = _SIGNS[:, None] * (means[2] - means[:2])


def _variance(
    fit: OutcomeFit,
    surfaces: OutcomeSurfaces,
    fitted: Rows,
    weighting: _Weighting,
    totals: _Totals,
    engine: Engine,
) -> tuple[float, float]:
    """The estimate's variance given the covariates, and Satterthwaite's degrees of freedom."""
    extra, bias = fit.correction(totals.imbalance)
    variance, unsteadiness = totals.variance, 0.0
    for arm in (0, 1):
        rows = fitted.take(fitted.treated == arm)
        weights = _SIGNS[arm] * weighting.weigh(rows, engine)[1][:, arm] / totals.weight_sums[arm]
        both = np.stack([surfaces.weights[:, arm], extra[:, arm]], 1)
        predicted, added = fit.basis.combine(rows.x, both, engine).T
        residuals = rows.y - predicted
        left_out = residuals / (1 - fit.leverages(rows.x, arm)).clip(1e-3)
        squares = (weights + added) ** 2
        own = squares @ left_out**2
        # The fitted rows also act through the outcome model, so their share is counted afresh.
        variance += own - weights**2 @ residuals**2
        unsteadiness += own**2 * (squares @ squares) / squares.sum() ** 2
    variance = max(variance, 0.0) + bias
    return variance, max(variance**2 / unsteadiness, 1.0) if unsteadiness else 1e9
