"""Tables of measurements: continuous, binary and categorical columns, checked and made numeric.

A table is surveyed in one pass over its chunks and keeps only a sample of the rows. Later passes
read the chunks again, so the source may be a file larger than memory.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from .._core.errors import DataError, Doubts, InputError, check_choice, listing, suggestion
from .frames import read_frame
from .numeric_survey import ColumnKind, ColumnSurvey, NumericColumn, find_copies

__all__ = ["ColumnKind", "Missing", "NumericColumn", "NumericTable", "encode_rows", "read_numeric"]

Missing = Literal["error", "drop"]
# Each call starts again from the first row.
FrameSource = Callable[[], Iterable[pd.DataFrame]]

SAMPLE_ROWS = 20_000
_CHUNK_CELLS = 2**20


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
    doubts: Doubts,
    *,
    columns: Sequence[str] | None = None,
    needed: Collection[str] = (),
    categorical: Collection[str] = (),
    missing: Missing = "error",
    na_values: Any = None,
) -> NumericTable:
    """Check and survey `columns` of `data`, or all of them.

    A constant, a copy, an identifier or free text is left out with a warning, unless it is
    `needed`, which makes that an error. Numbers in the `categorical` columns are taken as labels.
    """
    check_choice("missing", missing, ("error", "drop"))
    frame = read_frame(data)
    available = list(frame.columns)
    source: FrameSource = partial(_slices, frame, na_values)

    chosen = available if columns is None else _known("columns", columns, available)
    needed = _known("needed", needed, available)
    labelled = _known("categorical", categorical, available)
    names = [name for name in available if name in chosen or name in needed]
    return _survey(source, names, needed, labelled, missing, doubts)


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


def _known(option: str, names: Any, available: list[str]) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"`{option}` must be a list of column names, not {names!r}.")
    listed = [str(name) for name in names]
    for name in listed:
        if name not in available:
            raise DataError(f"The data has no column {name!r}. {suggestion(name, available)}")
    return listed


def _slices(frame: pd.DataFrame, na_values: Any) -> Iterator[pd.DataFrame]:
    step = max(_CHUNK_CELLS // max(frame.shape[1], 1), 1024)
    for start in range(0, len(frame), step):
        rows = frame.iloc[start : start + step]
        yield rows if na_values is None else rows.mask(rows.isin(list(na_values)))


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
    doubts: Doubts,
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
        _report_gaps(gaps[gaps > 0], total, rows, missing, doubts)

    def leave_out(name: str, reason: str) -> None:
        if name in needed:
            raise DataError(f"Column {name!r} {reason}, so it cannot be used. Check the column.")
        doubts.add(f"Column {name!r} {reason}, so it was left out.")

    sampled, columns = sampler.rows(), []
    for survey in surveys:
        if reason := survey.objection(sampled[survey.name]):
            leave_out(survey.name, reason)
        else:
            columns.append(survey.column(doubts))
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


def _report_gaps(gaps: pd.Series, total: int, rows: int, missing: Missing, doubts: Doubts) -> None:
    worst = gaps.sort_values(ascending=False, kind="stable")
    where = f"{listing(worst.index)} ({int(worst.iloc[0]):,} of {total:,} rows in the first)"
    if missing == "error":
        raise DataError(
            f"Values are missing in the columns {where}. Fill them in, leave those columns out, "
            "or pass missing='drop' to use only complete rows."
        )
    if not rows:
        raise DataError(f"No row is complete: values are missing in {where}. Leave those out.")
    doubts.add(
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
