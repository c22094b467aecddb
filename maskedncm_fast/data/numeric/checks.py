"""Warnings about a table's rows that both `discover` and `effect` give."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..._core.errors import WarningLog
from .table import NumericTable

_FEWEST_VALUES = 30  # in a column whose values could each belong to one row


def warn_of_extremes(table: NumericTable, warnings: WarningLog, harm: str) -> None:
    for column in table.columns:
        extreme = max(column.low, column.high, key=lambda value: abs(value - column.mean))
        if (
            not column.levels
            and abs(extreme - column.mean) / column.scale > (table.rows / 2) ** 0.5
        ):
            warnings.add(
                f"The single value {extreme:g} holds most of the variance of column "
                f"{column.name!r}, which can {harm}. Correct that row, name the value in "
                "`na_values`, or take the column's logarithm."
            )


def warn_of_copied_rows(table: NumericTable, warnings: WarningLog, harm: str) -> None:
    if copied_rows(list(table.sample.T)).any():
        warnings.add(
            "Many rows are exact copies of others, in measurements too fine to agree by chance. "
            f"Each counts as new evidence, which {harm}. If they come from a join, a resample or "
            "a survey's weights, use each row once."
        )


def copied_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Which rows repeat an earlier one. None does if repeats are few, or the values are coarse.

    Values are fine when one column tells most distinct rows apart, and the others do so again.
    """
    none, counts = np.zeros(len(columns[0]), dtype=bool), []
    for column in columns:
        counts.append(len(pd.unique(column)))
        if counts[-1] > len(column) / 1.1:
            return none
    if max(counts) < _FEWEST_VALUES:
        return none
    others = pd.DataFrame(dict(enumerate(columns)), copy=False)
    finest = others.pop(counts.index(max(counts)))
    rows = pd.DataFrame({"finest": finest, "rest": pd.util.hash_pandas_object(others, index=False)})
    copies = rows.duplicated().to_numpy()
    distinct, repeated = (~copies).sum(), len(rows[copies].drop_duplicates())
    return copies if rows.nunique().min() >= 0.8 * distinct and repeated >= 0.1 * distinct else none
