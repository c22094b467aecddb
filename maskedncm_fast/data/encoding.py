"""Turns one column's labels into codes."""

import numpy as np
import pandas as pd

from .. import _native
from .._core.backend import ChosenBackend
from .._core.errors import DataError

MOST_STATES = 2**16
_MOST_FRACTIONAL_STATES = 32


def encode_column(
    name: str, column: pd.Series, slot: np.ndarray, backend: ChosenBackend
) -> tuple[pd.Index, np.ndarray]:
    """The sorted states, and each row's code. The codes are `slot` itself when they went there."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _encode_categorical(name, column, slot, backend)
    if backend == "native" and (states := _encode_small_numbers(column, slot)) is not None:
        _refuse_continuous(name, states, len(column))
        return states, slot
    codes, states = pd.factorize(column)
    _refuse_missing(name, codes < 0)
    _refuse_continuous(name, states, len(column))
    return _sorted(states, codes)


def _encode_small_numbers(column: pd.Series, slot: np.ndarray) -> pd.Index | None:
    dtype = column.dtype
    if slot.dtype != np.uint8 or not isinstance(dtype, np.dtype) or not dtype.isnative:
        return None
    if dtype.char not in "?bBhHiIlqfd":
        return None
    values = np.require(column.to_numpy(), requirements="CA")
    found = np.empty(256, np.int64)
    numbers = values.view(np.uint8) if values.dtype == bool else values
    count = int(_native.call("encode_small_numbers", numbers, slot, found))
    return pd.Index(found[:count].astype(dtype)) if count else None


def _encode_categorical(
    name: str, column: pd.Series, slot: np.ndarray, backend: ChosenBackend
) -> tuple[pd.Index, np.ndarray]:
    positions = column.cat.codes
    used = _encode_small_numbers(positions, slot) if backend == "native" else None
    codes = slot
    if used is None:
        codes, used = pd.factorize(positions, sort=True)
    if used[0] < 0:
        _refuse_missing(name, positions.to_numpy() < 0)
    _refuse_too_many(name, len(used))
    states = column.cat.categories[used]
    if column.cat.ordered:
        ordered = pd.CategoricalIndex(states, dtype=column.dtype)
        return ordered, codes if codes is slot else codes.astype(_code_type(len(states)))
    if codes is slot and states.dtype != object and states.is_monotonic_increasing:
        return states, slot
    return _sorted(states, codes)


def _sorted(states: pd.Index, codes: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    try:
        order = states.argsort()
    except TypeError:  # numbers beside text
        order = np.argsort([f"{type(state).__name__} {state}" for state in states])
    return states[order], np.argsort(order).astype(_code_type(len(states)))[codes]


def _code_type(states: int) -> type:
    return np.uint8 if states <= 256 else np.uint16


def _refuse_missing(name: str, is_missing: np.ndarray) -> None:
    if is_missing.any():
        raise DataError(
            f"The column {name!r} has {is_missing.sum():,} missing values, the first in row "
            f"{is_missing.argmax() + 1}. Drop those rows, or give them a state of their own."
        )


def _refuse_too_many(name: str, states: int) -> None:
    if states > MOST_STATES:
        raise DataError(
            f"The column {name!r} has {states:,} states, and the limit is {MOST_STATES:,}. "
            "Group them into fewer."
        )


def _refuse_continuous(name: str, states: pd.Index, rows: int) -> None:
    numbers = states.infer_objects()
    is_float = numbers.dtype.kind == "f"
    if is_float and np.isinf(numbers.to_numpy(float)).any():
        raise DataError(f"The column {name!r} holds an infinity. Replace it, or drop those rows.")
    if is_float and (numbers.to_numpy(float) % 1).any():
        most = min(_MOST_FRACTIONAL_STATES, max(5, rows // 2))
    else:
        most = max(100, rows // 2)
    if len(states) > most:
        raise DataError(
            f"The column {name!r} looks continuous or like an identifier: it has {len(states):,} "
            f"different values in {rows:,} rows. Cut it into bins or, if each value really is a "
            "state, make it a pandas category."
        )
    _refuse_too_many(name, len(states))
