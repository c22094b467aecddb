"""Covariates with many labels, and numbers that act like labels, such as a numbered site."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from .cohort import Cohort, sums_by
from .inputs import LabelInputs
from .regression.algebra import Cholesky, gram, product
from .regression.basis import Ramps

_MOST_INDICATORS = 1000  # over all columns
_LEAST_ROWS_PER_VALUE = 3
_OUTCOME_Z, _TREATMENT_Z = 4.0, 2.5


def label_inputs(columns: Mapping[str, np.ndarray], cohort: Cohort) -> tuple[LabelInputs, ...]:
    """`columns` have a value for each row of the cohort."""
    found = []
    for name, column in columns.items():
        values, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        means = _means_by(codes, cohort.exposure, cohort.weight)
        means -= means[codes].mean(0)
        means /= means[codes].std(0).clip(0.1 * cohort.exposure.std(0))
        commonest = np.argsort(-counts, kind="stable")[: max(_MOST_INDICATORS // len(columns), 1)]
        indicator = np.full(len(values), -1)
        indicator[commonest] = np.arange(len(commonest))
        found.append(LabelInputs(name, values, means, indicator))
    return tuple(found)


def settles_treatment(column: np.ndarray, exposure: np.ndarray) -> bool:
    """Whether rows that share a value nearly always share their treatment."""
    codes = pd.factorize(column)[0]
    within = exposure - _means_by(codes, exposure, np.ones(len(codes)))[codes]
    return bool(within.var(0).sum() < 0.02 * exposure.var(0).sum())


def numbers_that_act_like_labels(
    numbers: Mapping[str, np.ndarray], cohort: Cohort, device: str
) -> list[str]:
    """Those whose values each shift both outcome and treatment, beyond any smooth trend."""
    codes = {name: pd.factorize(column)[0] for name, column in numbers.items()}
    codes = {n: own for n, own in codes.items() if own.max() < len(own) / _LEAST_ROWS_PER_VALUE}
    if not codes:
        return []
    ramps = Ramps.between_quantiles(cohort.x)
    bent = ((cohort.x[:, ramps.source] - ramps.start) * ramps.slope).clip(0, 1)
    smooth = np.column_stack([np.ones(len(cohort)), cohort.x, bent])
    treatment = _residuals(smooth, cohort.exposure, device)
    outcome = _residuals(np.hstack([smooth, cohort.exposure]), cohort.y[:, None], device)
    found: list[str] = []
    # Columns that describe the same sites would all be found, so the clearest goes first.
    while clear := {
        name: score
        for name, own in codes.items()
        if (score := _agreement(own, outcome)) > _OUTCOME_Z
        and _agreement(own, treatment) > _TREATMENT_Z
    }:
        found.append(max(clear, key=clear.__getitem__))
        own = codes.pop(found[-1])
        outcome = outcome - _means_by(own, outcome, np.ones(len(own)))[own]
    return found


def _means_by(codes: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return sums_by(codes, values * weights[:, None]) / sums_by(codes, weights)[:, None]


def _residuals(design: np.ndarray, targets: np.ndarray, device: str) -> np.ndarray:
    factor = Cholesky(gram(design, device) + 1e-3 * np.eye(design.shape[1]), device)
    return targets - product(design, factor.solve(product(design.T, targets, device)), device)


def _agreement(codes: np.ndarray, residuals: np.ndarray) -> float:
    """The z-score of the products of residuals that share a code. Uneven noise does not sway it."""
    sums, squares, fourths = (sums_by(codes, residuals**power) for power in (1, 2, 4))
    variances = 2 * (squares**2 - fourths).sum(0).clip(1e-20)
    return float(((sums**2 - squares).sum(0) / np.sqrt(variances)).max())
