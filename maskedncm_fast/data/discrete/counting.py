"""Counts a table that is streamed from files, here or on an executor."""

from collections.abc import Iterable, Mapping, Sequence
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
from ..sources.files import Part, table_files, table_parts, warn_of_repeated_rows
from ..sources.frames import as_table_file
from .counts import Counts, JointCounts, count_table, maximal_groups
from .encoding import code_type
from .streaming import TableStream, can_stream
from .table import Table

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
        file = as_table_file(self.data)
        if not file or not can_stream(self.options):
            return False
        is_large = sum(p.stat().st_size for p in table_files(file.path)) > _MOST_BYTES_READ_WHOLE
        return is_large or (executor is not None and len(table_parts(file.path)) > 1)

    def count(
        self, warnings: WarningLog, executor: Any = None, progress: bool | None = None
    ) -> Counts:
        """The files are read once, in chunks. An executor shares out their parts."""
        file = as_table_file(self.data)
        parts = table_parts(file.path) if file and executor is not None else []
        if file and len(parts) > 1:
            warn_of_repeated_rows(file.path, warnings)
            stream, tally = self._stream(warnings), _Tally(self.groups)
            # A worker may run in another folder.
            sent = replace(self, data=replace(file, path=Path(file.path).expanduser().absolute()))
            with progress_bar("Counting", len(parts), progress, "part") as bar:
                results = run_tasks(executor, TableCounter._count_part, parts, sent)
                for part, (seen, counts) in zip(parts, results, strict=True):
                    if seen and stream.can_absorb(seen):
                        recoding = stream.absorb(seen)
                        if counts:
                            tally.add(recoded(counts, recoding, stream.states(counts.states)))
                    else:
                        self._add(tally, stream.chunks(part), False)
                    bar.update()
        else:
            stream, tally = self._stream(warnings), _Tally(self.groups)
            self._add(tally, stream, progress)
        summary = stream.finish()
        recoding = {name: np.argsort(order) for name, order in summary.orders.items()}
        tally.merge(summary.states)
        counts = recoded(tally.pieces[0], recoding, summary.states)
        return replace(counts, unusable=summary.unusable, notes=summary.notes)

    def _stream(self, warnings: WarningLog) -> TableStream:
        columns = self.required, self.optional
        return TableStream(self.data, *columns, self.options, self.backend, warnings, self.scales)

    def _add(self, tally: "_Tally", chunks: Iterable[Table], progress: bool | None) -> None:
        with progress_bar("Counting", None, progress, "row") as bar:
            for table in chunks:
                tally.add(count_table(table, self.groups, self.backend))
                bar.update(table.rows)

    def _count_part(self, part: Part) -> tuple[TableStream | None, Counts | None]:
        """With no stream, the part is left to the caller, which knows its rows' numbers."""
        if not part.is_under(self.data.path):
            return None, None
        stream, tally = self._stream(QuietWarningLog()), _Tally(self.groups)
        try:
            self._add(tally, stream.chunks(part), False)
        except DataError:
            return None, None
        return stream, tally.merge(tally.pieces[-1].states) if tally.pieces else None


class _Tally:
    """Adds up the counts of chunks whose codes agree."""

    def __init__(self, groups: Sequence[Sequence[str]]) -> None:
        self.groups = groups
        self.pieces: list[Counts] = []

    def add(self, counts: Counts) -> None:
        self.pieces.append(counts)
        first, *later = (sum(len(bag.counts) for bag in piece.bags) for piece in self.pieces)
        # Merging only once the later pieces outweigh the first keeps the whole work linear.
        if sum(later) > first and (len(later) >= _MOST_UNMERGED or sum(later) > 2**19):
            self.merge(counts.states)

    def merge(self, states: Mapping[str, pd.Index]) -> Counts:
        """Over the columns in `states` that every piece has."""
        kept = {n: own for n, own in states.items() if all(n in p.states for p in self.pieces)}
        bags = []
        for names in maximal_groups([n for n in group if n in kept] for group in self.groups):
            own = [piece.sparse(names) for piece in self.pieces]
            lines = list(np.concatenate([joint.codes for joint in own], axis=1))
            weights = np.concatenate([joint.counts for joint in own])
            bags.append(JointCounts.tally(names, lines, [len(kept[n]) for n in names], weights))
        self.pieces = [Counts(kept, tuple(bags))]
        return self.pieces[0]


def recoded(
    counts: Counts, recoding: Mapping[str, np.ndarray], states: Mapping[str, pd.Index]
) -> Counts:
    bags = []
    for bag in counts.bags:
        sizes = [len(states[name]) for name in bag.names]
        kind = code_type(max(sizes))
        lines = [
            recoding[n].astype(kind)[line] for n, line in zip(bag.names, bag.codes, strict=True)
        ]
        bags.append(JointCounts.tally(bag.names, lines, sizes, bag.counts))
    return Counts(states, tuple(bags))
