"""Applies `na_values`, `missing`, `weights`, `sampling_weights` and `cluster` to rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import DataError, WarningLog
from ..options import TableOptions, column_named_by
from ..sources.files import file_batches
from ..sources.folders import Part
from ..sources.frames import as_table_file, check_not_empty
from ..sources.matching import absent_column
from ..sources.memory import frame_of
from ..sources.table_file import ReadLog, ReadRequest
from . import design
from .missing_codes import MissingCodes, by_column


@dataclass(frozen=True, eq=False)
class KeptRows:
    """One batch of a table. The arrays after `mask` have a value for each row that is kept."""

    frame: pd.DataFrame  # every row of the variables, with the codes for missing blanked
    first_row: int  # the number of rows in earlier batches
    mask: np.ndarray | None  # None when all are kept
    repeats: np.ndarray | None  # how many times each row was seen
    sampling_weights: np.ndarray | None  # averaging one over the repeated rows
    clusters: np.ndarray | None  # numbered from 0

    @property
    def count(self) -> int:
        return len(self.frame) if self.mask is None else int(self.mask.sum())

    @property
    def sample_size(self) -> int:
        return self.count if self.repeats is None else int(self.repeats.sum())


class RowFilter:
    """Takes a table whole, or its batches in turn, and records what the options did to it.

    Only a gap in a `required` column drops a row. By default all the columns are required.
    """

    def __init__(
        self,
        options: TableOptions,
        required: Sequence[str] | None,
        optional: Sequence[str],
        warnings: WarningLog,
    ) -> None:
        self.options, self.required = options, required
        self._variables = None if required is None else [*required, *optional]
        if (weights := column_named_by(options.weights)) in (self._variables or ()):
            raise DataError(f"{weights!r} cannot be both a variable and the weights.")
        self.codes = MissingCodes(options.na_values)
        self.log = ReadLog(warnings, na_codes=self.codes.of)
        self.gaps: Counter[str] = Counter()  # by column, in the rows that were dropped
        self.rows_read = self.rows_dropped = self.sample_size = 0
        self.efficiency = 1.0  # Kish's effective sample size, as a share of the real one

    @property
    def columns(self) -> list[str] | None:
        """Those to read, or None for all."""
        if self._variables is None:
            return None
        return list(dict.fromkeys([*self._variables, *self.options.design_columns]))

    def batches(self, data: Any, only: Part | None = None) -> Iterator[pd.DataFrame]:
        """The columns to read, from a file or a folder that may be larger than memory."""
        request = ReadRequest(
            as_table_file(data) or data, self.columns, self.options.names, self.log
        )
        return map(frame_of, file_batches(request, only))

    def apply(self, frame: pd.DataFrame) -> KeptRows:
        options, first_row, repeats, weights, clusters = self.options, self.rows_read, *[None] * 3
        variables = self.codes.masked(self._variables_in(frame))
        uses_all = (
            options.missing != "drop" and options.weights is None and not options.needs_all_rows
        )
        mask = np.ones(0 if uses_all else len(frame), bool)  # an empty one is all true too
        # A row of weight 0 goes, so that it brings no state with it.
        if options.weights is not None:
            given = design.values_for_rows("weights", options.weights, frame, first_row)
            repeats = design.frequencies(given)
            mask &= repeats > 0
        if options.missing == "drop":
            mask &= ~self._incomplete(variables, mask)
        if options.sampling_weights is not None:
            given = design.values_for_rows("sampling_weights", options.sampling_weights, frame, 0)
            weights = design.sampling_weights(given[mask])
            mask[np.flatnonzero(mask)[weights == 0]] = False
            weights = weights[weights > 0]
        if options.cluster is not None:
            given = design.values_for_rows("cluster", options.cluster, frame, 0)
            clusters = design.cluster_numbers(given[mask])
        repeats = None if repeats is None else repeats[mask]
        if weights is not None and len(weights):
            weights = self._scaled(weights, np.ones(len(weights)) if repeats is None else repeats)
        kept = KeptRows(
            variables, first_row, None if mask.all() else mask, repeats, weights, clusters
        )
        self.rows_read += len(frame)
        self.sample_size += kept.sample_size
        return kept

    def absorb(self, other: "RowFilter") -> None:
        """Add the record of a filter that had the same options and other rows."""
        self.rows_read += other.rows_read
        self.rows_dropped += other.rows_dropped
        self.sample_size += other.sample_size
        self.gaps.update(other.gaps)
        self.codes.counts.update(other.codes.counts)
        self.log.absorb(other.log)

    def finish(self) -> tuple[str, ...]:
        """Make the checks that need every row, and say what the options did."""
        if not self.rows_read:
            check_not_empty(self.columns, self.log)
            raise absent_column((self.columns or [""])[0], self.columns or (), self.log)
        if not self.sample_size:
            gaps = f"values are missing ({by_column(self.gaps)}). Leave those columns out"
            raise DataError(f"No row is left, because {gaps if self.gaps else 'each weight is 0'}.")
        notes = list(self.log.notes)
        if self.codes.is_given:
            notes.append(self.codes.note())
        if self.rows_dropped:
            notes.append(
                f"{self.rows_dropped:,} of {self.rows_read:,} rows were dropped for missing "
                f"values: {by_column(self.gaps)}."
            )
            self.log.warnings.add(
                f"{notes[-1]} Unless those values are missing completely at random, this can bias "
                "the result."
            )
        if self.options.weights is not None:
            name, used = column_named_by(self.options.weights), self.rows_read - self.rows_dropped
            origin = "`weights`" if name is None else repr(name)
            notes.append(f"Weighted by {origin}, {used:,} rows stand for {self.sample_size:,}.")
        if self.options.sampling_weights is not None:
            notes.append(
                f"With their sampling weights, {self.sample_size:,} rows are worth "
                f"{self.efficiency * self.sample_size:,.0f} of equal weight."
            )
        return tuple(notes)

    def _variables_in(self, frame: pd.DataFrame) -> pd.DataFrame:
        present, design_columns = dict.fromkeys(frame.columns.tolist()), self.options.design_columns
        needed = [*sorted(self.required or ()), *design_columns]
        if absent := [name for name in needed if name not in present]:
            raise absent_column(absent[0], self.columns or absent, self.log)
        self.codes.check_columns(present | dict.fromkeys(self.log.header))
        others = set(design_columns).difference(self._variables or ())
        if self.required is None and others == present.keys():
            raise DataError("The table has no columns besides its weights and clusters.")
        return frame.drop(columns=others) if others else frame

    def _incomplete(self, frame: pd.DataFrame, is_used: np.ndarray) -> np.ndarray:
        incomplete = np.zeros(len(frame), bool)
        for name in frame.columns if self.required is None else dict.fromkeys(self.required):
            if (absent := pd.isna(frame[name].array) & is_used).any():
                self.gaps[name] += int(absent.sum())
                incomplete |= absent
        self.rows_dropped += int(incomplete.sum())
        return incomplete

    def _scaled(self, weights: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        weights = weights / weights.max()
        weights *= repeats.sum() / (weights @ repeats)
        self.efficiency = float(repeats.sum() / (weights**2 @ repeats))
        return weights
