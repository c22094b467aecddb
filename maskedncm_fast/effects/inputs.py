"""Turns covariates into the models' inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.numeric.survey import MOST_LEVELS
from ..data.numeric.table import NumericColumn


@dataclass(frozen=True, eq=False)
class LabelInputs:
    """How a column of many labels, or a number that acts like one, enters the models.

    The outcome gets an intercept for each common label. Shrinking those would leave part of the
    confounding, so the label's mean treatment is an input too, which makes the comparison one
    within labels. This is Mundlak's device.
    """

    name: str
    values: np.ndarray  # rising, as the column encodes them
    mean_treatment: np.ndarray  # [values, inputs], standardised
    indicator: np.ndarray  # each value's, or -1

    @property
    def indicators(self) -> int:
        return int(self.indicator.max()) + 1

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A number that was never seen is taken as an average label."""
        place = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        is_seen = self.values[place] == values
        inputs = self.mean_treatment[place] * is_seen[:, None]
        return inputs, np.where(is_seen, self.indicator[place], -1)


def has_many_labels(column: NumericColumn) -> bool:
    return len(column.levels) > MOST_LEVELS


def inputs_from(
    columns: Sequence[NumericColumn], label_inputs: Sequence[LabelInputs], values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs, and which indicator is on for each of `label_inputs`.

    Numbers are standardised, and indicators of a few labels do not grow as a label gets rare.
    """
    widths = [_width(column) for column in columns]
    centres = np.array([0 if c.kind == "categorical" else c.mean for c in columns])
    scales = np.array([{"continuous": c.scale, "binary": 0.5}.get(c.kind, 1) for c in columns])
    x = (values - centres) / scales
    if any(width != 1 for width in widths):
        owners = np.repeat(np.arange(len(columns)), widths)
        x = x[:, owners]
        for index, count in enumerate(widths):
            if count > 1:
                own = owners == index
                x[:, own] = 2**0.5 * ((x[:, own] == np.arange(count)) - 1 / count)
    if not label_inputs:
        return x, np.empty((len(x), 0), dtype=int)
    names = [column.name for column in columns]
    means, labels = zip(
        *(own.encode(values[:, names.index(own.name)]) for own in label_inputs), strict=True
    )
    return np.hstack([x, *means]), np.stack(labels, 1)


def input_owners(
    columns: Sequence[NumericColumn], label_inputs: Sequence[LabelInputs] = ()
) -> list[str]:
    """The name of the column behind each input."""
    plain = [column.name for column in columns for _ in range(_width(column))]
    return plain + [own.name for own in label_inputs for _ in own.mean_treatment.T]


def input_names(columns: Sequence[NumericColumn], label_inputs: Sequence[LabelInputs]) -> list[str]:
    names = []
    for column in columns:
        if _width(column) > 1:
            names += [f"{column.name} = {level}" for level in column.levels]
        elif _width(column):
            names.append(column.name)
    return names + [f"{name} (its labels)" for name in input_owners((), label_inputs)]


def _width(column: NumericColumn) -> int:
    if column.kind != "categorical":
        return 1
    return 0 if has_many_labels(column) else len(column.levels)
