"""A table of discrete columns, as small whole numbers."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..._core.backend import ChosenBackend
from ..._core.delimited import is_number, likely_slips
from ..._core.errors import DataError, WarningLog, listing
from ..options import TableOptions
from ..rows.missing_codes import by_column
from ..rows.selection import KeptRows, RowFilter
from ..sources.cells import label_text, state_key
from ..sources.frames import as_table_file, read_frame
from ..sources.matching import absent_column
from .binning import Bins, measurements
from .encoding import (
    MISSING_STATE,
    ContinuousError,
    MissingValuesError,
    code_type,
    encode_column,
    encode_with_missing_state,
    missing_values,
    plain_states,
)
from .scales import codes_for, has_knots, upper_shares


@dataclass(frozen=True, eq=False)
class Table:
    """Row r has the state `states[name][columns[name][r]]` in the column `name`."""

    names: tuple[str, ...]
    states: Mapping[str, pd.Index]  # sorted; an ordered CategoricalIndex keeps the user's order
    # uint8, or uint16 past 256 states. An array may be the user's own memory: never write to one.
    codes: Sequence[np.ndarray]
    weights: np.ndarray | None = None  # float64: `repeats` times the sampling weights
    unusable: Mapping[str, str] = field(default_factory=dict)  # left-out columns, with the reason
    notes: tuple[str, ...] = ()  # what the reading options did to the rows
    repeats: np.ndarray | None = None  # how many times each row was seen
    clusters: np.ndarray | None = None  # numbered from 0
    efficiency: float = 1.0  # Kish's effective sample size, as a share of the real one
    # The values, as float64, of the columns that were cut into bins or that have no states.
    continuous: Mapping[str, np.ndarray] = field(default_factory=dict)
    # For the outcomes whose states are knots: their values, and how each row is shared out.
    measurements: Mapping[str, np.ndarray] = field(default_factory=dict)
    upper_shares: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return len(next(iter(self.codes or self.continuous.values()), ()))

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.codes, strict=True))

    @cached_property
    def counted_ahead(self) -> dict[tuple[str, ...], np.ndarray]:
        """Flat contingency tables that `count_table` made in passing, by their columns."""
        return {}


def load_table(
    data: Any,
    required: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    options: TableOptions | None = None,
    *,
    backend: ChosenBackend,
    warnings: WarningLog | None = None,
    measured: Collection[str] = (),
) -> Table:
    """Encode the `required` columns (by default, all), and the `optional` ones that can be.

    Only a gap in a required column drops a row. A `measured` column that is continuous is not
    refused, but is left without states.
    """
    options, warnings = options or TableOptions(), WarningLog() if warnings is None else warnings
    encoder = TableEncoder(required, optional, options, backend, warnings, measured)
    frame = read_frame(data, encoder.rows.columns, options.names, encoder.rows.log)
    table = encoder.encode(frame, from_file=as_table_file(data) is not None)
    return replace(table, notes=encoder.finish(table.states))


class TableEncoder:
    """Encodes a table whole, or its batches in turn."""

    def __init__(
        self,
        required: Sequence[str] | None,
        optional: Sequence[str],
        options: TableOptions,
        backend: ChosenBackend,
        warnings: WarningLog,
        measured: Collection[str] = (),
        scales: Mapping[str, pd.Index] | None = None,
    ) -> None:
        """`scales` holds the states of a stream's continuous outcomes."""
        self.scales = scales or {}
        self.required, self.optional, self.measured = required, optional, measured
        self.options, self.backend, self.bins = options, backend, Bins(options.bins)
        self.rows = RowFilter(options, required, optional, warnings)
        self.rows.log.backend = backend
        self.unusable: dict[str, str] = {}
        self.made_missing_state: Counter[str] = Counter()

    def encode(self, frame: pd.DataFrame, *, from_file: bool, is_batch: bool = False) -> Table:
        kept = self.rows.apply(frame)
        frame, present = kept.frame, set(kept.frame.columns.tolist())
        self.bins.check_columns(present.union(self.rows.log.header))
        needed = present if self.required is None else set(self.required)
        wanted = sorted(needed.union(self.optional))

        slots = np.empty((len(wanted), kept.count), np.uint8)  # one block, to be given large pages
        codes: list[np.ndarray] = []
        states: dict[str, pd.Index] = {}
        continuous: dict[str, np.ndarray] = {}
        shares: dict[str, np.ndarray] = {}
        for name in wanted if slots.size else ():
            if name in self.unusable:
                continue
            with self.unusable_on_error(name):
                if name not in present:
                    raise absent_column(name, wanted, self.rows.log)
                try:
                    if name in self.scales:
                        labels, encoded = self._scaled(name, kept, shares)
                    else:
                        labels, encoded = self._column(name, kept, slots[len(states)], is_batch)
                except ContinuousError:
                    if name not in self.measured:
                        raise
                    continuous[name] = complete_measurements(name, kept_measurements(name, kept))
                    continue
                codes.append(encoded)
                if name in self.bins.notes and not is_batch:
                    continuous[name] = kept_measurements(name, kept)
                is_changed = from_file or kept.mask is not None or name in self.rows.codes.counts
                states[name] = plain_states(labels) if is_changed else labels
        factors = [own for own in (kept.repeats, kept.sampling_weights) if own is not None]
        return Table(
            tuple(states),
            states,
            codes,
            np.prod(factors, axis=0) if factors else None,
            dict(self.unusable),
            repeats=kept.repeats,
            clusters=kept.clusters,
            efficiency=self.rows.efficiency,
            continuous=continuous,
            upper_shares=shares,
        )

    @contextmanager
    def unusable_on_error(self, name: str) -> Iterator[None]:
        """A fault in an optional column is kept for the queries that turn out to need it."""
        try:
            yield
        except DataError as error:
            if self.required is None or name in self.required:
                raise
            self.unusable[name] = str(error)

    def absorb(self, other: "TableEncoder") -> None:
        """Add the record of an encoder that had the same options and other rows."""
        self.rows.absorb(other.rows)
        self.made_missing_state.update(other.made_missing_state)
        self.unusable = other.unusable | self.unusable
        self.bins.notes |= other.bins.notes

    def finish(self, states: Mapping[str, pd.Index]) -> tuple[str, ...]:
        """Make the checks that need every row, and say what the options did."""
        notes = list(self.rows.finish())
        for name in states if self.required is None else sorted(states.keys() & self.required):
            if warning := warning_about_labels(name, states[name]):
                self.rows.log.warnings.add(warning)
        if gaps := self.made_missing_state:
            notes.append(f"Missing values became the state {MISSING_STATE!r}: {by_column(gaps)}.")
        return (*notes, *self.bins.notes.values())

    def _scaled(
        self, name: str, kept: KeptRows, shares: dict[str, np.ndarray]
    ) -> tuple[pd.Index, np.ndarray]:
        """Each code is doubled, so that the two shares of a row are counted apart."""
        values, states = (
            complete_measurements(name, kept_measurements(name, kept)),
            self.scales[name],
        )
        codes = codes_for(values, states)
        if has_knots(states):
            shares |= upper_shares({name: values}, {name: codes}, self.scales)
        doubled = pd.RangeIndex(2 * len(states) - 1)
        return doubled, 2 * codes.astype(code_type(len(doubled)))

    def _column(
        self, name: str, kept: KeptRows, slot: np.ndarray, is_batch: bool
    ) -> tuple[pd.Index, np.ndarray]:
        # One Series at a time: thousands held at once set off Python's full collections.
        given = kept.frame[name]
        column = self.bins.cut(name, given if kept.mask is None else given[kept.mask], kept.repeats)
        # Whether there are too many states for the rows is not known before the last batch.
        rows = 2**62 if is_batch or name in self.bins.notes else self.rows.sample_size
        if self.options.missing == "state" and (count := int(column.isna().sum())):
            self.made_missing_state[name] += count
            return encode_with_missing_state(name, column, slot, self.backend, rows)
        try:
            return encode_column(name, column, slot, self.backend, rows)
        except MissingValuesError:
            absent = given.isna().to_numpy() & (True if kept.mask is None else kept.mask)
            first = kept.first_row + int(absent.argmax())
            raise missing_values(name, None if is_batch else int(absent.sum()), first) from None


def kept_measurements(name: str, kept: KeptRows) -> np.ndarray:
    column = kept.frame[name]
    return measurements(name, column if kept.mask is None else column[kept.mask])


def complete_measurements(name: str, values: np.ndarray) -> np.ndarray:
    if np.isnan(values).any():
        raise DataError(
            f"The column {name!r} has missing values, and a measurement has no state for that. "
            "Pass missing='drop' to use only complete rows (--missing)."
        )
    return values


def warning_about_labels(name: str, states: pd.Index) -> str | None:
    if states.dtype.kind != "O" or len(states) > 1000:
        return None
    present = [state for state in states.tolist() if state != MISSING_STATE]
    by_value: dict[Any, Any] = {}
    twins = next(
        ([first, x] for x in present if (first := by_value.setdefault(state_key(x), x)) is not x),
        [],
    )
    if alike := twins or likely_slips(state for state in present if isinstance(state, str)):
        return (
            f"The column {name!r} has the states {listing(alike)}, which differ only in case, "
            "spacing, punctuation or type. They were kept apart. If they are one state, spell "
            "them alike."
        )
    texts = [label_text(x) for x in present if isinstance(x, str | Real)]
    words = [text for text in texts if not is_number(text)]
    # A word that holds a number, such as "3+", is a state beside the numbers; so is "None".
    odd = [word for word in words if not re.fullmatch(r"[<>=\d.+\- ]*[\d+]|None", word)]
    if odd and len(texts) - len(words) >= 2 * len(odd):
        return (
            f"The column {name!r} mixes numbers with {listing(odd, 3)}, each of which was taken "
            "as a state. If they mean missing, name them in `na_values`."
        )
    return None
