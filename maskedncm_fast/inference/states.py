"""Matches the states that a user names with those of a column."""

import math
import numbers
import operator
from typing import Any

import numpy as np
import pandas as pd

from .._core.errors import QueryError, listing, suggestion
from ..data.discrete.scales import cuts_of, has_knots, is_measured
from .query import Condition

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TRUTH = {"true": 1, "false": 0}


def number_in(label: Any) -> float | None:
    """The finite number that a label is or spells, if any. Whole numbers stay exact."""
    if isinstance(label, numbers.Integral | np.bool_):
        return int(label)
    text = str(label).strip().lower()
    if text in _TRUTH:
        return _TRUTH[text]
    for number in () if "_" in text else (int, float):
        try:
            value = number(text)
        except ValueError:
            continue
        return value if isinstance(value, int) or math.isfinite(value) else None
    return None


def labels_of(states: pd.Index) -> list[Any]:
    # Widened directly, float32 states would gain digits that the user never typed.
    is_narrow = states.dtype == np.float32
    return [float(str(state)) for state in states.to_numpy()] if is_narrow else states.tolist()


def state_code(name: str, wanted: Any, states: pd.Index) -> int:
    """1, 1.0 and "1" are one state, unless the column holds more than one of them."""
    if is_measured(states):
        raise QueryError(
            f"{name!r} is a continuous outcome here, so it cannot be set to {wanted!r}. Cut it "
            "with `bins`, and set it to a bin in a query of its own."
        )
    labels, number = labels_of(states), number_in(wanted)
    is_text = isinstance(wanted, str)
    closeness = {
        code: (isinstance(label, str) == is_text, str(label) == str(wanted))
        for code, label in enumerate(labels)
        if str(label) == str(wanted)
        or (number is not None and number_in(label) == number)
        or (isinstance(label, pd.Timestamp) and str(label) == f"{wanted} 00:00:00")
    }
    if not closeness:
        raise QueryError(
            f"{name!r} never has the state {wanted!r} in the data. {suggestion(wanted, labels)}"
        )
    closest = max(closeness.values())
    best = [code for code, own in closeness.items() if own == closest]
    if len(best) > 1:
        raise QueryError(
            f"{wanted!r} could be any of the states {listing(labels[code] for code in best)} of "
            f"{name!r}. Write the one that you mean exactly, in quotes."
        )
    return best[0]


def state_numbers(name: str, states: pd.Index, purpose: str) -> np.ndarray:
    if is_measured(states) and not has_knots(states):
        raise QueryError(
            f"{purpose} needs the values of {name!r}, and this model keeps only how they compare "
            f"with {listing(cuts_of(states).tolist())}. Call `bound` with this query."
        )
    labels = labels_of(states)
    found = [number_in(label) for label in labels]
    if None in found:
        raise QueryError(
            f"{purpose} needs numbers, but {name!r} has the state {labels[found.index(None)]!r}. "
            f"Ask about a set of states instead, as in {name} in {{a, b}}."
        )
    return np.array(found, float)


def cut_of(condition: Condition) -> float:
    """The number above which a comparison's truth changes, or NaN if the condition has none."""
    threshold = number_in(condition.values[0]) if condition.relation in _COMPARISONS else None
    if threshold is None:
        return math.nan
    is_below = condition.relation in ("<", ">=")
    return math.nextafter(threshold, -math.inf) if is_below else float(threshold)


def _measured_states_meeting(condition: Condition, states: pd.Index) -> np.ndarray:
    if (cut := cut_of(condition)) not in cuts_of(states):
        raise QueryError(
            f"{condition} cannot be answered here: {condition.name!r} is continuous, and is kept "
            "only as the query that `bound` was given needs it. Compare it with a number, as in "
            f"P({condition.name} > 10 | ...), in a query of its own."
        )
    is_above = np.asarray(states if has_knots(states) else states.right) > cut
    return is_above if condition.relation.startswith(">") else ~is_above


def states_meeting(condition: Condition, states: pd.Index) -> np.ndarray:
    """Whether each state meets the condition."""
    if is_measured(states):
        return _measured_states_meeting(condition, states)
    name, wanted = condition.name, condition.values[0]
    if condition.relation not in _COMPARISONS:
        listed = np.zeros(len(states), bool)
        listed[[state_code(name, value, states) for value in condition.values]] = True
        return listed if condition.relation == "in" else ~listed
    compare = _COMPARISONS[condition.relation]
    is_numeric = all(number_in(label) is not None for label in labels_of(states))
    if isinstance(states, pd.CategoricalIndex) and states.ordered and not is_numeric:
        return compare(states.codes, state_code(name, wanted, states.categories))
    values = state_numbers(name, states, f"Unless the column is an ordered category, {condition}")
    if (threshold := number_in(wanted)) is None:
        raise QueryError(f"{condition} compares the numbers in {name!r} with text. Give a number.")
    return compare(values, threshold)
