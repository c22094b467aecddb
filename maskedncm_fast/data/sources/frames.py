"""What a job's `data` argument may be."""

import os
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import DataError
from .arrow import check_cells
from .cells import join
from .files import file_chunks
from .matching import absent_column, match_columns
from .memory import frame_of, memory_frame
from .table_file import ReadLog, TableFile


def as_table_file(data: Any) -> TableFile | None:
    """`data` as a TableFile, or None when it is not on disk."""
    if isinstance(data, str | os.PathLike):
        return TableFile(data)
    return data if isinstance(data, TableFile) else None


def read_frame(
    data: Any,
    *,
    columns: Collection[str] | None = None,
    names: Any = None,
    reading: ReadLog | None = None,
) -> pd.DataFrame:
    """`data` as a DataFrame whose column names are distinct text, without copying its values.

    With `columns`, the others are left out. Any that the table lacks are for the caller to report.
    `names` is for a table that has none.
    """
    reading = reading or ReadLog()
    if file := as_table_file(data):
        pieces, cells = defaultdict(list), 0
        for chunk in file_chunks(file, columns, names, reading, whole=True):
            for name, values in chunk.items():
                pieces[name].append(values)
                cells += len(values)
            check_cells(cells)
        frame = frame_of({name: join(pieces.pop(name)) for name in list(pieces)})
    else:
        frame = memory_frame(data, columns, names, reading)
    if frame.empty:
        check_not_empty(columns, reading)
    return frame


def read_table(
    data: Any, *, columns: Collection[str] | None = None, names: Any = None
) -> pd.DataFrame:
    """The table that the jobs see in `data`: a path, a TableFile, or any table that they take.

    Args:
        columns: The columns to read. By default, all.
        names: The names of the columns, for an array or a file without a header.
    """
    wanted = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    reading = ReadLog()
    frame = read_frame(data, columns=wanted, names=names, reading=reading)
    for name in wanted or ():
        if name not in frame:
            raise absent_column(name, wanted or (), reading)
    if as_table_file(data):  # small types save the jobs time, but would overflow in users' sums
        frame = frame.astype({name: np.int64 for name in frame if frame[name].dtype == np.int8})
    return frame


def check_not_empty(columns: Collection[str] | None, reading: ReadLog) -> None:
    """For a read that gave no rows: raises, unless that is for lack of any of the `columns`."""
    if not reading.header or match_columns(reading.header, columns, ReadLog()):
        raise DataError("The table is empty. Give one with a header and at least one row.")
