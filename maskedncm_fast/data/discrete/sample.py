"""A table with what is known about how its rows were drawn: sampling weights and clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._core.backend import ChosenBackend
from ..._core.errors import DataError, WarningLog
from ..rows import given_per_row, weights_column
from ..sources.frames import as_table_file, read_frame
from ..sources.matching import absent_column
from .table import Table, TableEncoder, TableOptions


@dataclass(frozen=True, eq=False)
class Sample:
    """`table.weights` is `repeats` times the sampling weights, which average one."""

    table: Table
    repeats: np.ndarray | None = None  # how many times each row was seen
    clusters: np.ndarray | None = None  # numbered from 0
    efficiency: float = 1.0  # Kish's effective sample size, as a share of the real one


def load_sample(
    data: Any,
    required: Sequence[str] | None,
    optional: Sequence[str],
    sampling_weights: Any,
    cluster: Any,
    backend: ChosenBackend,
    warnings: WarningLog,
    reading: TableOptions,
) -> Sample:
    """As `load_table`. `sampling_weights` and `cluster` name a column, or give each row a value."""
    encoder = TableEncoder(required, optional, backend, warnings, **reading)
    design = [name for name in map(weights_column, (sampling_weights, cluster)) if name is not None]
    columns = None if encoder.columns is None else list(dict.fromkeys(encoder.columns + design))
    frame = read_frame(data, columns=columns, names=encoder.names, reading=encoder.reading)
    for name in design:
        if name not in frame:
            raise absent_column(name, [name], encoder.reading)
    variables = frame.drop(columns=set(design) - set(encoder.columns or ())) if design else frame
    if variables.columns.difference([encoder.weights_name]).empty and required is None:
        raise DataError("The table has no columns besides its weights and clusters.")
    table = encoder.encode(variables, from_file=as_table_file(data) is not None)
    encoder.finish(table.states)

    def per_row(option: str, given: Any) -> pd.Series:
        name = weights_column(given)
        values = given_per_row(given, frame, option) if name is None else frame[name]
        values = values.reset_index(drop=True)
        return values if encoder.kept is None else values[encoder.kept]

    sample = Sample(replace(table, notes=encoder.notes()), table.weights)
    if cluster is not None:
        sample = replace(sample, clusters=_cluster_numbers(per_row("cluster", cluster)))
    if sampling_weights is not None:
        sample = _weighted(sample, per_row("sampling_weights", sampling_weights))
    if sample.clusters is not None and not sample.clusters.any():
        raise DataError("`cluster` puts every row in one cluster, so no error can be estimated.")
    return sample


def _weighted(sample: Sample, given: pd.Series) -> Sample:
    numbers = given if given.dtype.kind in "biuf" else given.astype(str)
    weights = pd.to_numeric(numbers, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise DataError(
            f"`sampling_weights` holds {given.iloc[[row]].tolist()[0]!r} in row "
            f"{given.index[row] + 1:,}. Each is a number of 0 or more: how much of the population "
            "its row stands for."
        )
    if not weights.any():
        raise DataError("No row is left, because each of the `sampling_weights` is 0.")
    if not weights.all():
        sample, weights = _only(sample, weights > 0), weights[weights > 0]
    repeats = np.ones(len(weights)) if sample.repeats is None else sample.repeats
    weights = weights / weights.max()
    weights *= repeats.sum() / (weights @ repeats)
    efficiency = float(repeats.sum() / (weights**2 @ repeats))
    note = (
        f"With their sampling weights, {repeats.sum():,.0f} rows are worth "
        f"{efficiency * repeats.sum():,.0f} of equal weight."
    )
    table = replace(sample.table, weights=weights * repeats, notes=(*sample.table.notes, note))
    return replace(sample, table=table, efficiency=efficiency)


def _only(sample: Sample, kept: np.ndarray) -> Sample:
    return Sample(
        replace(sample.table, codes=[line[kept] for line in sample.table.codes]),
        None if sample.repeats is None else sample.repeats[kept],
        None if sample.clusters is None else pd.factorize(sample.clusters[kept])[0],
    )


def _cluster_numbers(labels: pd.Series) -> np.ndarray:
    try:
        numbers, _ = pd.factorize(labels)
    except TypeError:
        raise DataError("`cluster` must give each row a number or text.") from None
    for row in np.flatnonzero(numbers < 0)[:1]:
        raise DataError(
            f"`cluster` is missing in row {labels.index[row] + 1:,}. Give each row one."
        )
    return np.asarray(numbers)
