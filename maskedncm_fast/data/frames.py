"""What a job's `data` argument may be."""

import os
from collections.abc import Collection
from typing import Any

import pandas as pd

from .._core.errors import DataError


def read_frame(data: Any, *, columns: Collection[str] | None = None) -> pd.DataFrame:
    """`data` as a DataFrame whose column names are distinct text, without copying its values.

    With `columns`, the others are left out. Any that the table lacks are for the caller to report.
    """
    if isinstance(data, str | os.PathLike):
        try:
            data = pd.read_csv(data)
        except (OSError, ValueError) as error:
            raise DataError(f"{data} cannot be read as a CSV file: {error}") from None
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"`data` cannot be a {type(data).__name__}. Give a DataFrame or a path.")
    if data.empty:
        raise DataError("The table is empty. Give one with a header and at least one row.")
    wanted = None if columns is None else set(columns)
    kept: dict[str, pd.Series] = {}
    for label, column in data.items():
        if str(label) in kept:
            raise DataError(f"The table has two columns named {str(label)!r}. Rename one.")
        if wanted is None or str(label) in wanted:
            kept[str(label)] = column
    return pd.DataFrame(kept, copy=False)
