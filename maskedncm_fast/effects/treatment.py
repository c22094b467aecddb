"""The levels of a treatment that are compared: two arms, several, or doses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.errors import DataError, InputError, listing, suggestion
from ..data.numeric.table import NumericColumn
from .options import EffectOptions

_LEAST_ROWS_PER_ARM, _MOST_ARMS = 5, 20
_MOST_NUMBERED_ARMS = 8  # a number with more values than this is a dose
_USUAL_QUANTILES = np.linspace(0.05, 0.95, 10)
_CONTROLS = ("control", "placebo", "untreated", "none")
# Pairs of labels whose second plainly means "treated", or "it happened".
_OFF_AND_ON = [
    *[("0", "1"), ("no", "yes"), ("n", "y"), ("off", "on")],
    *[(off, on) for off in _CONTROLS[:3] for on in ("treated", "treatment")],
]


@dataclass(frozen=True, eq=False)
class Treatment:
    """A mean outcome is estimated at each of `levels`. The whole numbers are places in it."""

    name: str
    levels: tuple[Any, ...]  # every arm's label, or the doses asked for
    shown: tuple[int, ...]
    control: int
    treated: int
    doses: tuple[float, ...]  # `levels` standardised, or nothing where they are arms

    @property
    def pair(self) -> list[int]:
        return [self.control, self.treated]

    @property
    def arms(self) -> int:
        return 1 if self.doses else len(self.levels)

    def pair_only(self) -> "Treatment":
        if not self.doses:
            return replace(self, shown=tuple(self.pair))
        levels, doses = (tuple(own[j] for j in self.pair) for own in (self.levels, self.doses))
        return Treatment(self.name, levels, (0, 1), 0, 1, doses)

    def describe(self, level: int) -> str:
        return f"{self.name!r} = {self.levels[level]!r}"


def read_treatment(column: NumericColumn, values: np.ndarray, options: EffectOptions) -> Treatment:
    """`values` are every row's, as `column` encodes them."""
    distinct, counts = np.unique(values, return_counts=True)
    if column.levels:
        return _arms(column.name, column.levels, counts, options)
    if len(distinct) <= _MOST_NUMBERED_ARMS:
        asked = [*(options.at or ()), options.treated, options.control]
        labels = tuple(map(_tidy, distinct))
        are_held = all(_matches(labels, level) for level in asked if level is not None)
        if are_held and (options.at is None or counts.min() >= _LEAST_ROWS_PER_ARM):
            return _arms(column.name, labels, counts, options)
    return _doses(column, values, options)


def evident_level(levels: Sequence[Any]) -> int | None:
    """Which of two sorted levels is "on": the larger number, or a word such as "yes"."""
    if _are_numbers(levels):
        return 1
    words = tuple(map(_plain_text, levels))
    return 1 if words in _OFF_AND_ON else 0 if words[::-1] in _OFF_AND_ON else None


def _arms(
    name: str, levels: tuple[Any, ...], counts: np.ndarray, options: EffectOptions
) -> Treatment:
    if len(levels) > _MOST_ARMS:
        raise DataError(
            f"The treatment {name!r} has {len(levels):,} labels, and the limit is {_MOST_ARMS}. "
            "Merge some, or keep only the rows of those to compare."
        )
    if counts.min() < _LEAST_ROWS_PER_ARM:
        raise DataError(
            f"The treatment {name!r} is {levels[counts.argmin()]!r} in only {counts.min()} rows, "
            f"but each arm needs at least {_LEAST_ROWS_PER_ARM}. Add rows, or drop those."
        )

    def place(option: str, label: Any) -> int:
        if not (found := _matches(levels, label)):
            raise InputError(
                f"`{option}` gives {label!r}, which {name!r} never is. {suggestion(label, levels)}"
            )
        return found[0]

    control = None if options.control is None else place("control", options.control)
    treated = None if options.treated is None else place("treated", options.treated)
    if options.at is not None:
        shown = [place("at", label) for label in options.at]
    elif len(levels) > 2:
        shown = sorted(range(len(levels)), key=lambda j: _plain_text(levels[j]) not in _CONTROLS)
        if options.target in ("treated", "control") and not _are_numbers(levels):
            _check_target_is_named(name, levels, shown, options)
    elif control is None and treated is None and evident_level(levels) is None:
        raise InputError(
            f"The treatment {name!r} has the levels {listing(levels)}. Say which is the treated "
            "one with `treated`."
        )
    else:
        shown = [1, 0] if evident_level(levels) == 0 else [0, 1]
    return _compared(name, levels, shown, control, treated, ())


def _check_target_is_named(
    name: str, levels: tuple[Any, ...], shown: list[int], options: EffectOptions
) -> None:
    is_evident = options.target == "control" and _plain_text(levels[shown[0]]) in _CONTROLS
    if getattr(options, options.target) is None and not is_evident:
        raise InputError(
            f"The treatment {name!r} has the levels {listing(levels)}. Say whose rows "
            f"target={options.target!r} means with `{options.target}`."
        )


def _doses(column: NumericColumn, values: np.ndarray, options: EffectOptions) -> Treatment:
    if options.target != "all":
        raise InputError(
            f"The treatment {column.name!r} is a dose, so it has no arms for "
            f"target={options.target!r}. Leave `target` out, or cut the dose into levels."
        )
    control = None if options.control is None else _dose("control", options.control, column)
    treated = None if options.treated is None else _dose("treated", options.treated, column)
    if options.at is not None:
        doses = [_dose("at", dose, column) for dose in options.at]
    else:
        digits = 2 - math.floor(math.log10(column.scale))
        if np.ptp(np.quantile(values, _USUAL_QUANTILES, method="lower")) == 0:
            values = np.unique(values)
        usual = np.quantile(values, _USUAL_QUANTILES, method="lower").round(digits)
        doses = [_tidy(dose) for dose in usual.clip(column.low, column.high)]
        if control is None and treated is None and doses[2] < doses[-3]:
            control, treated = doses[2], doses[-3]  # the quartiles
    levels = tuple(dict.fromkeys(dose for dose in (*doses, control, treated) if dose is not None))
    places = (None if dose is None else levels.index(dose) for dose in (control, treated))
    shown = [levels.index(dose) for dose in doses]
    standardised = tuple((dose - column.mean) / column.scale for dose in levels)
    return _compared(column.name, levels, shown, next(places), next(places), standardised)


def _dose(option: str, given: Any, column: NumericColumn) -> float:
    try:
        dose = float(given)
    except (TypeError, ValueError):
        raise InputError(
            f"`{option}` gives {given!r}, but {column.name!r} is a dose. Give a number."
        ) from None
    if not column.low <= dose <= column.high:
        raise InputError(
            f"`{option}` gives the dose {dose:g}, which lies outside the data. Choose doses of "
            f"{column.name!r} from {_tidy(column.low)} to {_tidy(column.high)}."
        )
    return _tidy(dose)


def _compared(
    name: str,
    levels: tuple[Any, ...],
    shown: list[int],
    control: int | None,
    treated: int | None,
    doses: tuple[float, ...],
) -> Treatment:
    """Unless they are given, the control is the first level shown, and the treated the last."""
    if control is None:
        control = next((level for level in shown if level != treated), treated)
    if treated is None:
        treated = next((level for level in shown[::-1] if level != control), control)
    if control is None or treated is None or control == treated:
        raise InputError(
            f"An effect compares two levels of {name!r}, but there is only "
            f"{levels[control or 0]!r} to compare. Give two with `at`, or `treated` and `control`."
        )
    order = tuple(dict.fromkeys([*shown, control, treated]))
    return Treatment(name, levels, order, control, treated, doses)


def _matches(levels: Sequence[Any], label: Any) -> list[int]:
    for key in (str, _plain_text):
        found = [place for place, level in enumerate(levels) if key(level) == key(label)]
        if len(found) == 1:
            return found
    return []


def _are_numbers(levels: Sequence[Any]) -> bool:
    return all(isinstance(level, int | float) for level in levels)


def _tidy(number: float) -> float:
    return int(number) if number == round(number) and abs(number) < 1e15 else float(number)


def _plain_text(label: Any) -> str:
    """Text on which 1, 1.0, "1" and True agree."""
    text = str(label).strip().casefold()
    try:
        return repr(float({"true": "1", "false": "0"}.get(text, text))).removesuffix(".0")
    except ValueError:
        return text
