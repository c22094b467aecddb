"""Tables of measurements: continuous, binary and categorical columns, checked and made numeric.

A table is surveyed in one pass over its chunks and keeps only a sample of the rows. Later passes
read the chunks again, so the source may be a file larger than memory.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..._core.errors import (
    DataError,
    InputError,
    QuietWarningLog,
    WarningLog,
    check_choice,
    listing,
)
from ..options import TableOptions
from ..rows.missing_codes import by_column
from ..rows.selection import KeptRows, RowFilter
from ..sources.folders import table_files
from ..sources.frames import as_table_file, read_frame
from ..sources.matching import absent_column
from .survey import MOST_LEVELS, ColumnKind, ColumnSurvey, NumericColumn, find_copies

__all__ = ["ColumnKind", "Missing", "NumericColumn", "NumericTable", "encode_rows", "read_numeric"]

Missing = Literal["error", "drop"]
# Each call starts again from the first row.
FrameSource = Callable[[], Iterable[pd.DataFrame]]

SAMPLE_ROWS = 20_000
_CHUNK_CELLS = 2**20
_MOST_REPEATS = 10**9
_STREAMED_BYTES = 2**24  # a smaller file is read once, and kept


@dataclass(frozen=True, eq=False)
class NumericTable:
    """The usable columns, sorted by name so that no result depends on their order in the data.

    Values are float64 `[rows, columns]`, in the user's units. A binary or categorical column holds
    positions in its `levels`.
    """

    columns: tuple[NumericColumn, ...]
    given_order: tuple[str, ...]  # the same names, as the data had them
    rows: int
    dropped_rows: int
    sample: np.ndarray  # every row in order, or SAMPLE_ROWS of them drawn at random
    source: FrameSource
    notes: tuple[str, ...] = ()  # what the reading options did
    # With a value for each row of `values()`.
    sampling_weights: np.ndarray | None = None  # averaging one
    clusters: np.ndarray | None = None  # numbered from 0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def chunks(self) -> Iterator[np.ndarray]:
        if len(self.sample) == self.rows:
            yield self.sample
            return
        for frame in self.source():
            yield encode_rows(self.columns, frame, "the data")

    def values(self) -> np.ndarray:
        return np.concatenate(list(self.chunks()))

    def require_rows(self, least: int, purpose: str) -> None:
        if self.rows < least:
            raise DataError(
                f"The data has {self.rows:,} usable rows, but {purpose} needs at least {least:,} "
                f"for the columns {listing(self.given_order)}. Add rows, or use fewer columns."
            )


def read_numeric(
    data: Any,
    warnings: WarningLog,
    options: TableOptions | None = None,
    *,
    columns: Sequence[str] | None = None,
    needed: Collection[str] = (),
    categorical: Collection[str] = (),
    most_levels: int = MOST_LEVELS,
) -> NumericTable:
    """Check and survey `columns` of `data`, or all of them.

    A constant, a copy, an identifier or free text is left out with a warning, unless it is
    `needed`, which makes that an error. Numbers in the `categorical` columns are taken as labels.
    A row with the frequency weight n comes n times.
    """
    options = options or TableOptions()
    check_choice("missing", options.missing, ("error", "drop"))
    needed, labelled = _names("needed", needed), _names("categorical", categorical)
    required = None if columns is None else [*_names("columns", columns), *needed]
    # Gaps are always counted, so that one error can name all the columns that have them.
    new_filter = partial(RowFilter, replace(options, missing="drop"), required, ())
    rows, weights, clusters = new_filter(warnings), None, None
    source: FrameSource
    if not options.needs_all_rows and _is_large_file(data):
        first_pass, source = (
            _streamed(data, rows),
            lambda: _streamed(data, new_filter(QuietWarningLog())),
        )
    else:
        kept = rows.apply(read_frame(data, rows.columns, options.names, rows.log))
        first_pass, source = _slices(kept), partial(_slices, kept)
        weights, clusters = _repeated(kept.sampling_weights, kept), _repeated(kept.clusters, kept)

    surveys: dict[str, ColumnSurvey] = {}
    sampler = _Sampler()
    for frame in first_pass:
        surveys = surveys or {
            name: ColumnSurvey(name, name in labelled, most_levels) for name in frame.columns
        }
        for name, survey in surveys.items():
            survey.add(frame[name])
        sampler.add(frame)
    if rows.gaps and options.missing == "error":
        raise DataError(
            f"Values are missing: {by_column(rows.gaps)}, of {rows.rows_read:,} rows. Fill them "
            "in, leave those columns out, or pass missing='drop' to use only complete rows."
        )
    notes = rows.finish()
    unread = [name for name in labelled if name not in rows.log.header]
    if absent := [name for name in [*needed, *unread] if name not in surveys]:
        raise absent_column(absent[0], needed, rows.log)
    usable, sample = _usable_columns(surveys, sampler.rows(), needed, warnings)
    names = {column.name for column in usable}
    return NumericTable(
        columns=tuple(usable),
        given_order=tuple(name for name in surveys if name in names),
        rows=rows.sample_size,
        dropped_rows=rows.rows_dropped,
        sample=sample,
        source=source,
        notes=notes,
        sampling_weights=weights,
        clusters=clusters,
    )


def encode_rows(
    columns: Sequence[NumericColumn], frame: pd.DataFrame, what: str = "the new rows"
) -> np.ndarray:
    """A frame's values in the form of `NumericTable.values`, with columns matched by name."""
    absent = [column.name for column in columns if column.name not in frame.columns]
    if absent:
        raise DataError(f"The columns {listing(absent)} are absent from {what}. Add them.")
    values = np.empty((len(columns), len(frame)))
    for row, column in zip(values, columns, strict=True):
        row[:] = column.encode(frame[column.name], what)
    return values.T


def _names(option: str, names: Any) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"`{option}` must be a list of column names, not {names!r}.")
    return [str(name) for name in names]


def _is_large_file(data: Any) -> bool:
    file = as_table_file(data)
    paths = table_files(file.path) if file else []
    return sum(path.stat().st_size for path in paths) > _STREAMED_BYTES


def _streamed(data: Any, rows: RowFilter) -> Iterator[pd.DataFrame]:
    for frame in rows.batches(data):
        yield from _slices(rows.apply(frame))


def _slices(kept: KeptRows) -> Iterator[pd.DataFrame]:
    """The rows that are kept, each as often as it was seen, a million cells at a time."""
    if kept.sample_size > _MOST_REPEATS:
        raise DataError(f"`weights` adds up to over {_MOST_REPEATS:,} rows. Use fewer.")
    frame = kept.frame if kept.mask is None else kept.frame[kept.mask]
    ends = None if kept.repeats is None else kept.repeats.cumsum()
    step, total = max(_CHUNK_CELLS // max(frame.shape[1], 1), 1024), kept.sample_size
    for start in range(0, total, step):
        if ends is None:
            yield frame.iloc[start : start + step]
        else:
            yield frame.iloc[ends.searchsorted(np.arange(start, min(start + step, total)), "right")]


def _repeated(values: np.ndarray | None, kept: KeptRows) -> np.ndarray | None:
    if values is None or kept.repeats is None:
        return values
    return values.repeat(kept.repeats.astype(np.int64))


def _usable_columns(
    surveys: dict[str, ColumnSurvey], sampled: pd.DataFrame, needed: list[str], warnings: WarningLog
) -> tuple[list[NumericColumn], np.ndarray]:
    """Those that are variables, sorted by name, and their values in the sampled rows."""

    def leave_out(name: str, reason: str) -> None:
        if name in needed:
            raise DataError(f"Column {name!r} {reason}, so it cannot be used. Check the column.")
        warnings.add(f"Column {name!r} {reason}, so it was left out.")

    columns = []
    for name in sorted(surveys):
        if reason := surveys[name].objection(sampled[name]):
            leave_out(name, reason)
        else:
            columns.append(surveys[name].column(warnings))
    sample = encode_rows(columns, sampled, "the data")
    copies = find_copies(columns, sample)
    for copy, original in copies.items():
        if original in needed or copy in needed:
            raise DataError(f"Columns {original!r} and {copy!r} are copies. Remove one of them.")
        leave_out(copy, f"is a copy of {original!r}, up to units or labels")
    kept = [index for index, column in enumerate(columns) if column.name not in copies]
    return [columns[index] for index in kept], sample[:, kept]


class _Sampler:
    """Keeps the rows with the smallest random keys, however they are split into chunks."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._keys = np.empty(0)
        self._frames: list[pd.DataFrame] = []
        self._cutoff = 1.0

    def add(self, frame: pd.DataFrame) -> None:
        keys = self._random.random(len(frame))
        wanted = keys <= self._cutoff
        self._frames.append(frame if wanted.all() else frame[wanted])
        self._keys = np.concatenate([self._keys, keys[wanted]])
        if len(self._keys) > 2 * SAMPLE_ROWS:
            self.rows()

    def rows(self) -> pd.DataFrame:
        frame = pd.concat(self._frames) if len(self._frames) > 1 else self._frames[0]
        if len(frame) > SAMPLE_ROWS:
            self._cutoff = np.partition(self._keys, SAMPLE_ROWS - 1)[SAMPLE_ROWS - 1]
            wanted = self._keys <= self._cutoff
            frame, self._keys = frame[wanted], self._keys[wanted]
        self._frames = [frame]
        return frame
