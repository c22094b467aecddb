"""The outcome's own units, and the standardised ones in which it is modelled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.errors import DataError, listing
from ..data.numeric.table import NumericColumn
from .treatment import evident_level


@dataclass(frozen=True, eq=False)
class OutcomeUnits:
    """Turns standardised outcomes back into the user's units."""

    mean: float
    scale: float
    limits: tuple[float, float] | None  # the two values of a binary outcome

    def restore(self, standardised: np.ndarray) -> np.ndarray:
        values = self.mean + self.scale * standardised
        return values.clip(*self.limits) if self.limits else values


def outcome_units(column: NumericColumn) -> tuple[OutcomeUnits, int, Any]:
    """The units, the sign that makes codes rise with them, and the label counted, if any."""
    if column.kind == "continuous":
        return OutcomeUnits(column.mean, column.scale, None), 1, None
    if column.kind == "categorical":
        raise DataError(
            f"The outcome {column.name!r} has the labels {listing(column.levels)}, so it has no "
            "average. Recode it as numbers, or as whether one label occurs."
        )
    if all(isinstance(level, int | float) for level in column.levels):
        low, high = map(float, column.levels)
        span = high - low
        return OutcomeUnits(low + span * column.mean, span * column.scale, (low, high)), 1, None
    if evident_level(column.levels) == 0:
        return OutcomeUnits(1 - column.mean, column.scale, (0.0, 1.0)), -1, column.levels[0]
    return OutcomeUnits(column.mean, column.scale, (0.0, 1.0)), 1, column.levels[1]
