"""Warns when some kinds of row almost never get a level of the treatment that is compared."""

from collections.abc import Sequence

import numpy as np

from ..._core.errors import WarningLog, listing
from ..cohort import Cohort
from ..doubly_robust import Averages
from ..regression.propensity import DoseDensity
from ..table import EffectTable

# (A chance of one arm, the share of rows that may fall below it), for two arms of equal size.
_LIMITS = ((0.05, 0.1), (0.02, 0.025))
# A dose this many sds from a row's expected one is out of reach for it.
_FARTHEST_DOSE, _MOST_OUT_OF_REACH = 3.0, 0.1
_WIDEST_GAP = 0.5  # in sds of the dose


def check_overlap(
    table: EffectTable, averages: Averages, target: str, caused: Sequence[str], warnings: WarningLog
) -> None:
    """`caused` are the covariates that look caused by the treatment."""
    name, assignment = table.treatment.name, averages.models.assignment
    if isinstance(assignment, DoseDensity):
        _check_gaps(table, warnings)
        is_far = np.abs(averages.scores - assignment.levels) > _FARTHEST_DOSE * assignment.sd
        shares = np.average(is_far, 0, table.rows.weight)
        doses = [table.treatment.levels[j] for j in np.flatnonzero(shares > _MOST_OUT_OF_REACH)]
        if not doses:
            return
        fault = f"up to {shares.max():.0%} of rows almost never get {name!r} near {listing(doses)}"
        remedy = "choose doses nearer the middle with `at`"
    else:
        if not (share := _unmatched_share(table, averages.scores, target)):
            return
        whose = "rows" if target == "all" else f"the {target} rows"
        fault = f"{share:.0%} of {whose} have next to no chance of another level of {name!r}"
        answerable = next(
            other
            for other in ("treated", "control", "overlap")
            if not _unmatched_share(table, averages.scores, other)
        )
        remedy = f"pass target={answerable!r}, which leaves out the rows that have no match"
    unlike = _most_unlike(averages.models.outcome.cohort, table.owners)
    advice = f"If the treatment can change any of those, leave it out. Otherwise {remedy}."
    if blamed := [own for own in unlike if own in caused]:
        advice = f"Leave out {listing(blamed)}, which the treatment seems to cause."
    warnings.add(
        f"Poor overlap: {fault}, so their effects are extrapolated. The levels differ most in "
        f"{listing(unlike)}. {advice}"
    )


def _check_gaps(table: EffectTable, warnings: WarningLog) -> None:
    treatment, given = table.treatment, table.rows.exposure
    for level, dose in enumerate(treatment.doses):
        if np.abs(given - dose).min() > _WIDEST_GAP:
            warnings.add(
                f"No row has a dose near {treatment.describe(level)}, so the mean there is "
                "interpolated, which the data cannot check. Choose doses that occur with `at`."
            )


def _unmatched_share(table: EffectTable, chances: np.ndarray, target: str) -> float:
    """The share of the target with next to no chance of some arm, or zero if that is tolerable."""
    rows, shown, weights = table.rows, list(table.treatment.shown), table.rows.weight
    if target == "overlap":
        return 0.0
    if target != "all":
        own = getattr(table.treatment, target)
        weights, shown = weights * (rows.arm == own), [arm for arm in shown if arm != own]
    for chance, allowed in _LIMITS:
        # A treatment that is rare for everyone alike is no failure of overlap.
        is_unmatched = (chances < 2 * chance * rows.shares)[:, shown].any(1)
        if (share := float(np.average(is_unmatched, weights=weights))) > allowed:
            return share
    return 0.0


def _most_unlike(rows: Cohort, owners: list[str]) -> list[str]:
    side = rows.arm if rows.dose is None else rows.dose > np.median(rows.dose)
    parts = [rows.x[side == own] for own in np.unique(side)]
    means, sds = np.stack([x.mean(0) for x in parts]), np.stack([x.std(0) for x in parts])
    gaps = np.hypot(np.ptp(means, axis=0), np.ptp(sds, axis=0)) / (rows.x.std(0) + 1e-12)
    worst = [owners[j] for j in np.argsort(-gaps, kind="stable") if gaps[j] >= gaps.max() / 2]
    return list(dict.fromkeys(worst))[:3]
