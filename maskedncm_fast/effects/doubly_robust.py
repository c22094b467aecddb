"""The default estimator: the outcome model's average, corrected by its weighted residuals.

Each mean is a weighted sum of the outcomes. Its variance comes from those very weights and each
row's left-out residual, so it holds whether or not the propensity model is right. To that are
added the spread of the predictions over rows, and the bias that the outcome model's prior allows.
One pair of fitted models serves every target population, group and level of the treatment.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core.progress import progress_bar
from .._core.run import Run
from .cohort import Cohort
from .config import EffectConfig
from .regression.algebra import product
from .regression.jumps import Jumps
from .regression.outcome import OutcomeFit, OutcomeSurfaces, at_dose
from .regression.propensity import DoseDensity, Propensity, fit_assignment
from .regression.tuning import tune_prior
from .treatment import Treatment


class Population(NamedTuple):
    """The rows that a mean is taken over."""

    target: str = "all"
    group: int | None = None


@dataclass(frozen=True, eq=False)
class Models:
    treatment: Treatment
    outcome: OutcomeFit
    assignment: Propensity | DoseDensity
    run: Run


def fit_models(
    cohort: Cohort, treatment: Treatment, config: EffectConfig, run: Run, jumps: Jumps | None = None
) -> Models:
    """`jumps` are searched for unless they are given."""
    random, distinct = np.random.default_rng([run.seed, 1]), cohort.distinct()
    with progress_bar("Fitting the models", None, run.progress) as bar:
        jumps = jumps or Jumps.found_in(distinct, np.random.default_rng([run.seed, 2]))
        basis, prior = tune_prior(distinct, jumps, config, run, random, bar.update)
        outcome = OutcomeFit(cohort, basis, prior, config.landmarks, run, random)
        least = config.least_propensity
        assignment = fit_assignment(cohort, treatment, outcome.basis, least, run, random)
    return Models(treatment, outcome, assignment, run)


@dataclass(frozen=True, eq=False)
class Means:
    """A population's mean outcome at each level, standardised. Matrices are [levels, levels]."""

    values: np.ndarray
    covariance: np.ndarray
    noise_covariance: np.ndarray  # the part that is estimated from residuals
    # The sum, and the sums of products, of the variances that the model expects of each row or
    # cluster. They say how few of those the estimate rests on.
    expected: np.ndarray
    expected_products: np.ndarray
    most_freedom: float
    effective_rows: np.ndarray  # how many of equal weight each mean is worth

    def error_of(self, gradient: np.ndarray) -> tuple[float, float]:
        """The standard error of a function of the means, and Satterthwaite's degrees of freedom."""
        variance, squares = max(gradient @ self.covariance @ gradient, 0.0), gradient**2
        unsteadiness = (gradient @ self.noise_covariance @ gradient) ** 2
        unsteadiness *= squares @ self.expected_products @ squares / (squares @ self.expected) ** 2
        freedom = max(variance**2 / unsteadiness, 1.0) if unsteadiness else self.most_freedom
        return float(variance**0.5), float(min(freedom, self.most_freedom))


class Averages:
    """One pass over all `rows`, which `chunks` gives again with their covariates."""

    def __init__(
        self,
        models: Models,
        rows: Cohort,
        chunks: Iterable[Cohort],
        populations: Sequence[Population],
    ) -> None:
        self.models, self.rows = models, rows
        fit, levels, run = models.outcome, len(models.treatment.levels), models.run
        self.predictions = np.empty((len(rows), levels))
        self.scores = np.empty((len(rows), rows.arms))  # from the model of the treatment
        self.residuals = np.empty(len(rows))
        # The weighted sums of the basis: over the population, and over the rows standing for it.
        self._sums = {own: np.zeros((2, levels, len(fit.weights))) for own in populations}
        start = 0
        with progress_bar("Averaging", len(rows), run.progress, unit="row") as bar:
            for chunk in chunks:
                for part in fit.basis.slices(len(chunk)):
                    block = chunk.take(part)
                    self._add(block, slice(start, start + len(block)))
                    start += len(block)
                bar.update(len(chunk))
        self._fitted = np.searchsorted(rows.index, fit.cohort.index)
        self.left_out = self.residuals.copy()
        self.left_out[self._fitted] = fit.left_out(self.residuals[self._fitted])

    def estimator_weights(self, population: Population) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weight in each level's mean, and the covariance of the biases they leave."""
        part, standing = self.weigh(self.rows, self.scores, population)
        wanted, reached = self._sums[population]
        gap = wanted / part.sum() - reached / _totals(standing)[:, None]
        by_arm = 1 if self.models.treatment.doses else np.eye(self.rows.arms)[:, :, None]
        extra, bias = self.models.outcome.correction(gap[:, None] * by_arm)
        weights = standing / _totals(standing)
        weights[self._fitted] += extra
        return weights, bias

    def means(self, population: Population) -> Means:
        rows, fit = self.rows, self.models.outcome
        part, standing = self.weigh(rows, self.scores, population)
        part, standing = part / part.sum(), standing / _totals(standing)
        weights, bias = self.estimator_weights(population)
        centre = part @ self.predictions
        spread = rows.by_cluster(part[:, None] * (self.predictions - centre))
        noise = rows.by_cluster(weights * (self.left_out[:, None] - self.left_out @ standing))
        # A row or cluster pulls the weighted mean of the residuals towards its own.
        noise /= np.sqrt(1 - rows.by_cluster(standing).clip(max=0.9))
        expected = rows.by_cluster(np.abs(weights) * np.sqrt(fit.noise[rows.arm, None])) ** 2
        clusters = np.inf if rows.cluster is None else len(np.unique(rows.cluster[part > 0]))
        return Means(
            values=centre + self.residuals @ standing,
            covariance=(noise + spread).T @ (noise + spread) + bias,
            noise_covariance=noise.T @ noise,
            expected=expected.sum(0),
            expected_products=expected.T @ expected,
            most_freedom=min(max(clusters - 1, 1), 1e9),
            effective_rows=1 / np.square(weights).sum(0),
        )

    def weigh(
        self, rows: Cohort, scores: np.ndarray, population: Population
    ) -> tuple[np.ndarray, np.ndarray]:
        part, standing = self.models.assignment.weigh(rows, scores, population.target)
        if population.group is None:
            return part, standing
        is_member = np.asarray(rows.group) == population.group
        return part * is_member, standing * is_member[:, None]

    def surfaces(self) -> tuple[OutcomeSurfaces, np.ndarray]:
        """The control and treated surfaces, and their values at every row.

        Each is shifted by its weighted residuals, so that its average is the doubly robust one.
        """
        fit, treatment = self.models.outcome, self.models.treatment
        standing = self.weigh(self.rows, self.scores, Population())[1][:, treatment.pair]
        shifts = self.residuals @ standing / standing.sum(0)
        weights = np.ascontiguousarray(
            fit.weights[:, [0, 0] if treatment.doses else treatment.pair]
        )
        weights[0] += shifts
        doses = treatment.doses and tuple(treatment.doses[level] for level in treatment.pair)
        return OutcomeSurfaces(fit.basis, weights, doses), self.predictions[
            :, treatment.pair
        ] + shifts

    def _add(self, block: Cohort, place: slice) -> None:
        fit, run, doses = self.models.outcome, self.models.run, self.models.treatment.doses
        self.scores[place] = self.models.assignment.predict(block, run)
        weighed = [self.weigh(block, self.scores[place], own) for own in self._sums]
        parts = np.stack([part for part, _ in weighed])
        standing = np.concatenate([own.T for _, own in weighed])

        columns = fit.basis.expand(block.inputs, block.labels, run)
        predicted = product(columns, fit.weights, run.device)
        self.residuals[place] = block.y - predicted[np.arange(len(block)), block.arm]
        sums = np.empty((len(parts), 2, self.predictions.shape[1], columns.shape[1]))
        sums[:, 1] = product(standing, columns, run.device).reshape(sums[:, 1].shape)
        if not doses:
            self.predictions[place] = predicted
            sums[:, 0] = product(parts, columns, run.device)[:, None]
        for level, dose in enumerate(doses):
            columns = fit.basis.expand(at_dose(block.x, dose), block.labels, run)
            self.predictions[place, level] = product(columns, fit.weights, run.device)[:, 0]
            sums[:, 0, level] = product(parts, columns, run.device)
        for total, own in zip(self._sums.values(), sums, strict=True):
            total += own


def _totals(standing: np.ndarray) -> np.ndarray:
    """A group may lack an arm that is not compared, whose weights must then stay zero."""
    totals = standing.sum(0)
    return np.where(totals > 0, totals, 1)
