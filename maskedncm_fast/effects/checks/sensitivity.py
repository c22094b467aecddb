"""How strong a hidden confounder must be to overturn an effect.

The bound is that of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long Story Short: Omitted
Variable Bias in Causal Machine Learning". A confounder that explains the share a of the outcome's
remaining variance, and the share b of the mean square of the weights that would adjust for it,
biases the effect by at most

    sqrt(remaining variance * mean square of today's weights * a * b / (1 - b))
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import check_real
from ..._core.plain import plain
from ..._core.presentable import Presentable
from ..._core.run import Run
from ..cohort import Cohort
from ..config import EffectConfig
from ..contrasts import Comparer, Contrast
from ..doubly_robust import Averages, Population, fit_models
from ..regression.propensity import DoseDensity
from ..table import check_benchmark
from ..treatment import Treatment

_KEPT_CELLS, _FEWEST_KEPT_ROWS, _MOST_KEPT_ROWS = 2**18, 1000, 4000
_USUAL_BENCHMARKS = 3
_LARGEST_SHARE = 0.99  # at one, the bias has no bound


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Presentable):
    """What hidden confounding could do to a difference in means. A ratio has the same null."""

    difference: float
    interval: tuple[float, float]
    bias_scale: float  # the square root of the bound's first two factors
    # The least share, of outcome and of treatment alike, that could bring the difference to zero.
    robustness: float
    interval_robustness: float  # the same for the nearer end of the interval
    benchmarks: pd.DataFrame  # by covariate: its two shares, and what a confounder like it could do

    def bias(self, outcome_share: float, treatment_share: float) -> float:
        """The most that a hidden confounder with these shares could move the difference."""
        check_real("outcome_share", outcome_share, 0, 1)
        check_real("treatment_share", treatment_share, 0, 1)
        return _bias(self.bias_scale, outcome_share, treatment_share)

    def report_tables(self, in_full: bool) -> dict[str, pd.DataFrame]:
        """The confounders that would overturn the result, and then the benchmarks."""
        shares = {"estimate": self.robustness, "interval": self.interval_robustness}
        rows: list[tuple[Any, ...]] = [
            (f"the weakest that brings the {name} to zero", share, share, self.bias(share, share))
            for name, share in shares.items()
        ]
        rows += [(f"as strong as {row[0]}", *row[1:4]) for row in self.benchmarks.itertuples()]
        columns = ["hidden confounder", *self.benchmarks.columns[:3]]
        return {"sensitivity": pd.DataFrame(rows, columns=columns)}

    def to_dict(self) -> dict[str, Any]:
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return plain({**found, "benchmarks": self.benchmarks.reset_index()})

    def __repr__(self) -> str:
        lines = [
            f"To bring the difference of {self.difference:.4g} to zero, a hidden confounder must "
            f"explain {self.robustness:.1%} of what is left of both outcome and treatment",
            f"  to bring the interval to zero: {self.interval_robustness:.1%}"
            if self.interval_robustness
            else "  the interval holds zero already",
        ]
        for name, outcome, treatment, bias, overturns in self.benchmarks.itertuples():
            lines.append(
                f"  one as strong as {name!r} ({outcome:.1%} of outcome, {treatment:.1%} of "
                f"treatment) could move it by {bias:.3g}" + ", which could overturn it" * overturns
            )
        return "\n".join(lines)


@dataclass(frozen=True, eq=False)
class SensitivityInputs:
    """What an effect keeps so that the models can be fitted again without a covariate."""

    difference: tuple[float, float, float]  # with the ends of its interval
    bias_scale: float
    cohort: Cohort
    owners: tuple[str, ...]  # the covariate behind each input
    label_owners: tuple[str, ...]
    treatment: Treatment
    target: str
    config: EffectConfig
    seed: int
    benchmark: tuple[str, ...]  # the usual one

    def analyse(self, benchmark: tuple[str, ...] | None, run: Run) -> Sensitivity:
        names = self.benchmark if benchmark is None else benchmark
        check_benchmark(names, list(dict.fromkeys(self.owners)))
        difference, low, high = self.difference
        rows = []
        for name in names:
            shares = self._shares_like(name, run)
            bias = _bias(self.bias_scale, *shares)
            rows.append((*shares, bias, bias >= abs(difference)))
        columns = ["outcome_share", "treatment_share", "bias", "overturns"]
        return Sensitivity(
            difference=difference,
            interval=(low, high),
            bias_scale=self.bias_scale,
            robustness=self._robustness(abs(difference)),
            interval_robustness=self._robustness(max(low, -high, 0)),
            benchmarks=pd.DataFrame(rows, pd.Index(names, name="covariate"), columns),
        )

    def _shares_like(self, name: str, run: Run) -> tuple[float, float]:
        """Those of a hidden confounder that is as strong as this covariate."""
        noise, weights = self._factors(name, run) / self._factors(None, run)
        outcome, treatment = noise - 1, max(1 - weights, 0.0)
        if self.treatment.doses:
            # Cinelli and Hazlett, "Making Sense of Sensitivity". The twin explains as much of the
            # dose's variance, out of less. At one dose, each of the two masks part of the other.
            treatment = min(treatment / weights, _LARGEST_SHARE)
            outcome *= (1 + treatment) / (1 - treatment)
        return float(np.clip(outcome, 0, 1)), float(treatment)

    def _robustness(self, bias: float) -> float:
        """The share s at which bias_scale * s / sqrt(1 - s) is `bias`."""
        return 2 * bias / (bias + math.hypot(bias, 2 * self.bias_scale)) if bias else 0.0

    @cached_property
    def _known_factors(self) -> dict[str | None, np.ndarray]:
        return {}

    def _factors(self, without: str | None, run: Run) -> np.ndarray:
        if without not in self._known_factors:
            names, target = (
                {name for name in self.owners if name != without},
                Population(self.target),
            )
            rows, _ = self.cohort.adjusting_for(names, self.owners, self.label_owners)
            models = fit_models(rows, self.treatment, self.config, replace(run, seed=self.seed))
            averages = Averages(models, rows, [rows], [target])
            factors = _bound_factors(averages, target)
            if isinstance(models.assignment, DoseDensity):
                # A dose's weights follow the kernel's width more than they do the confounding.
                factors[1] = models.assignment.sd**-2
            self._known_factors[without] = factors
        return self._known_factors[without]


def sensitivity_inputs(
    comparer: Comparer, averages: Averages, difference: Contrast, config: EffectConfig
) -> SensitivityInputs:
    table, options, seed = comparer.table, comparer.options, averages.models.run.seed
    rows, owners, target = averages.models.outcome.cohort, table.owners, Population(options.target)
    most = np.clip(_KEPT_CELLS // (len(owners) + 1), _FEWEST_KEPT_ROWS, _MOST_KEPT_ROWS)
    kept = rows.balanced(int(most), np.random.default_rng(seed))
    benchmark = options.benchmark
    if benchmark is None:
        strongest = dict.fromkeys(owners[j] for j in np.argsort(-_strengths(kept), kind="stable"))
        benchmark = tuple(strongest)[:_USUAL_BENCHMARKS]
    return SensitivityInputs(
        difference=difference[:3],
        bias_scale=table.units.scale * float(np.sqrt(_bound_factors(averages, target).prod())),
        cohort=replace(kept, group=None, index=np.arange(len(kept))),
        owners=tuple(owners),
        label_owners=tuple(table.label_owners),
        treatment=table.treatment,
        target=options.target,
        config=config,
        seed=seed,
        benchmark=benchmark,
    )


def _bound_factors(averages: Averages, target: Population) -> np.ndarray:
    """The outcome's remaining variance, and the mean square of the weights."""
    rows, pair = averages.rows, averages.models.treatment.pair
    if rows.dose is None:
        # The weights that rows could have had are far steadier than those that they happen to have.
        squares = np.zeros(len(rows))
        for arm in pair:
            moved, chance = replace(rows, arm=np.full(len(rows), arm)), averages.scores[:, arm]
            weights = averages.weigh(moved, averages.scores, target)[1][:, arm]
            squares += chance * (weights / (chance @ weights)) ** 2
    else:
        squares = np.diff(averages.estimator_weights(target)[0][:, pair])[:, 0] ** 2
    noise = np.average(averages.left_out**2, weights=rows.weight)
    return np.array([noise, (squares / rows.weight).sum() * rows.weight.sum()])


def _strengths(rows: Cohort) -> np.ndarray:
    """A rough guide: each input's covariance with the treatment times that with the outcome."""
    x = (rows.x - rows.x.mean(0)) / rows.x.std(0).clip(1e-12)
    covariances = np.abs(np.einsum("rx,rk->kx", x, np.column_stack([rows.exposure, rows.y])))
    return covariances[:-1].max(0) * covariances[-1]


def _bias(scale: float, outcome_share: float, treatment_share: float) -> float:
    return scale * math.sqrt(outcome_share * treatment_share / max(1 - treatment_share, 1e-300))
