"""Puts a table's continuous columns into states: exactly for a query, or by their quantiles."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import QuietWarningLog, WarningLog
from ..rows.selection import RowFilter
from .binning import Bins
from .contingency import group_rows
from .counting import TableCounter
from .counts import Counts, JointCounts
from .encoding import ContinuousError, code_type, refuse_too_many, sort_states
from .scales import OutcomeUse, codes_for, has_knots, states_for, summary_of, upper_shares
from .table import Table, complete_measurements, kept_measurements
from .vectors import Vectors

QUANTILE_BINS = 4


def with_columns(table: Table, columns: Mapping[str, tuple[pd.Index, np.ndarray]]) -> Table:
    """The table with these columns, as (states, codes), added or replaced."""
    every = {name: (table.states[name], table.columns[name]) for name in table.names}
    every = dict(sorted((every | dict(columns)).items()))
    states = {name: own for name, (own, _) in every.items()}
    return replace(table, names=tuple(every), states=states, codes=[c for _, c in every.values()])


def cut_at_quantiles(table: Table, purpose: str) -> Table:
    """The table with bins for each continuous column that has no states yet."""
    bins, columns = Bins(dict.fromkeys(table.continuous, QUANTILE_BINS)), {}
    for name in table.continuous.keys() - table.states.keys():
        codes, states = pd.factorize(
            bins.cut(name, pd.Series(table.continuous[name]), table.repeats)
        )
        columns[name] = sort_states(states, codes)
    notes = (*table.notes, *(f"{purpose}, {note}" for _, note in sorted(bins.notes.items())))
    return replace(with_columns(table, columns), notes=notes) if columns else table


def with_vector_nodes(table: Table, vectors: Vectors) -> Table:
    """The table with one more column for each usable vector, which numbers its joint states."""
    columns: dict[str, tuple[pd.Index, np.ndarray]] = {}
    for node, own in vectors.items():
        if table.states.keys() >= set(own):
            codes, sizes = [table.columns[n] for n in own], [len(table.states[n]) for n in own]
            numbers, examples = group_rows(codes, sizes, table.rows)
            refuse_too_many(node, len(examples))
            columns[node] = pd.RangeIndex(len(examples)), numbers.astype(code_type(len(examples)))
    return with_columns(table, columns) if columns else table


def with_finer_bins(table: Table, name: str) -> Table:
    """The table with each bin of one column split at its median."""
    values, codes = table.continuous[name], table.columns[name]
    is_above = values > pd.Series(values).groupby(codes).transform("median").to_numpy()
    states = pd.RangeIndex(2 * len(table.states[name]))
    return with_columns(
        table, {name: (states, 2 * codes.astype(code_type(len(states))) + is_above)}
    )


def in_own_units(table: Table, uses: Mapping[str, OutcomeUse]) -> Table:
    """The table with the states of `scales.py` for each continuous column among `uses`."""
    values = {
        n: complete_measurements(n, table.continuous[n]) for n in uses if n in table.continuous
    }
    if not values:
        return table
    states = {name: states_for(uses[name], own) for name, own in values.items()}
    table = with_columns(table, {n: (own, codes_for(values[n], own)) for n, own in states.items()})
    means = {name: own for name, own in values.items() if has_knots(states[name])}
    return replace(
        table,
        measurements=means,
        upper_shares=upper_shares(means, table.columns, states),
        notes=(*table.notes, *map(_note, values)),
    )


def stream_in_own_units(
    counter: TableCounter, uses: Mapping[str, OutcomeUse], warnings: WarningLog, *how: Any
) -> tuple[Counts, Counts]:
    """Counts for a query, and the same with each row whole at its lower knot.

    An outcome that turns out to be continuous is read once more, to place its knots.
    """
    bins = Bins(counter.options.bins)
    scales = {name: _streamed_states(counter, name, uses[name]) for name in uses if name in bins}
    counts = None
    while counts is None:
        try:
            counts = replace(counter, scales=scales).count(warnings, *how)
        except ContinuousError as error:
            if error.column not in uses.keys() - scales.keys():
                raise
            scales[error.column] = _streamed_states(counter, error.column, uses[error.column])
    if not scales:
        return counts, counts

    def with_code(rounding: int) -> Counts:
        """State 2k of a stream is the lower share of code k, and 2k + 1 is the upper share."""
        recoding = {name: np.arange(size) for name, size in counts.sizes.items()}
        recoding |= {name: (recoding[name] + rounding) // 2 for name in scales}
        own = _recoded(counts, recoding, {**counts.states, **scales})
        return replace(own, unusable=counts.unusable, notes=(*counts.notes, *map(_note, scales)))

    return with_code(1), with_code(0)


def _recoded(
    counts: Counts, recoding: Mapping[str, np.ndarray], states: Mapping[str, pd.Index]
) -> Counts:
    bags = []
    for bag in counts.bags:
        sizes = [len(states[name]) for name in bag.names]
        kind = code_type(max(sizes))
        columns = [
            recoding[n].astype(kind)[codes] for n, codes in zip(bag.names, bag.codes, strict=True)
        ]
        bags.append(JointCounts.tally(bag.names, columns, sizes, bag.counts))
    return Counts(states, tuple(bags))


def _streamed_states(counter: TableCounter, name: str, use: OutcomeUse) -> pd.Index:
    if not use.has_mean:
        return states_for(use, np.empty(0))
    options = counter.options
    complete = counter.required if options.missing == "drop" else [name]
    rows = RowFilter(options, complete, (), QuietWarningLog())
    frames = rows.batches(counter.data)
    summaries = [summary_of(kept_measurements(name, rows.apply(frame))) for frame in frames]
    rows.finish()
    return states_for(use, complete_measurements(name, np.concatenate(summaries)))


def _note(name: str) -> str:
    return f"The outcome {name!r} is continuous, so the query reads its own values and no bins."
