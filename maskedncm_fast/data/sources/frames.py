"""What a job's `data` argument may be."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import DataError, QuietWarningLog
from .arrow import check_cells
from .cells import join
from .files import Part, file_chunks
from .matching import absent_column, match_columns
from .memory import frame_of, memory_frame
from .table_file import ReadLog, TableFile

_SLICE_CELLS = 2**22


def as_table_file(data: Any) -> TableFile | None:
    """`data` as a TableFile, or None when it is not on disk."""
    if isinstance(data, str | os.PathLike):
        return TableFile(data)
    return data if isinstance(data, TableFile) else None


def read_frame(
    data: Any,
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


def iter_frames(
    data: Any,
    columns: Collection[str] | None = None,
    names: Any = None,
    reading: ReadLog | None = None,
    part: Part | None = None,
) -> Iterator[pd.DataFrame]:
    """The rows of a file, a folder or a table in memory, a few million cells at a time.

    `part` narrows a file or a folder to one of its parts. A column's type can differ between the
    chunks of a text file. When the table has none of the `columns`, there is one empty frame.
    """
    reading = reading or ReadLog()
    file = as_table_file(data)
    if file is None:
        frame = read_frame(data, columns=columns, names=names, reading=reading)
        step = max(_SLICE_CELLS // max(frame.shape[1], 1), 1024)
        yield from (frame.iloc[start : start + step] for start in range(0, len(frame) or 1, step))
        return
    is_empty = True
    for chunk in file_chunks(file, columns, names, reading, part=part):
        is_empty = False
        yield frame_of(chunk)
    if is_empty and part is None:  # other parts may have rows
        check_not_empty(columns, reading)
        yield pd.DataFrame()


@dataclass(frozen=True, eq=False)
class OpenTable:
    """A table whose header has been read, and whose rows have not."""

    data: Any  # to read from in place of the original, which may have been a stream
    header: list[str]
    found: list[str]  # the wanted names that match a column


def open_table(data: Any, wanted: Collection[str], names: Any = None) -> OpenTable:
    """The `wanted` names help to find the header among a file's first rows."""
    log, file = ReadLog(QuietWarningLog()), as_table_file(data)
    if file and not os.path.isfile(file.path) and not os.path.isdir(file.path):
        data, file, names = read_frame(file, None, names), None, None
    if file:
        first = next(file_chunks(file, wanted, names, log), {})
        return OpenTable(data, log.header, list(first))
    if not hasattr(data, "columns") and hasattr(data, "__arrow_c_stream__"):
        data = read_frame(data)
    memory_frame(data, (), names, log)
    return OpenTable(data, log.header, list(match_columns(log.header, wanted, log)))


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
