"""What a job's `data` argument may be."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import DataError, QuietWarningLog
from ..._core.files import PathLike, existing_path
from .arrow import check_cells
from .cells import join
from .files import file_batches, file_header
from .matching import absent_column, match_columns
from .memory import frame_of, memory_frame, open_in_memory
from .table_file import ReadLog, ReadRequest, TableFile


def as_table_file(data: Any) -> TableFile | None:
    """`data` as a TableFile, or None when it is not on disk."""
    if isinstance(data, str | os.PathLike):
        return TableFile(data)
    return data if isinstance(data, TableFile) else None


@dataclass(frozen=True, eq=False)
class OpenTable:
    """A table whose header has been read, and whose rows have not."""

    data: Any  # to read from in place of the original, which may have been a stream
    header: list[str]
    wanted: Collection[str]

    @property
    def found(self) -> list[str]:
        """The wanted names that match a column."""
        return list(match_columns(self.header, self.wanted, ReadLog()))


def open_table(data: Any, wanted: Collection[str], names: Any = None) -> OpenTable:
    """The `wanted` names help to find the header among a file's first rows."""
    if (file := as_table_file(data)) is None:
        return OpenTable(*open_in_memory(data, names), wanted)
    if existing_path(file.path, DataError).is_fifo():  # whose bytes come only once
        file = replace(file, path=_PipeCopy(file.path))
    request = ReadRequest(file, wanted, names, ReadLog(QuietWarningLog()), is_for_header=True)
    return OpenTable(file, file_header(request), wanted)


class _PipeCopy(os.PathLike[str]):
    """The path of a temporary file, which lasts as long as this object does."""

    def __init__(self, pipe: PathLike) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="copy-of-pipe-")
        with open(os.path.expanduser(pipe), "rb") as source, open(self, "wb") as copy:
            shutil.copyfileobj(source, copy)

    def __fspath__(self) -> str:
        return os.path.join(self._folder.name, "table")


def read_frame(
    data: Any, columns: Collection[str] | None = None, names: Any = None, log: ReadLog | None = None
) -> pd.DataFrame:
    """`data` as a DataFrame whose column names are distinct text, without copying its values.

    With `columns`, the others are left out. Any that the table lacks are for the caller to report.
    `names` is for a table that has none.
    """
    log = log or ReadLog()
    if file := as_table_file(data):
        pieces, cells = defaultdict(list), 0
        for batch in file_batches(ReadRequest(file, columns, names, log, is_held_whole=True)):
            for name, values in batch.items():
                pieces[name].append(values)
                cells += len(values)
            check_cells(cells)
        frame = frame_of({n: join(pieces.pop(n), n in log.text_columns) for n in list(pieces)})
    else:
        frame = memory_frame(data, columns, names, log)
    if frame.empty:
        check_not_empty(columns, log)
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
    log = ReadLog()
    frame = read_frame(data, wanted, names, log)
    if absent := [name for name in wanted or () if name not in frame]:
        raise absent_column(absent[0], wanted or (), log)
    if as_table_file(data):  # small types save the jobs time, but would overflow in users' sums
        frame = frame.astype({name: np.int64 for name in frame if frame[name].dtype == np.int8})
    return frame


def check_not_empty(columns: Collection[str] | None, log: ReadLog) -> None:
    """For a read that gave no rows: raises, unless that is for lack of any of the `columns`."""
    if not log.header or match_columns(log.header, columns, ReadLog()):
        raise DataError(
            f"{log.origin}The table is empty. Give one with a header and at least one row."
        )
