"""From the mean outcome at each level to effects on a scale, with their intervals."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from .._core.errors import DataError, InputError, WarningLog
from .doubly_robust import Means, Population
from .options import EffectOptions
from .table import EffectTable

_LARGEST_PART = 0.8  # of an arm's weight, that one row or cluster may hold


class Contrast(NamedTuple):
    estimate: float
    low: float
    high: float
    standard_error: float


@dataclass(frozen=True, eq=False)
class Comparer:
    """Compares levels of the treatment, in the user's units."""

    table: EffectTable
    options: EffectOptions
    warnings: WarningLog

    def check(self, population: Population) -> None:
        """Refuse what no model could estimate, before one is fitted."""
        rows, treatment, outcome = self.table.rows, self.table.treatment, self.table.outcome
        scale, is_binary = self.options.scale, self.table.units.limits is not None
        if scale == "odds_ratio" and not (is_binary or 0 <= outcome.low <= outcome.high <= 1):
            raise InputError(
                f"An odds ratio needs an outcome of two values, or a share, and {outcome.name!r} "
                "is neither. Use scale='difference' or scale='ratio'."
            )
        levels = treatment.shown
        if population.group is not None:
            rows, levels = rows.take(rows.group == population.group), tuple(treatment.pair)
        among = self._among(population)
        remedy = "Merge that group with another, or drop its rows." if among else "Add rows."
        for level in levels:
            own = np.full(len(rows), True) if treatment.doses else rows.arm == level
            which = among if treatment.doses else f" with {treatment.describe(level)}{among}"
            if own.sum() < 2:
                count = "is only one row" if own.any() else "are no rows"
                raise DataError(f"There {count}{which}, so no effect can be estimated. {remedy}")
            if rows.cluster is not None and np.ptp(rows.cluster[own]) == 0:
                raise DataError(
                    f"The rows{which} form a single cluster, so chance cannot be told from the "
                    "effect. Name a `cluster` column with more labels, or leave it out."
                )
            parts = rows.by_cluster(rows.weight * own)
            if parts.max() > _LARGEST_PART * parts.sum():
                unit, cure = "cluster", "Use smaller clusters, or drop that one."
                if rows.cluster is None:
                    unit, cure = "row", "Check `sampling_weights`, and trim the largest."
                raise DataError(
                    f"One {unit} holds {parts.max() / parts.sum():.0%} of the weight of the "
                    f"rows{which}, so chance cannot be told from the effect. {cure}"
                )
            if (
                rows.dose is not None
                and not rows.dose.min() <= treatment.doses[level] <= rows.dose.max()
            ):
                raise DataError(
                    f"{treatment.describe(level)} lies outside the data{among}. Choose other doses "
                    "with `at`, or merge that group with another."
                )
            if np.ptp(rows.y[own]) > 0:
                continue
            if not is_binary:
                self.warnings.add(
                    f"{outcome.name!r} never varies in the rows{which}, so the interval allows for "
                    "no chance there. If other values are only rare, estimate the effect on "
                    "whether one occurs."
                )
            elif scale != "difference":
                is_zero = self.table.units.restore(rows.y[own][:1])[0] < 1e-9
                if is_zero or scale == "odds_ratio":
                    raise DataError(
                        f"{outcome.name!r} never varies in the rows{which}, so the "
                        f"{scale.replace('_', ' ')} is zero or infinite. Use scale='difference'."
                    )

    def contrast(
        self, means: Means, control: int, treated: int, scale: str, population: Population
    ) -> Contrast:
        units, pair = self.table.units, [control, treated]
        values = units.mean + units.scale * means.values[pair]
        linked, slopes = values, np.ones(2)
        if scale == "difference":
            means = self._with_rare_events(means)
        else:
            linked, slopes = self._logarithms(values, pair, scale, population)
        gradient = np.zeros(len(means.values))
        gradient[pair] = units.scale * slopes * [-1, 1]
        ends, error = self._interval(means, linked[1] - linked[0], gradient)
        if scale == "difference":
            widest = np.ptp(units.limits) if units.limits else np.inf
            estimate, low, high = ends.clip(-widest, widest).tolist()
            return Contrast(estimate, low, high, error)
        for level in pair:
            if scale == "ratio" and self.mean(means, level, clipped=False)[1] <= 0:
                self.warnings.add(
                    f"The mean outcome at {self.table.treatment.describe(level)}"
                    f"{self._among(population)} cannot be told from zero, so the ratio's interval "
                    "is unreliable. Use scale='difference'."
                )
        estimate, low, high = np.exp(ends.clip(-700, 700)).tolist()
        return Contrast(estimate, low, high, estimate * error)

    def headline(self, means: Means, population: Population) -> Contrast:
        control, treated = self.table.treatment.pair
        return self.contrast(means, control, treated, self.options.scale, population)

    def mean(self, means: Means, level: int, clipped: bool = True) -> np.ndarray:
        """The mean outcome at a level, and the ends of its interval."""
        units, means = self.table.units, self._with_rare_events(means)
        ends, _ = self._interval(means, means.values[level], np.eye(len(means.values))[level])
        return units.restore(ends) if clipped else units.mean + units.scale * ends

    def curve(self, means: Means) -> pd.DataFrame:
        treatment = self.table.treatment
        index = pd.Index(
            [treatment.levels[level] for level in treatment.shown], name=treatment.name
        )
        values = [self.mean(means, level) for level in treatment.shown]
        return pd.DataFrame(values, index, ["mean", "low", "high"])

    def contrasts(self, means: Means, population: Population) -> pd.DataFrame:
        """Each level against the control and, for arms, against each other."""
        treatment, levels = self.table.treatment, self.table.treatment.levels
        others = [level for level in treatment.shown if level != treatment.control]
        pairs = [(treatment.control, level) for level in others]
        if not treatment.doses:
            pairs += combinations(others, 2)
        rows = [
            (levels[b], levels[a], *self.contrast(means, a, b, self.options.scale, population)[:3])
            for a, b in pairs
        ]
        return pd.DataFrame(rows, columns=["treated", "control", "estimate", "low", "high"])

    def _with_rare_events(self, means: Means) -> Means:
        """Few events leave small residuals, however uncertain the risk is.

        So how lopsided Wilson's interval would be counts as a further error. With no events, that
        gives his interval. A log scale needs none, since it already widens as events get fewer.
        """
        units = self.table.units
        if units.limits is None:
            return means
        z = ndtri((1 + self.options.confidence) / 2)
        from_middle = units.restore(means.values) - np.mean(units.limits)
        errors = 2 * z * from_middle / units.scale / (means.effective_rows + z**2)
        return replace(means, covariance=means.covariance + np.diag(errors**2))

    def _interval(
        self, means: Means, centre: float, gradient: np.ndarray
    ) -> tuple[np.ndarray, float]:
        size = np.abs(gradient).max()  # so that the user's units cannot overflow
        error, freedom = means.error_of(gradient / size)
        half = stdtrit(freedom, (1 + self.options.confidence) / 2) * error * size
        return centre + np.array([0, -half, half]), float(error * size)

    def _logarithms(
        self, values: np.ndarray, pair: list[int], scale: str, population: Population
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log of each mean, or of its odds, and the slope of that."""
        low, high = (0, np.inf) if scale == "ratio" else self.table.units.limits or (0, 1)
        if (is_out := (values <= low) | (values >= high)).any():
            wanted = "positive means" if scale == "ratio" else f"means between {low:g} and {high:g}"
            raise DataError(
                f"scale={scale!r} needs {wanted}, but the mean of {self.table.outcome.name!r} at "
                f"{self.table.treatment.describe(pair[is_out.argmax()])}{self._among(population)} "
                f"is estimated as {values[is_out.argmax()]:.3g}. Use scale='difference'."
            )
        if scale == "ratio":
            return np.log(values), 1 / values
        return np.log((values - low) / (high - values)), 1 / (values - low) + 1 / (high - values)

    def _among(self, population: Population) -> str:
        if population.group is None:
            return ""
        return f" in the group {self.options.by!r} = {self.table.groups[population.group]!r}"
