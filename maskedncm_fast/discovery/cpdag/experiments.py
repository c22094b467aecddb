"""Reads an observational table and its experiments as one, so that they share states and bins."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._core.backend import ChosenBackend
from ..._core.errors import DataError, InputError, WarningLog, suggestion
from ...data.discrete.table import Table, load_table
from ...data.options import TableOptions, column_named_by
from ...data.rows.selection import RowFilter
from ...data.sources.cells import join
from ...data.sources.frames import read_frame
from ...data.sources.matching import absent_column
from ...data.sources.memory import frame_of

_SOURCE = "\0table"  # the column that says which table a row came from


@dataclass(frozen=True, eq=False)
class Interventions:
    """Which variables were set in which rows."""

    sources: np.ndarray  # each row's table
    is_set: np.ndarray  # [variables, tables]


def load_with_experiments(
    data: Any,
    experiments: Any,
    variables: Sequence[str] | None,
    options: TableOptions,
    backend: ChosenBackend,
    warnings: WarningLog,
) -> tuple[Table, Interventions]:
    pairs = _checked_pairs(experiments)
    for option in ("weights", "sampling_weights"):
        if (given := getattr(options, option)) is not None and column_named_by(given) is None:
            raise InputError(f"With `experiments`, `{option}` must name a column of the tables.")
    rows = RowFilter(options, variables, (), warnings)
    frames = [read_frame(data, rows.columns, options.names, rows.log)]
    columns = rows.columns or list(frames[0].columns)
    if absent := [name for name in (*columns, *options.design_columns) if name not in frames[0]]:
        raise absent_column(absent[0], columns, rows.log)
    names = sorted(variables or set(columns).difference(options.design_columns))
    for number, (targets, table) in enumerate(pairs, 1):
        with _naming_table(number):
            frames.append(_read_experiment(table, targets, names, options, warnings))

    table = _load_together(frames, columns, names, replace(options, names=None), backend, warnings)
    settings = [(), *(targets for targets, _ in pairs)]
    is_set = np.array([[name in targets for targets in settings] for name in names])
    numbers = np.array([int(label.split()[1]) for label in table.states[_SOURCE]])
    interventions = Interventions(numbers[table.columns[_SOURCE]], is_set)
    if options.sampling_weights is not None:
        table = _weighted_apart(table, interventions.sources)
    states, codes = {n: table.states[n] for n in names}, [table.columns[n] for n in names]
    table = replace(table, names=tuple(names), states=states, codes=codes)
    _warn_of_other_labels(table, interventions, warnings)
    return table, interventions


def _load_together(
    frames: list[pd.DataFrame],
    columns: list[str],
    names: list[str],
    options: TableOptions,
    backend: ChosenBackend,
    warnings: WarningLog,
) -> Table:
    """The variables and `_SOURCE`. A table at fault is read alone, so the error is in its terms."""

    def load_alone(number: int) -> None:
        with _naming_table(number):
            load_table(frames[number], names, (), options, backend=backend)

    stacked = {name: join([_values(own[name]) for own in frames], True) for name in columns}
    labels = [f"table {number}" for number in range(len(frames))]
    numbers = np.repeat(np.arange(len(frames)), [len(own) for own in frames])
    stacked[_SOURCE] = pd.Categorical.from_codes(numbers, labels)
    try:
        table = load_table(
            frame_of(stacked), [*names, _SOURCE], (), options, backend=backend, warnings=warnings
        )
    except DataError:
        for number in range(len(frames)):
            load_alone(number)
        raise
    # An experiment that has lost all its rows would orient its edges at random.
    kept = table.states[_SOURCE][np.unique(table.columns[_SOURCE])]
    if emptied := [number for number, label in enumerate(labels) if label not in kept]:
        load_alone(emptied[0])  # which says why no row is left
    return table


@contextmanager
def _naming_table(number: int) -> Iterator[None]:
    """Table 0 is `data`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"In experiment {number}: {error}" if number else str(error)) from None


def _weighted_apart(table: Table, sources: np.ndarray) -> Table:
    """Sampling weights have no common scale, so each table counts as its own effective size."""
    weights = np.asarray(table.weights)
    each = weights if table.repeats is None else weights / table.repeats
    scales = np.bincount(sources, weights) / np.bincount(sources, weights * each)
    return replace(table, weights=weights * scales[sources], efficiency=1.0)


def _checked_pairs(experiments: Any) -> list[tuple[list[str], Any]]:
    is_list = isinstance(experiments, Iterable) and not isinstance(experiments, str | Mapping)
    given: Iterable[Any] = experiments if is_list else [()]
    pairs = []
    for pair in given:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        targets = [pair[0]] if is_pair and isinstance(pair[0], str) else is_pair and pair[0]
        if not isinstance(targets, Iterable) or isinstance(targets, Mapping | pd.DataFrame):
            raise InputError(
                "`experiments` is a list of pairs, each the names of the variables that were set "
                "and a table that holds their values, as in [(['x'], rows)]."
            )
        pairs.append(([str(name) for name in targets], pair[1]))
    return pairs


def _read_experiment(
    data: Any, targets: list[str], names: list[str], options: TableOptions, warnings: WarningLog
) -> pd.DataFrame:
    if unknown := [name for name in targets if name not in names]:
        hint = suggestion(unknown[0], names)
        raise InputError(f"It sets {unknown[0]!r}, which is not one of the variables. {hint}")
    rows = RowFilter(options, names, (), warnings)
    frame = read_frame(data, rows.columns, options.names, rows.log)
    if lacking := [name for name in targets if name not in frame]:
        raise DataError(
            f"It sets {lacking[0]!r}, but its table has no such column. Add one with the value "
            "that each row was given."
        )
    frame = frame.assign(**{name: 1 for name in options.design_columns if name not in frame})
    if absent := [name for name in rows.columns or () if name not in frame]:
        raise absent_column(absent[0], names, rows.log)
    return frame


def _values(column: pd.Series) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _warn_of_other_labels(table: Table, interventions: Interventions, warnings: WarningLog) -> None:
    """Labels such as "yes" in one table and 1 in another would pass for a huge effect."""
    tables = interventions.is_set.shape[1]
    for name, codes, is_set in zip(table.names, table.codes, interventions.is_set, strict=True):
        is_seen = np.zeros((tables, len(table.states[name])), bool)
        is_seen[interventions.sources, codes] = True
        is_apart = ~(is_seen @ is_seen[0]) & ~is_set
        if is_apart[1:].any():
            warnings.add(
                f"In experiment {is_apart[1:].argmax() + 1}, {name!r} has none of the states that "
                "it has in `data`. Check that the tables label it alike."
            )
            return
