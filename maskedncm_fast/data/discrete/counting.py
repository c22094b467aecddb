"""Counts a table that is streamed from files, here or on an executor.

Each batch of a stream is counted with the states that it holds itself. Adding up the counts then
joins the states, by the rule that joins the batches of a table read whole.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._core.backend import ChosenBackend
from ..._core.errors import DataError, QuietWarningLog, WarningLog
from ..._core.progress import progress_bar
from ..._core.tasks import run_tasks
from ..options import TableOptions
from ..sources.cells import join
from ..sources.folders import Part, table_parts
from ..sources.frames import as_table_file
from .binning import Bins
from .counts import Counts, JointCounts, count_table, maximal_groups
from .encoding import (
    MISSING_STATE,
    code_type,
    plain_states,
    refuse_continuous,
    refuse_too_many,
    sort_states,
)
from .table import TableEncoder

_MOST_BYTES_READ_WHOLE = 2**22  # on disk, where a packed table can be a fiftieth of its size
_MOST_UNMERGED = 64


@dataclass(frozen=True)
class TableCounter:
    """A table, the columns wanted from it, and the groups of them to count."""

    data: Any
    required: Sequence[str]
    optional: Sequence[str]
    groups: Sequence[Sequence[str]]
    backend: ChosenBackend
    options: TableOptions
    scales: Mapping[str, pd.Index] | None = None  # as in `TableEncoder`

    def streams(self, executor: Any) -> bool:
        """Whether the table is in large files, or in parts for the executor."""
        file, options = as_table_file(self.data), self.options
        # Quantiles, and weights given as an array, cannot be applied a batch at a time.
        if not file or options.needs_all_rows or Bins(options.bins).need_all_rows:
            return False
        parts = table_parts(file, QuietWarningLog(), split=executor is not None)
        is_large = sum(part.file_bytes for part in parts) > _MOST_BYTES_READ_WHOLE
        return is_large or (executor is not None and len(parts) > 1)

    def count(
        self, warnings: WarningLog, executor: Any = None, progress: bool | None = None
    ) -> Counts:
        """The files are read once, in batches. An executor shares out their parts."""
        tally = _Tally(self, warnings)
        parts = [] if executor is None else table_parts(tally.file, warnings, split=True)
        if len(parts) < 2:
            tally.read(None, progress)
            return tally.finish()
        # A worker may run in another folder.
        path = Path(tally.file.path).expanduser().absolute()
        sent = replace(self, data=replace(tally.file, path=path))
        with progress_bar("Counting", len(parts), progress, "part") as bar:
            results = run_tasks(executor, TableCounter._count_part, parts, sent)
            for part, counted in zip(parts, results, strict=True):
                if counted is None or not tally.absorb(counted):
                    tally.read(part, False)
                bar.update()
        return tally.finish()

    def _count_part(self, part: Part) -> "_Tally | None":
        """None leaves the part to the caller, which can reach it and knows its rows' numbers."""
        if not part.is_under(self.data.path):
            return None
        tally = _Tally(self, QuietWarningLog())
        try:
            tally.read(part, False)
            tally.merge()
        except DataError:
            return None
        return tally


class _Tally:
    """The counts of the batches read so far."""

    def __init__(self, counter: TableCounter, warnings: WarningLog) -> None:
        self.file, self.groups = as_table_file(counter.data) or counter.data, counter.groups
        self.encoder = TableEncoder(
            counter.required,
            counter.optional,
            counter.options,
            counter.backend,
            warnings,
            scales=counter.scales,
        )
        self.pieces: list[Counts] = []
        self.categories: set[str] = set()  # the columns whose values are declared to be states

    def read(self, part: Part | None, progress: bool | None) -> None:
        with progress_bar("Counting", None, progress, "row") as bar:
            for frame in self.encoder.rows.batches(self.file, part):
                table = self.encoder.encode(frame, from_file=True, is_batch=True)
                self.categories.update(frame.columns[frame.dtypes == "category"])
                if table.rows:
                    self._add(count_table(table, self.groups, self.encoder.backend))
                bar.update(len(frame))

    def absorb(self, other: "_Tally") -> bool:
        """False when `other` found a new fault, whose row it counted from the start of its part."""
        if self.encoder.rows.rows_read and other.encoder.unusable.keys() - self.encoder.unusable:
            return False
        self.encoder.absorb(other.encoder)
        self.categories |= other.categories
        for piece in other.pieces:
            self._add(piece)
        return True

    def finish(self) -> Counts:
        encoder = self.encoder
        self.merge()
        states = dict(self.pieces[0].states) if self.pieces else {}
        for name in sorted(
            states.keys() - self.categories - {*encoder.bins.notes, *encoder.scales}
        ):
            with encoder.unusable_on_error(name):
                own = states[name][:-1] if name in encoder.made_missing_state else states[name]
                refuse_continuous(name, own, encoder.rows.sample_size)
        self.merge()  # to leave out those columns
        notes = encoder.finish({n: own for n, own in states.items() if n not in encoder.unusable})
        return replace(self.pieces[0], unusable=encoder.unusable, notes=notes)

    def _add(self, counts: Counts) -> None:
        self.pieces.append(counts)
        first, *later = (sum(len(bag.counts) for bag in piece.bags) for piece in self.pieces)
        # Merging only once the later pieces outweigh the first keeps the whole work linear.
        if sum(later) > first and (len(later) >= _MOST_UNMERGED or sum(later) > 2**19):
            self.merge()

    def merge(self) -> None:
        """Leaves one piece, over the columns that are still usable."""
        if not self.pieces:
            return
        states, recodings = {}, {}
        for name in [name for name in self.pieces[0].states if name not in self.encoder.unusable]:
            with self.encoder.unusable_on_error(name):
                states[name], recodings[name] = self._joined_states(name)
        bags = []
        for names in maximal_groups([n for n in group if n in states] for group in self.groups):
            sizes, own = [len(states[n]) for n in names], [p.sparse(names) for p in self.pieces]
            columns: list[np.ndarray] = [
                np.concatenate(
                    [
                        new[joint.codes[axis]]
                        for new, joint in zip(recodings[name], own, strict=True)
                    ],
                    dtype=code_type(max(sizes)),
                )
                for axis, name in enumerate(names)
            ]
            weights = np.concatenate([joint.counts for joint in own])
            bags.append(JointCounts.tally(names, columns, sizes, weights))
        self.pieces = [Counts(states, tuple(bags))]

    def _joined_states(self, name: str) -> tuple[pd.Index, list[np.ndarray]]:
        """The states of all the pieces, and the new codes of each piece's own."""
        own = [piece.states[name] for piece in self.pieces]
        if all(states.dtype == own[0].dtype and states.equals(own[0]) for states in own):
            return own[0], [np.arange(len(own[0]), dtype=code_type(len(own[0])))] * len(own)
        has_gaps = name in self.encoder.made_missing_state
        if has_gaps:
            own = [pd.Index([None if x == MISSING_STATE else x for x in states]) for states in own]
        was_text = name in self.encoder.rows.log.text_columns
        codes, found = pd.factorize(pd.Series(join([s.array for s in own], was_text)))
        if isinstance(found, pd.CategoricalIndex) and not found.ordered:
            found = found.astype(found.categories.dtype)
        refuse_too_many(name, len(found) + has_gaps)
        states, places = sort_states(plain_states(found), np.arange(len(found)))
        states = pd.Index([*states, MISSING_STATE], dtype=object) if has_gaps else states
        # A gap has the code -1, which reads the last entry.
        codes = np.append(places, len(found)).astype(code_type(len(states)))[codes]
        return states, np.split(codes, np.cumsum(list(map(len, own)))[:-1])
