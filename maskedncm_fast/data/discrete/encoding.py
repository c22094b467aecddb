"""Turns one column's labels into codes."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ..._core.backend import ChosenBackend
from ..._core.errors import DataError, listing
from ...kernels.small_numbers import encode_small_numbers, states_of_codes

MOST_STATES = 2**16
MISSING_STATE = "missing"
_MOST_FRACTIONAL_STATES = 32
_MOST_SURE_STATES = 100  # so few whole numbers are states, however few the rows


def encode_column(
    name: str, column: pd.Series, slot: np.ndarray, backend: ChosenBackend, rows: int | None = None
) -> tuple[pd.Index, np.ndarray]:
    """The sorted states, and each row's code.

    The codes are `slot`, the column's own memory or a new array, and are not to be written to.
    `rows` is how many the column stands for, when it is weighted or one chunk of many.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _encode_categorical(name, column, slot, backend)
    if backend == "native" and (encoded := _encode_small_numbers(column, slot)):
        if len(encoded[0]) > _MOST_SURE_STATES:
            refuse_continuous(name, encoded[0], rows or len(column))
        return encoded
    try:
        codes, states = pd.factorize(column.astype("f4") if column.dtype == "f2" else column)
    except (TypeError, NotImplementedError):
        raise DataError(
            f"The column {name!r} holds lists or other objects. Give one label in each cell."
        ) from None
    _refuse_missing(name, codes < 0)
    refuse_continuous(name, states, rows or len(column))
    return sort_states(states, codes)


def encode_with_missing_state(
    name: str, column: pd.Series, slot: np.ndarray, backend: ChosenBackend, rows: int | None = None
) -> tuple[pd.Index, np.ndarray]:
    """As `encode_column`, with one more state, the last, for the missing values."""
    present = column.notna().to_numpy()
    labels: list[Any] = []
    codes = np.empty(0, np.uint8)
    if count := int(present.sum()):
        states, codes = encode_column(name, column[present], slot[:count], backend, rows)
        labels = plain_states(states).tolist()
    if MISSING_STATE in labels:
        raise DataError(
            f"The column {name!r} has blanks and a state called {MISSING_STATE!r}, which is what "
            "the blanks would be called. Add it to `na_values` to join them, or rename it."
        )
    refuse_too_many(name, len(labels) + 1)
    filled: np.ndarray = np.full(len(column), len(labels), code_type(len(labels) + 1))
    filled[present] = codes
    return pd.Index([*labels, MISSING_STATE], dtype=object), filled


def plain_states(states: pd.Index) -> pd.Index:
    """States as a clean table would have them: 1 for the 1.0 that a blank beside it makes."""
    states = states.infer_objects() if states.dtype == object else states
    if states.dtype.kind == "f":
        numbers = states.to_numpy(float)
        is_whole = not (numbers % 1).any() and np.abs(numbers).max() < 2**53
        return states.astype(np.int64) if is_whole else states
    return states.astype(np.int64) if states.dtype == np.int8 else states


def _encode_small_numbers(
    column: pd.Series | np.ndarray, slot: np.ndarray
) -> tuple[pd.Index, np.ndarray] | None:
    dtype = column.dtype
    if not isinstance(dtype, np.dtype) or not dtype.isnative or dtype.char not in "?bBhHiIlqfd":
        return None
    values = np.asarray(column.array if isinstance(column, pd.Series) else column)
    if not values.flags.c_contiguous or not values.flags.aligned:
        values = values.copy()
    if dtype.itemsize == 1:
        codes = values.view(np.uint8)
        count = states_of_codes(codes)
        if count > 0 and (dtype.kind != "b" or count <= 2):
            return _counting_numbers(count, dtype).view(), codes
    found = encode_small_numbers(values.view(np.uint8) if values.dtype == bool else values, slot)
    return (pd.Index(found.astype(dtype)), slot) if len(found) else None


@cache
def _counting_numbers(count: int, dtype: np.dtype) -> pd.Index:
    return pd.Index(np.arange(count).astype(dtype))


def _encode_categorical(
    name: str, column: pd.Series, slot: np.ndarray, backend: ChosenBackend
) -> tuple[pd.Index, np.ndarray]:
    positions, categories = column.array.codes, column.dtype.categories
    small = _encode_small_numbers(positions, slot) if backend == "native" else None
    used, codes = small or pd.factorize(positions, sort=True)[::-1]
    if used[0] < 0:
        _refuse_missing(name, positions < 0)
    refuse_too_many(name, len(used))
    states = categories if len(used) == len(categories) else categories[used]
    if column.dtype.ordered:
        ordered = pd.CategoricalIndex(states, dtype=column.dtype)
        return ordered, codes.astype(code_type(len(states)), copy=False)
    return sort_states(states, codes)


def sort_states(states: pd.Index, codes: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    try:
        order = states.argsort()
    except TypeError:  # numbers beside text
        order = np.argsort([f"{type(state).__name__} {state}" for state in states])
    kind = code_type(len(states))
    if (order[1:] > order[:-1]).all():
        return states, codes.astype(kind, copy=False)
    return states.take(order), np.argsort(order).astype(kind).take(codes)


def code_type(states: int) -> type:
    return np.uint8 if states <= 256 else np.uint16


class MissingValuesError(DataError):
    """A column has missing values, and nothing says what to do with them."""


class ContinuousError(DataError):
    """A column has too many different values for each to be a state."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


def _refuse_missing(name: str, is_missing: np.ndarray) -> None:
    if is_missing.any():
        raise missing_values(name, int(is_missing.sum()), int(is_missing.argmax()))


def missing_values(name: str, count: int | None, first_row: int) -> DataError:
    amount = "missing values" if count is None else f"{count:,} missing value{'s' * (count > 1)}"
    return MissingValuesError(
        f"The column {name!r} has {amount} (blank, NA or the like), the first in row "
        f"{first_row + 1:,}. Pass missing='drop' to use only complete rows, or missing='state' to "
        "make them a state of their own (--missing)."
    )


def refuse_too_many(name: str, states: int) -> None:
    if states > MOST_STATES:
        raise ContinuousError(
            f"The column {name!r} has {states:,} states, and the limit is {MOST_STATES:,}. "
            "Group them into fewer.",
            name,
        )


def looks_continuous(distinct: np.ndarray | pd.Index, rows: int) -> bool:
    if distinct.dtype.kind == "f" and (np.asarray(distinct, float) % 1).any():
        return len(distinct) > min(_MOST_FRACTIONAL_STATES, max(5, rows // 2))
    return len(distinct) > max(_MOST_SURE_STATES, rows // 2)


def refuse_continuous(name: str, states: pd.Index, rows: int) -> None:
    numbers = states.infer_objects()
    words = []
    if numbers.dtype.kind == "O" and len(states) > 5:  # one word hides a column of measurements
        parsed = pd.to_numeric(states.astype(object), errors="coerce")
        if 2 * parsed.notna().sum() > len(states):
            numbers, words = parsed.dropna(), states[parsed.isna()].tolist()
    if numbers.dtype.kind == "f" and np.isinf(numbers.to_numpy(float)).any():
        raise DataError(f"The column {name!r} holds an infinity. Replace it, or drop those rows.")
    # Labels such as "1.1" are states because they are text, unless a stray word made them so.
    if looks_continuous(numbers if words else states.infer_objects(), rows):
        among = f" It also holds {listing(words, 3)}: see `na_values`." if words else ""
        raise ContinuousError(
            f"The column {name!r} looks continuous or like an identifier: it has {len(states):,} "
            "different values. Cut it with `bins` (--bins) or, if each value really is a state, "
            f"make it a pandas category.{among}",
            name,
        )
    refuse_too_many(name, len(states))
