"""Tables that are already in memory: pandas, polars, Arrow, NumPy, torch and dicts."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..._core.errors import DataError
from .arrow import arrow_batch, arrow_values
from .matching import given_names, match_columns
from .table_file import ReadLog


def open_in_memory(data: Any, names: Any) -> tuple[Any, list[str]]:
    """`data` as a table of pandas, Arrow or polars, and its header."""
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "lazy"):
        lazy = data.lazy()
        return lazy, list(
            lazy.collect_schema() if hasattr(lazy, "collect_schema") else lazy.columns
        )
    frame = _as_pandas(data, library)
    if frame is None:
        table = _as_arrow(data)
        return table, table.schema.names
    header = [str(label) for label in frame.columns.tolist()]
    is_array = not isinstance(data, pd.DataFrame | Mapping) and not _is_structured(data)
    is_numbered = all(name == str(number) for number, name in enumerate(header))
    if is_array or (is_numbered and names is not None and not isinstance(names, Mapping)):
        header = given_names(names, len(header), f"A {type(data).__name__} has no column names")
    return frame, header


def memory_frame(
    data: Any, wanted: Collection[str] | None, names: Any, log: ReadLog
) -> pd.DataFrame:
    """The wanted columns, which share the memory of `data` where its library allows."""
    table, header = open_in_memory(data, names)
    if isinstance(table, pa.Table | pa.RecordBatch):
        return frame_of(arrow_batch(table, wanted, log))
    positions = match_columns(header, wanted, log)
    if not isinstance(table, pd.DataFrame):
        chosen = table.select([header[place] for place in positions.values()]).collect().to_arrow()
        return frame_of(dict(zip(positions, map(arrow_values, chosen.columns), strict=True)))
    if len(positions) == len(header):  # taking a wide frame apart costs more than counting it
        whole = pd.DataFrame(table, copy=False).copy(deep=False)
        whole.columns = pd.Index(list(positions))
        return whole
    if 4 * len(positions) < len(header):
        return frame_of({name: table.iloc[:, position] for name, position in positions.items()})
    columns = [column for _, column in table.items()]  # several times cheaper for each than `iloc`
    return frame_of({name: columns[position] for name, position in positions.items()})


def frame_of(batch: dict[str, Any]) -> pd.DataFrame:
    # Left alone, pandas would copy each column of objects into its own type for text.
    index = next((v.index for v in batch.values() if isinstance(v, pd.Series)), None)
    columns = {
        name: pd.Series(values, index, object, copy=False)
        if isinstance(values, np.ndarray) and values.dtype == object
        else values
        for name, values in batch.items()
    }
    return pd.DataFrame(columns, index, copy=False)


def _is_structured(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.names is not None


def _as_pandas(data: Any, library: str) -> pd.DataFrame | None:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        data = {name: _untensored(column) for name, column in data.items()}
    elif library == "torch" or isinstance(data, np.ndarray):
        data = _untensored(data)
        if getattr(data, "ndim", 0) != (1 if _is_structured(data) else 2):
            shape = getattr(data, "shape", type(data).__name__)
            raise DataError(f"`data` must have the shape [rows, columns], not {shape}.")
    else:
        return None
    try:
        return pd.DataFrame(data, copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(f"`data` is not a table of columns of one length: {error}") from None


def _untensored(values: Any) -> Any:
    if hasattr(values, "detach"):
        values = values.detach().cpu().to_dense()
        is_narrow = values.is_floating_point() and values.element_size() < 4
        return (values.float() if is_narrow else values).numpy()
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        return values.astype(values.dtype.newbyteorder("="))
    return values


def _as_arrow(data: Any) -> Any:
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        try:
            return pa.table(data)
        except (pa.ArrowException, TypeError) as error:
            raise DataError(f"`data` is not a table of columns: {error}") from None
    raise DataError(
        f"`data` cannot be a {type(data).__name__}. Give a path, a table from pandas, polars or "
        "Arrow, a dict of columns, or an array or tensor with `names`."
    )
