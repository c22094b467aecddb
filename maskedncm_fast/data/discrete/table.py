"""A table of discrete columns, as small whole numbers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np
import pandas as pd

from ..._core.backend import ChosenBackend
from ..._core.delimited import is_number, likely_slips
from ..._core.errors import DataError, WarningLog, check_choice, listing
from ..rows import MissingCodes, frequencies, tally, weights_column
from ..sources.frames import as_table_file, check_not_empty, read_frame
from ..sources.matching import absent_column
from ..sources.table_file import ReadLog
from .binning import Bins
from .encoding import (
    MISSING_STATE,
    MissingValuesError,
    encode_column,
    encode_with_missing_state,
    missing_values,
    plain_states,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

Missing = Literal["error", "drop", "state"]


class TableOptions(TypedDict, total=False):
    """The reading options that a job passes on from its caller to a `TableEncoder`."""

    names: Any
    weights: Any
    missing: Missing
    na_values: Any
    bins: Any


@dataclass(frozen=True, eq=False)
class Table:
    """Row r has the state `states[name][columns[name][r]]` in the column `name`."""

    names: tuple[str, ...]
    states: Mapping[str, pd.Index]  # sorted; an ordered CategoricalIndex keeps the user's order
    # uint8, or uint16 past 256 states. A line may be the user's own memory: never write to one.
    codes: Sequence[np.ndarray]
    weights: np.ndarray | None = None  # float64: how many times each row counts
    unusable: Mapping[str, str] = field(default_factory=dict)  # left-out columns, with the reason
    notes: tuple[str, ...] = ()  # what the reading options did to the rows

    @property
    def rows(self) -> int:
        return len(self.codes[0]) if self.codes else 0

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.codes, strict=True))


def load_table(
    data: Any,
    required: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    *,
    backend: ChosenBackend,
    warnings: WarningLog | None = None,
    **options: "Unpack[TableOptions]",
) -> Table:
    """Encode the `required` columns (by default, all), and the `optional` ones that can be.

    Only gaps in the required columns drop a row.
    """
    encoder = TableEncoder(required, optional, backend, warnings, **options)
    frame = read_frame(data, columns=encoder.columns, names=encoder.names, reading=encoder.reading)
    table = encoder.encode(frame, from_file=as_table_file(data) is not None)
    encoder.finish(table.states)
    return replace(table, notes=encoder.notes())


class TableEncoder:
    """Applies the options to one frame, or to each chunk in turn, and records what they did."""

    def __init__(
        self,
        required: Sequence[str] | None,
        optional: Sequence[str],
        backend: ChosenBackend,
        warnings: WarningLog | None,
        *,
        names: Any = None,
        weights: Any = None,
        missing: Missing = "error",
        na_values: Any = None,
        bins: Any = None,
    ) -> None:
        check_choice("missing", missing, ("error", "drop", "state"))
        self.required, self.optional, self.backend = required, optional, backend
        self.names, self.weights, self.missing = names, weights, missing
        self.codes, self.bins = MissingCodes(na_values), Bins(bins)
        self.reading = ReadLog(
            WarningLog() if warnings is None else warnings,
            use_kernels=backend == "native",
            na_words=self.codes.words,
        )
        self.weights_name = weights_column(weights)
        self.columns = None if required is None else [*required, *optional]
        if self.columns is not None and self.weights_name is not None:
            if self.weights_name in self.columns:
                raise DataError(f"{self.weights_name!r} cannot be both a node and the weights.")
            self.columns.append(self.weights_name)
        self.unusable: dict[str, str] = {}
        self.rows_read = self.rows_dropped = 0
        self.sample_size = 0  # the rows kept, each counted by its weight
        self.kept: np.ndarray | None = None  # which rows of the last frame, unless all
        self._gaps: Counter[str] = Counter()

    def encode(self, frame: pd.DataFrame, *, from_file: bool, is_chunk: bool = False) -> Table:
        variables = [name for name in frame.columns if name != self.weights_name]
        needed = set(variables if self.required is None else self.required)
        wanted = sorted(needed.union(self.optional))
        self._check_columns(frame, needed, wanted)
        weights = None if self.weights is None else frequencies(self.weights, frame, self.rows_read)
        frame = self.codes.masked(frame if self.weights_name is None else frame[variables])
        kept = self.kept = self._rows_to_keep(frame, sorted(needed), weights)
        weights = weights if weights is None or kept is None else weights[kept]
        rows = len(frame) if kept is None else int(kept.sum())
        self.sample_size += rows if weights is None else int(weights.sum())

        slots = np.empty((len(wanted), rows), np.uint8)  # one block, to be given large pages
        codes: list[np.ndarray] = []
        states: dict[str, pd.Index] = {}
        for name in wanted if rows else ():
            if name in self.unusable:
                continue
            slot = slots[len(states)]
            try:
                if name not in frame:
                    raise absent_column(name, wanted, self.reading)
                # One Series at a time: thousands held at once set off Python's full collections.
                labels, encoded = self._column(frame[name], kept, weights, slot, is_chunk)
            except DataError as error:
                if name in needed:
                    raise
                self.unusable[name] = str(error)
                continue
            codes.append(encoded)
            is_as_given = not from_file and kept is None and name not in self.codes.counts
            states[name] = labels if is_as_given else plain_states(labels)
        self.rows_read += len(frame)
        return Table(tuple(states), states, codes, weights, dict(self.unusable))

    def absorb(self, other: "TableEncoder") -> None:
        """Add the record of an encoder that had the same options and other rows."""
        self.rows_read += other.rows_read
        self.rows_dropped += other.rows_dropped
        self.sample_size += other.sample_size
        self._gaps.update(other._gaps)
        for name, count in other.codes.counts.items():
            self.codes.counts[name] = self.codes.counts.get(name, 0) + count
        self.unusable = other.unusable | self.unusable
        self.reading.header = self.reading.header or other.reading.header
        self.bins.notes |= other.bins.notes
        for note in other.reading.notes:
            self.reading.note(note)
        for warning in other.reading.warnings:
            self.reading.warnings.add(warning)

    def finish(self, states: Mapping[str, pd.Index]) -> None:
        """The checks that need every row to have been seen."""
        if not self.rows_read and self.columns:
            check_not_empty(self.columns, self.reading)
            raise absent_column(self.columns[0], self.columns, self.reading)
        if not self.sample_size:
            cause = (
                f"values are missing ({tally(self._gaps)})" if self._gaps else "each weight is 0"
            )
            raise DataError(f"No row is left, because {cause}.")
        if self.rows_dropped:
            self.reading.warnings.add(
                f"{self._dropped()} Unless those values are missing completely at random, this "
                "can bias the result."
            )
        for name in states if self.required is None else states.keys() & set(self.required):
            if warning := warning_about_labels(name, states[name]):
                self.reading.warnings.add(warning)

    def notes(self) -> tuple[str, ...]:
        notes = list(self.reading.notes)
        if self.codes.is_given:
            notes.append(self.codes.note())
        if self.rows_dropped:
            notes.append(self._dropped())
        elif self._gaps:
            notes.append(f"Missing values became the state {MISSING_STATE!r}: {tally(self._gaps)}.")
        if self.weights is not None:
            source = "`weights`" if self.weights_name is None else repr(self.weights_name)
            used = self.rows_read - self.rows_dropped
            notes.append(f"Weighted by {source}, {used:,} rows stand for {self.sample_size:,}.")
        return (*notes, *self.bins.notes.values())

    def _dropped(self) -> str:
        return (
            f"{self.rows_dropped:,} of {self.rows_read:,} rows were dropped for missing values: "
            f"{tally(self._gaps)}."
        )

    def _check_columns(self, frame: pd.DataFrame, needed: set[str], wanted: list[str]) -> None:
        for name in sorted(needed) + ([self.weights_name] if self.weights_name else []):
            if name not in frame:
                raise absent_column(
                    name, wanted if name in needed else [name, *wanted], self.reading
                )
        known = dict.fromkeys([*frame.columns, *self.reading.header])
        self.codes.check_columns(known)
        self.bins.check_columns(known)

    def _rows_to_keep(
        self, frame: pd.DataFrame, needed: list[str], weights: np.ndarray | None
    ) -> np.ndarray | None:
        """A mask, or None for all. A row of weight 0 goes, so that it brings no state with it."""
        if self.missing != "drop":
            return None if weights is None or weights.all() else weights > 0
        complete = np.ones(len(frame), bool)
        for name in needed:
            absent = frame[name].isna().to_numpy()
            if absent.any():
                self._gaps[name] += int(absent.sum())
                complete &= ~absent
        self.rows_dropped += int((~complete).sum())
        kept = complete if weights is None else complete & (weights > 0)
        return None if kept.all() else kept

    def _column(
        self,
        given: pd.Series,
        kept: np.ndarray | None,
        weights: np.ndarray | None,
        slot: np.ndarray,
        is_chunk: bool,
    ) -> tuple[pd.Index, np.ndarray]:
        name = str(given.name)
        column = self.bins.cut(name, given if kept is None else given[kept], weights)
        # Whether there are too many states for the rows is not known before the last chunk.
        rows = 2**62 if is_chunk or name in self.bins.notes else self.sample_size
        if self.missing == "state" and (count := int(column.isna().sum())):
            self._gaps[name] += count
            return encode_with_missing_state(name, column, slot, self.backend, rows)
        try:
            return encode_column(name, column, slot, self.backend, rows)
        except MissingValuesError:
            absent = given.isna().to_numpy() & (True if kept is None else kept)
            first = self.rows_read + int(absent.argmax())
            raise missing_values(name, None if is_chunk else int(absent.sum()), first) from None


def warning_about_labels(name: str, states: pd.Index) -> str | None:
    if states.dtype.kind != "O" or len(states) > 1000:
        return None
    texts = [state for state in states if isinstance(state, str) and state != MISSING_STATE]
    if alike := likely_slips(texts):
        return (
            f"The column {name!r} has the states {listing(alike)}, which differ only in case, "
            "spacing or punctuation. They were kept apart."
        )
    words = [text for text in texts if not is_number(text)]
    # A word that holds a number, such as "3+", is a state beside the numbers; so is "None".
    odd = [word for word in words if not re.fullmatch(r"[<>=\d.+\- ]*[\d+]|None", word)]
    if odd and len(texts) - len(words) >= 2 * len(odd):
        return (
            f"The column {name!r} mixes numbers with {listing(odd, 3)}, each of which was taken "
            "as a state. If they mean missing, name them in `na_values`."
        )
    return None
