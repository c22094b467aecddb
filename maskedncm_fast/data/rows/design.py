"""How the rows were drawn: frequency weights, sampling weights and clusters.

Each function takes a Series whose index counts the table's rows from 0, for its errors to cite.
"""

from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import DataError
from ..options import column_named_by


def values_for_rows(option: str, given: Any, frame: pd.DataFrame, first_row: int) -> pd.Series:
    """The column that an option names, or the values that it holds."""
    numbers = pd.RangeIndex(first_row, first_row + len(frame))
    if (name := column_named_by(given)) is not None:
        return frame[name].set_axis(numbers)
    is_labelled = isinstance(given, pd.Series) and len(given) == len(frame)
    if is_labelled and not given.index.equals(frame.index):
        raise DataError(
            f"`{option}` has another index than the table. Align them, or give an array."
        )
    values = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    if values.shape != (len(frame),):
        raise DataError(
            f"`{option}` has the shape {values.shape}, but the table has {len(frame):,} rows. Give "
            "one value for each, or the name of a column."
        )
    return pd.Series(values, numbers)


def frequencies(values: pd.Series) -> np.ndarray:
    """How many times each row counts, as float64."""
    what = "`weights`" if values.name is None else f"The weights column {values.name!r}"
    if values.dtype.kind in "mMc":
        raise DataError(f"{what} must hold counts, not {values.dtype}.")
    meaning = "Each weight is how many times its row was seen: 0, 1, 2 and so on."
    counts = _non_negative(values, what, meaning)
    if (is_fraction := counts % 1 > 0).any():
        raise DataError(
            f"{what} holds {_first(values, is_fraction)}. Fractional weights are refused as "
            "frequencies, since they would misstate the sample size. Give the whole number of "
            "times that each row was seen. A survey's weights go in `sampling_weights`, which "
            "every job but `discover` takes."
        )
    if counts.sum() >= 2**53:
        raise DataError(f"{what} adds up to 2**53 or more, which cannot be counted exactly.")
    return counts


def sampling_weights(values: pd.Series) -> np.ndarray:
    meaning = "Each is a number of 0 or more: how much of the population its row stands for."
    weights = _non_negative(values, "`sampling_weights`", meaning)
    if len(weights) and not weights.any():
        raise DataError("No row is left, because each of the `sampling_weights` is 0.")
    return weights


def cluster_numbers(labels: pd.Series) -> np.ndarray:
    """From 0, in the order in which the clusters first appear."""
    try:
        numbers, clusters = pd.factorize(labels)
    except TypeError:
        raise DataError("`cluster` must give each row a number or text.") from None
    if (numbers < 0).any():
        row = labels.index[numbers.argmin()] + 1
        raise DataError(f"`cluster` is missing in row {row:,}. Give each row one.")
    if len(clusters) == 1:
        raise DataError(
            "`cluster` puts every row in one cluster, so no error can be estimated. Name a column "
            "with several clusters, or leave `cluster` out."
        )
    return np.asarray(numbers)


def _non_negative(values: pd.Series, what: str, meaning: str) -> np.ndarray:
    parsed = values if values.dtype.kind in "biuf" else values.astype(object)
    numbers = pd.to_numeric(parsed, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    is_valid = np.isfinite(numbers) & (numbers >= 0) & (values.dtype.kind not in "mMc")
    if not is_valid.all():
        raise DataError(f"{what} holds {_first(values, ~is_valid)}. {meaning}")
    return np.asarray(numbers)


def _first(values: pd.Series, is_wrong: np.ndarray) -> str:
    wrong = values[is_wrong].iloc[:1]
    return f"{wrong.tolist()[0]!r} in row {wrong.index[0] + 1:,}"
