"""Tables larger than memory, a chunk at a time, under the same rules as `read_frame`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._core.backend import ChosenBackend
from ..._core.errors import DataError, WarningLog
from ..options import TableOptions
from ..sources.cells import label_text, state_key
from ..sources.files import Part
from ..sources.frames import as_table_file, iter_frames
from .binning import Bins
from .encoding import MISSING_STATE, code_type, refuse_continuous, refuse_too_many, sort_states
from .table import Table, TableEncoder


@dataclass(frozen=True, eq=False)
class StreamSummary:
    """What a stream knows after its last chunk."""

    states: dict[str, pd.Index]  # as `load_table` gives them
    orders: dict[str, np.ndarray]  # counts.take(orders[name], axis) puts an axis in that order
    unusable: dict[str, str]
    notes: tuple[str, ...]


class TableStream:
    """`load_table` in chunks: iterate once, then call `finish`.

    A state keeps the code that it got when first seen, so each chunk's `states` extend those of the
    one before, and counts can be padded and added up. An optional column is absent from the chunks
    after the one that showed it to be unusable.
    """

    def __init__(
        self,
        data: Any,
        required: Sequence[str] | None,
        optional: Sequence[str],
        options: TableOptions,
        backend: ChosenBackend,
        warnings: WarningLog,
        scales: Mapping[str, pd.Index] | None = None,
    ) -> None:
        self._encoder = TableEncoder(required, optional, options, backend, warnings, (), scales)
        self._data = data
        self._seen: dict[str, _SeenStates] = {}

    def __iter__(self) -> Iterator[Table]:
        return self.chunks(None)

    def chunks(self, part: Part | None) -> Iterator[Table]:
        """Those of the next part, or of the whole table."""
        encoder, from_file = self._encoder, as_table_file(self._data) is not None
        for frame in iter_frames(
            self._data, encoder.rows.columns, encoder.options.names, encoder.rows.log, part
        ):
            table = encoder.encode(frame, from_file=from_file, is_batch=True)
            if not table.rows:
                continue
            codes = list(table.codes)
            for row, name in enumerate(table.names):
                seen = self._seen.setdefault(name, _SeenStates())
                seen.are_declared |= isinstance(frame[name].dtype, pd.CategoricalDtype)
                lasting = seen.add(name, table.states[name])
                if (lasting != np.arange(len(lasting))).any():
                    codes[row] = lasting.take(codes[row])
            yield replace(table, states=self.states(table.names), codes=codes)

    def states(self, names: Collection[str]) -> dict[str, pd.Index]:
        """The states seen so far, in the order of their codes."""
        return {name: self._seen[name].labels for name in names}

    def can_absorb(self, other: "TableStream") -> bool:
        """False when `other` found a new fault, whose row it counted from the start of its part."""
        own = self._encoder
        return not own.rows.rows_read or other._encoder.unusable.keys() <= own.unusable.keys()

    def absorb(self, other: "TableStream") -> dict[str, np.ndarray]:
        """Take in what a stream over the next part has seen. Returns its codes' numbers here."""
        self._encoder.absorb(other._encoder)
        return {
            name: self._seen.setdefault(name, _SeenStates()).absorb(name, seen)
            for name, seen in other._seen.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return {"_encoder": self._encoder, "_seen": self._seen}  # all that `absorb` reads

    def finish(self) -> StreamSummary:
        encoder = self._encoder
        states, orders = {}, {}
        for name, seen in self._seen.items():
            if name in encoder.unusable:
                continue
            try:
                if not seen.are_declared and name not in {*encoder.bins.notes, *encoder.scales}:
                    real = seen.labels[seen.labels.astype(object) != MISSING_STATE]
                    refuse_continuous(name, real, encoder.rows.sample_size)
            except DataError as error:
                if encoder.required is None or name in encoder.required:
                    raise
                encoder.unusable[name] = str(error)
                continue
            states[name], orders[name] = seen.in_order(encoder.options.missing == "state")
        return StreamSummary(states, orders, encoder.unusable, encoder.finish(states))


def can_stream(options: TableOptions) -> bool:
    """Whether these options can be applied a batch at a time. Quantiles and arrays cannot."""
    return not options.needs_all_rows and not Bins(options.bins).need_all_rows


class _SeenStates:
    def __init__(self) -> None:
        self.labels = pd.Index([], dtype=object)
        self.are_declared = False
        self._ordered: pd.CategoricalDtype | None = None
        self._codes: dict[Any, int] = {}
        self._code_by_value: dict[Any, int] = {}

    def add(self, name: str, states: pd.Index) -> np.ndarray:
        """The lasting code of each of a chunk's states."""
        if isinstance(states, pd.CategoricalIndex) and self._ordered is None:
            self._ordered = states.dtype
        labels: list[Any] = []  # filled only when a new one comes
        arriving, lasting = states.tolist(), []
        for label in arriving:
            exact = (isinstance(label, str), label)
            if exact not in self._codes:
                labels = labels or self.labels.tolist()
                self._codes[exact] = self._code_for(label, labels, arriving)
            lasting.append(self._codes[exact])
        if labels:
            refuse_too_many(name, len(labels))
            self.labels = pd.Index(labels, dtype=object, tupleize_cols=False).infer_objects()
        return np.array(lasting, code_type(len(self.labels)))

    def absorb(self, name: str, other: "_SeenStates") -> np.ndarray:
        self.are_declared |= other.are_declared
        self._ordered = other._ordered if self._ordered is None else self._ordered
        return self.add(name, other.labels)

    def _code_for(self, label: Any, labels: list[Any], arriving: list[Any]) -> int:
        # A text file's 1 is a number in a chunk of numbers, and text in a chunk that has a word.
        code = self._code_by_value.setdefault(state_key(label), len(labels))
        is_twin = code < len(labels) and isinstance(labels[code], str) != isinstance(label, str)
        if is_twin and labels[code] not in arriving:
            return code
        labels.append(label)
        return len(labels) - 1

    def in_order(self, has_missing_state: bool) -> tuple[pd.Index, np.ndarray]:
        labels = self.labels.tolist()
        last = [i for i, x in enumerate(labels) if has_missing_state and x == MISSING_STATE]
        rest = np.setdiff1d(np.arange(len(labels)), last).astype(np.intp)
        states = self.labels[rest].infer_objects()
        if self._ordered is not None and states.isin(self._ordered.categories).all():
            states = pd.CategoricalIndex(states, dtype=self._ordered)
        elif any(isinstance(label, str) for label in states):
            texts = pd.Index([label_text(label) for label in states])
            states = texts if texts.is_unique else states
        states, places = sort_states(states, np.arange(len(states)))
        if last:
            states = pd.Index([*states, MISSING_STATE], dtype=object)
        return states, np.concatenate([rest[np.argsort(places)], last]).astype(np.intp)
