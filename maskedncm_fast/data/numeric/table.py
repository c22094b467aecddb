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

from ..._core.errors import DataError, InputError, WarningLog, check_choice, listing, suggestion
from ..discrete.streaming import can_stream, iter_frames, table_files
from ..rows import MissingCodes, frequencies, weights_column
from ..sources.frames import as_table_file, read_frame
from ..sources.table_file import ReadLog
from .survey import ColumnKind, ColumnSurvey, NumericColumn, find_copies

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

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def chunks(self) -> Iterator[np.ndarray]:
        if len(self.sample) == self.rows:
            yield self.sample
            return
        for frame in self.source():
            yield encode_rows(self.columns, _complete_rows(frame, self.names), "the data")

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
    *,
    columns: Sequence[str] | None = None,
    needed: Collection[str] = (),
    categorical: Collection[str] = (),
    missing: Missing = "error",
    na_values: Any = None,
    names: Any = None,
    weights: Any = None,
) -> NumericTable:
    """Check and survey `columns` of `data`, or all of them.

    A constant, a copy, an identifier or free text is left out with a warning, unless it is
    `needed`, which makes that an error. Numbers in the `categorical` columns are taken as labels.
    `weights` says how many times each row was seen, or names the column that does.
    """
    check_choice("missing", missing, ("error", "drop"))
    needed, labelled = _names("needed", needed), _names("categorical", categorical)
    counted = weights_column(weights)
    wanted = needed if counted is None else [*needed, counted]
    chosen = None if columns is None else [*_names("columns", columns), *wanted]
    codes = MissingCodes(na_values, counted)
    reading = ReadLog(warnings, na_words=codes.words)
    source: FrameSource
    if can_stream(weights, None) and _is_large_file(data):
        source = partial(_streamed, data, chosen, names, reading, codes)
        available = list(next(iter(source())).columns)
    else:
        frame = read_frame(data, columns=chosen, names=names, reading=reading)
        source, available = partial(_slices, frame, codes), list(frame.columns)
    header = list(dict.fromkeys([*reading.header, *available]))
    codes.check_columns(header)
    for name in [*(chosen or wanted), *labelled]:
        if name not in available and (name not in header or name not in labelled):
            raise DataError(f"The data has no column {name!r}. {suggestion(name, header)}")
    if weights is not None:
        if counted is None:
            weights = frequencies(weights, frame)
        source = partial(_repeated, source, weights)
        available = [name for name in available if name != counted]
    codes.counts.clear()  # of the look at the first chunk
    table = _survey(source, available, needed, labelled, missing, warnings)
    if codes.is_given:
        reading.note(codes.note())
    if table.dropped_rows:
        reading.note(f"{table.dropped_rows:,} rows were dropped for missing values.")
    if weights is not None:
        origin = "`weights`" if counted is None else repr(counted)
        reading.note(f"Weighted by {origin}, the rows stand for {table.rows:,}.")
    return replace(table, notes=tuple(reading.notes))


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


def _streamed(
    data: Any, columns: list[str] | None, names: Any, reading: ReadLog, codes: MissingCodes
) -> Iterator[pd.DataFrame]:
    for frame in iter_frames(data, columns, names=names, reading=reading):
        yield from _slices(frame, codes) if len(frame) else [frame]


def _slices(frame: pd.DataFrame, codes: MissingCodes) -> Iterator[pd.DataFrame]:
    step = _chunk_rows(frame)
    for start in range(0, len(frame), step):
        yield codes.masked(frame.iloc[start : start + step])


def _repeated(source: FrameSource, weights: Any) -> Iterator[pd.DataFrame]:
    seen = total = 0
    for frame in source():
        own = weights[seen : seen + len(frame)] if isinstance(weights, np.ndarray) else weights
        ends = frequencies(own, frame, seen).cumsum()
        count, step = int(ends[-1]), _chunk_rows(frame)
        seen, total = seen + len(frame), total + count
        if total > _MOST_REPEATS:
            raise DataError(f"`weights` adds up to over {_MOST_REPEATS:,} rows. Use fewer.")
        for start in range(0, count, step):
            yield frame.iloc[ends.searchsorted(np.arange(start, min(start + step, count)), "right")]


def _chunk_rows(frame: pd.DataFrame) -> int:
    return max(_CHUNK_CELLS // max(frame.shape[1], 1), 1024)


def _complete_rows(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    frame = frame[list(names)]
    incomplete = frame.isna().to_numpy().any(axis=1)
    return frame[~incomplete] if incomplete.any() else frame


def _survey(
    source: FrameSource,
    names: list[str],
    needed: list[str],
    labelled: list[str],
    missing: Missing,
    warnings: WarningLog,
) -> NumericTable:
    surveys = [ColumnSurvey(name, name in labelled) for name in sorted(names)]
    sampler, total, rows = _Sampler(), 0, 0
    gaps = pd.Series(0, index=names)
    for frame in source():
        complete = _complete_rows(frame, names)
        if len(complete) < len(frame):
            gaps += frame[names].isna().sum()
        total, rows = total + len(frame), rows + len(complete)
        if len(complete):
            for survey in surveys:
                survey.add(complete[survey.name])
            sampler.add(complete)
    if not total or not names:
        raise DataError("The data is empty. Give a table with a column for each variable.")
    if rows < total:
        _report_gaps(gaps[gaps > 0], total, rows, missing, warnings)

    def leave_out(name: str, reason: str) -> None:
        if name in needed:
            raise DataError(f"Column {name!r} {reason}, so it cannot be used. Check the column.")
        warnings.add(f"Column {name!r} {reason}, so it was left out.")

    sampled, columns = sampler.rows(), []
    for survey in surveys:
        if reason := survey.objection(sampled[survey.name]):
            leave_out(survey.name, reason)
        else:
            columns.append(survey.column(warnings))
    sample = encode_rows(columns, sampled, "the data")
    copies = find_copies(columns, sample)
    for copy, original in copies.items():
        if original in needed or copy in needed:
            raise DataError(f"Columns {original!r} and {copy!r} are copies. Remove one of them.")
        leave_out(copy, f"is a copy of {original!r}, up to units or labels")
    kept = [index for index, column in enumerate(columns) if column.name not in copies]
    usable = [columns[index].name for index in kept]
    if rows < total:
        # Later passes must drop the same rows, even where the gap was in a column now left out.
        source = partial(_complete_frames, source, names)
    return NumericTable(
        columns=tuple(columns[index] for index in kept),
        given_order=tuple(name for name in names if name in usable),
        rows=rows,
        dropped_rows=total - rows,
        sample=sample[:, kept],
        source=source,
    )


def _complete_frames(source: FrameSource, names: list[str]) -> Iterator[pd.DataFrame]:
    return (_complete_rows(frame, names) for frame in source())


def _report_gaps(
    gaps: pd.Series, total: int, rows: int, missing: Missing, warnings: WarningLog
) -> None:
    worst = gaps.sort_values(ascending=False, kind="stable")
    where = f"{listing(worst.index)} ({int(worst.iloc[0]):,} of {total:,} rows in the first)"
    if missing == "error":
        raise DataError(
            f"Values are missing in the columns {where}. Fill them in, leave those columns out, "
            "or pass missing='drop' to use only complete rows."
        )
    if not rows:
        raise DataError(f"No row is complete: values are missing in {where}. Leave those out.")
    warnings.add(
        f"{total - rows:,} rows were dropped for values missing in {where}. Unless they are "
        "missing completely at random, this can bias the result."
    )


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
