"""Warns when some kinds of row are almost never treated, or almost always."""

import numpy as np

from .._core.errors import WarningLog, listing
from .study import Rows, Study, input_owners

# (A chance of one arm, the share of rows that may fall below it), for arms of equal size.
_LIMITS = ((0.05, 0.1), (0.02, 0.025))


def check_overlap(study: Study, rows: Rows, propensity: np.ndarray, warnings: WarningLog) -> None:
    share = study.treated_rows / study.table.rows
    for chance, allowed in _LIMITS:
        # A treatment that is rare for everyone alike is no failure of overlap.
        low, high = 2 * chance * share, 1 - 2 * chance * (1 - share)
        extreme = np.mean((propensity < low) | (propensity > high))
        if extreme > allowed:
            warnings.add(
                f"Poor overlap: {extreme:.0%} of rows have a propensity for "
                f"{study.treatment.name!r} under {low:.2g} or over {high:.4g}, so their effects "
                f"are extrapolated. The arms differ most in {listing(_most_unlike(study, rows))}. "
                "Keep only the kinds of row that occur in both arms."
            )
            return


def _most_unlike(study: Study, rows: Rows) -> list[str]:
    treated, control = rows.x[rows.treated], rows.x[~rows.treated]
    differences = np.hypot(treated.mean(0) - control.mean(0), treated.std(0) - control.std(0))
    gaps = np.zeros(len(study.covariates))
    np.maximum.at(gaps, input_owners(study.covariates), differences / (rows.x.std(0) + 1e-12))
    worst = np.argsort(-gaps, kind="stable")[:3]
    return [study.covariates[j].name for j in worst if gaps[j] >= gaps.max() / 2]
