"""A table seen as covariates, a binary treatment and an outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.errors import DataError, InputError, listing, suggestion
from ..data.numeric.table import NumericColumn, NumericTable

_LEAST_ROWS, _LEAST_ROWS_PER_ARM, _MOST_INPUTS = 20, 5, 2000
# Pairs of labels whose second plainly means "treated", or "it happened".
_OFF_AND_ON = [
    *[("0", "1"), ("no", "yes"), ("n", "y"), ("off", "on")],
    *[(off, on) for off in ("control", "placebo", "untreated") for on in ("treated", "treatment")],
]


class Rows(NamedTuple):
    x: np.ndarray  # [rows, inputs], as `inputs_from` makes them
    treated: np.ndarray  # bool
    y: np.ndarray  # centred, and of unit variance

    def take(self, chosen: Any) -> "Rows":
        return Rows(self.x[chosen], self.treated[chosen], self.y[chosen])

    def balanced(self, most: int, random: np.random.Generator) -> "Rows":
        """At most `most` rows drawn at random, with the arms as near equal as they can be."""
        if len(self.y) <= most:
            return self
        return self.take(_balanced_choice(self.treated, most, random))


@dataclass(frozen=True, eq=False)
class OutcomeUnits:
    """Turns standardised outcomes back into the user's units."""

    mean: float
    scale: float
    limits: tuple[float, float] | None  # the two values of a binary outcome

    def restore(self, standardised: np.ndarray) -> np.ndarray:
        values = self.mean + self.scale * standardised
        return values.clip(*self.limits) if self.limits else values


class Study:
    """The checked roles of a table's columns, and its rows as numbers."""

    def __init__(self, table: NumericTable, treatment: str, outcome: str, treated: Any) -> None:
        self.table = table
        self._t, self._y = table.names.index(treatment), table.names.index(outcome)
        self._x = [j for j in range(len(table.columns)) if j not in (self._t, self._y)]
        self.treatment, self.outcome = table.columns[self._t], table.columns[self._y]
        self.covariates = tuple(table.columns[j] for j in self._x)

        self._on = _treated_level(self.treatment, treated)
        self.treated_label = self.treatment.levels[self._on]
        self.control_label = self.treatment.levels[1 - self._on]
        second = round(self.treatment.mean * table.rows)
        self.treated_rows = second if self._on else table.rows - second
        self.control_rows = table.rows - self.treated_rows
        self.units, self._y_sign, self.event = _outcome_units(self.outcome)
        self._check_size()

    def chunks(self) -> Iterator[Rows]:
        return map(self.rows_from, self.table.chunks())

    def rows_from(self, values: np.ndarray) -> Rows:
        y = self._y_sign * (values[:, self._y] - self.outcome.mean) / self.outcome.scale
        x = inputs_from(self.covariates, values[:, self._x])
        return Rows(x, values[:, self._t] == self._on, y)

    def sample(self, most: int, random: np.random.Generator) -> Rows:
        """Every row, or `most` of them with the arms as near equal as they can be."""
        counts = (self.control_rows, self.treated_rows)
        wanted = _balanced_choice(np.repeat([False, True], counts), most, random)
        by_arm, seen, parts = np.split(wanted, counts[:1]), [0, 0], []
        for rows in self.chunks():
            kept = np.empty(len(rows.y), dtype=bool)
            for arm in (0, 1):
                own = rows.treated == arm
                start, seen[arm] = seen[arm], seen[arm] + int(own.sum())
                kept[own] = by_arm[arm][start : seen[arm]]
            parts.append(rows.take(kept))
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))

    def _check_size(self) -> None:
        inputs = len(input_owners(self.covariates))
        if inputs > _MOST_INPUTS:
            raise DataError(
                f"The covariates make {inputs:,} inputs, counting one for each label, and the "
                f"limit is {_MOST_INPUTS:,}. Choose fewer with `covariates` or `graph`."
            )
        self.table.require_rows(max(_LEAST_ROWS, len(self.table.columns) + 1), "an effect")
        fewest, label = self.treated_rows, self.treated_label
        if self.control_rows < fewest:
            fewest, label = self.control_rows, self.control_label
        if fewest < _LEAST_ROWS_PER_ARM:
            raise DataError(
                f"The treatment {self.treatment.name!r} is {label!r} in only {fewest} rows, but "
                f"each arm needs at least {_LEAST_ROWS_PER_ARM}. Add rows."
            )


def inputs_from(columns: Sequence[NumericColumn], values: np.ndarray) -> np.ndarray:
    """Standardised numbers, and indicators of labels that do not grow as a label gets rare."""
    owners = input_owners(columns)
    centres = np.array([0 if c.kind == "categorical" else c.mean for c in columns])
    scales = np.array([{"continuous": c.scale, "binary": 0.5}.get(c.kind, 1) for c in columns])
    x = (values - centres) / scales
    if len(owners) > len(columns):
        x = x[:, owners]
        for index, column in enumerate(columns):
            if column.kind == "categorical":
                own, count = owners == index, len(column.levels)
                x[:, own] = 2**0.5 * ((x[:, own] == np.arange(count)) - 1 / count)
    return x


def input_owners(columns: Sequence[NumericColumn]) -> np.ndarray:
    """The column behind each input."""
    widths = [len(c.levels) if c.kind == "categorical" else 1 for c in columns]
    return np.repeat(np.arange(len(columns)), np.array(widths, dtype=int))


def _balanced_choice(treated: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    chosen = np.zeros(len(treated), dtype=bool)
    smaller, larger = sorted((np.flatnonzero(treated), np.flatnonzero(~treated)), key=len)
    first = min(len(smaller), most // 2)
    for arm, count in ((smaller, first), (larger, min(len(larger), most - first))):
        chosen[random.choice(arm, count, replace=False)] = True
    return chosen


def _treated_level(column: NumericColumn, treated: Any) -> int:
    if column.kind != "binary":
        found = f"the levels {listing(column.levels)}" if column.levels else "more than two values"
        raise DataError(
            f"The treatment {column.name!r} has {found}, but it must have exactly two. Keep the "
            "rows of two levels, or recode it."
        )
    if treated is None:
        if (level := _evident_level(column.levels)) is None:
            raise InputError(
                f"The treatment {column.name!r} has the levels {listing(column.levels)}. Say "
                "which is the treated one with `treated`."
            )
        return level
    for key in (str, _plain_text):
        matches = [i for i, level in enumerate(column.levels) if key(level) == key(treated)]
        if len(matches) == 1:
            return matches[0]
    raise InputError(
        f"`treated` is {treated!r}, which {column.name!r} never is. "
        f"{suggestion(treated, column.levels)}"
    )


def _evident_level(levels: Sequence[Any]) -> int | None:
    """Which of two sorted levels is "on": the larger number, or a word such as "yes"."""
    if all(isinstance(level, int | float) for level in levels):
        return 1
    words = tuple(map(_plain_text, levels))
    return 1 if words in _OFF_AND_ON else 0 if words[::-1] in _OFF_AND_ON else None


def _plain_text(label: Any) -> str:
    """Text on which 1, 1.0, "1" and True agree."""
    text = str(label).strip().casefold()
    try:
        return repr(float({"true": "1", "false": "0"}.get(text, text))).removesuffix(".0")
    except ValueError:
        return text


def _outcome_units(column: NumericColumn) -> tuple[OutcomeUnits, int, Any]:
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
    if _evident_level(column.levels) == 0:
        return OutcomeUnits(1 - column.mean, column.scale, (0.0, 1.0)), -1, column.levels[0]
    return OutcomeUnits(column.mean, column.scale, (0.0, 1.0)), 1, column.levels[1]
