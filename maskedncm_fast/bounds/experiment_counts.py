"""The counts of tables that were drawn under interventions, in the observed table's codes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.backend import ChosenBackend
from .._core.errors import DataError, InputError, WarningLog, suggestion
from ..data.discrete.counts import Counts, JointCounts, count_table
from ..data.discrete.table import load_table
from ..data.discrete.vectors import Vectors
from ..data.options import TableOptions, column_named_by
from ..data.rows.missing_codes import MissingCodes
from ..data.sources.frames import read_frame
from ..data.sources.table_file import ReadLog
from ..inference.query import settings_of
from ..inference.states import labels_of, state_code
from .evidence import DataSet


def count_experiments(
    observed: Counts,
    experiments: Any,
    reading: TableOptions,
    backend: ChosenBackend,
    warnings: WarningLog,
    as_observed: bool = True,
) -> list[DataSet]:
    """`as_observed` counts the same groups of columns as were observed, and so needs them all.

    Otherwise each experiment has one group, of the columns that it recorded.
    """
    pairs = list(experiments) if isinstance(experiments, Iterable) else [experiments]
    if not all(
        isinstance(p, tuple | list) and len(p) == 2 and isinstance(p[0], Mapping) for p in pairs
    ):
        raise InputError(
            "`experiments` is a list of (intervention, table) pairs, as in [({'x': 0}, rows)]."
        )
    if pairs and reading.bins is not None:
        raise InputError(
            "`bins` would cut each table at its own places. Cut `data` and the `experiments` at "
            "the same ones yourself, with pandas.cut."
        )
    data_sets = []
    for number, (do, data) in enumerate(pairs, 1):
        try:
            data_sets.append(
                _count_experiment(observed, do, data, reading, backend, warnings, as_observed)
            )
        except InputError as error:
            raise type(error)(f"In experiment {number}: {error}") from None
    return data_sets


def _count_experiment(
    observed: Counts,
    do: Any,
    data: Any,
    reading: TableOptions,
    backend: ChosenBackend,
    warnings: WarningLog,
    as_observed: bool,
) -> DataSet:
    vectors = Vectors({node: tuple(rows.columns) for node, rows in observed.vectors.items()})
    columns, settings = vectors.columns(observed.states), {}
    weights = column_named_by(reading.weights)
    as_read = ReadLog(warnings, na_codes=MissingCodes(reading.na_values).of)
    frame = read_frame(data, columns=[*columns, *([weights] if weights else [])], log=as_read)
    for name, state in settings_of(do):
        observed.require([name])
        if name not in observed.states:
            hint = suggestion(name, observed.states)
            raise DataError(f"It intervenes on {name!r}, which is not in the graph. {hint}")
        settings[name] = state_code(name, state, observed.states[name])
        if name not in frame and name not in vectors and len(frame):
            frame = frame.assign(**{name: labels_of(observed.states[name])[settings[name]]})
    options = TableOptions(
        weights=weights if weights in frame else None,
        missing=reading.missing,
        na_values=reading.na_values,
    )
    groups = [vectors.columns(bag.names) for bag in observed.bags]
    if not as_observed:
        recorded = [n for n in observed.states if set(vectors.columns([n])).issubset(frame)]
        if set(recorded) <= set(settings):
            raise DataError("Its table has no column of the graph's, besides those that it sets.")
        vectors = Vectors({node: own for node, own in vectors.items() if node in recorded})
        groups = [columns := vectors.columns(recorded)]
    table = load_table(frame, columns, (), options, backend=backend, warnings=warnings)
    own = vectors.joined(count_table(table, groups, backend))

    recoding = {
        name: np.array([state_code(name, s, observed.states[name]) for s in labels_of(states)])
        for name, states in own.states.items()
    }
    for name, code in settings.items():
        if (recoding[name] != code).any():
            raise DataError(
                f"It sets {name!r} to {labels_of(observed.states[name])[code]!r}, but its table "
                "holds other states there. Give each state its own (intervention, table) pair."
            )
    bags = []
    for bag in own.bags:
        lines = [recoding[name][line] for name, line in zip(bag.names, bag.codes, strict=True)]
        sizes = [observed.sizes[name] for name in bag.names]
        bags.append(JointCounts.tally(bag.names, lines, sizes, bag.counts))
    states = {name: observed.states[name] for name in own.states}
    return DataSet(settings, replace(observed, states=states, bags=tuple(bags)))
