"""Groups equal rows of codes."""

from collections.abc import Sequence

import numpy as np

_SPAN_PER_ROW = 8  # up to which keys are numbered through a table, which beats sorting them


def group_rows(
    columns: Sequence[np.ndarray] | np.ndarray, sizes: Sequence[int], rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows in sorted order. Returns each row's number, and one row of each."""
    key, span = np.zeros(rows, np.int64), 1
    for column, size in zip(columns, sizes, strict=True):
        if span > rows and span * size > _SPAN_PER_ROW * rows:
            key, span = _renumber(key, span)
        key *= size
        key += column
        span *= size
    key, span = _renumber(key, span)
    examples = np.empty(span, np.int64)
    examples[key] = np.arange(rows)
    return key, examples


def _renumber(key: np.ndarray, span: int) -> tuple[np.ndarray, int]:
    if span > _SPAN_PER_ROW * len(key):
        distinct, numbers = np.unique(key, return_inverse=True)
        return numbers, len(distinct)
    present = np.zeros(span, bool)
    present[key] = True
    numbers = np.cumsum(present) - 1
    return numbers[key], int(numbers[-1]) + 1
