"""Parquet and Arrow files, and Arrow's tables in memory, which polars also gives."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..._core import limits
from ..._core.errors import DataError
from .cells import labelled_column
from .matching import match_columns
from .table_file import ReadLog, ReadRequest

_BATCH_CELLS = 2**22


def check_cells(cells: int) -> None:
    if cells > limits.CELLS:
        raise DataError(
            f"The table has more than {limits.CELLS:,} cells, the limit for one held in memory. "
            "Use fewer rows or columns."
        )


def row_group_count(path: Path) -> int:
    """Zero for a file that is not Parquet, or is damaged, which reading it will report."""
    import pyarrow.parquet

    try:
        return int(pyarrow.parquet.read_metadata(path).num_row_groups)
    except (pa.ArrowException, OSError):
        return 0


def parquet_batches(path: Path, request: ReadRequest) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**18, pre_buffer=False) as file:
            header = file.schema_arrow.names
            positions = match_columns(_without_row_names(header), request.wanted, request.log)
            yield {}
            check_cells(file.metadata.num_rows * len(positions) * request.is_held_whole)
            stored = {name: header[position] for name, position in positions.items()}
            rows = max(_BATCH_CELLS // max(len(stored), 1), 1024)
            # Asked for all the groups at once, pyarrow keeps what it has read until the end.
            for group in (request.row_groups or range(file.num_row_groups)) if stored else ():
                for batch in file.iter_batches(rows, [group], list(stored.values())):
                    yield {name: arrow_values(batch.column(key)) for name, key in stored.items()}
    except (pa.ArrowException, OSError) as error:
        raise DataError(
            f"This Parquet file is damaged or cut short ({error}). Write it again."
        ) from None


def feather_batches(path: Path, request: ReadRequest) -> Iterator[dict[str, Any]]:
    try:
        with pa.OSFile(str(path)) as stream:
            file = pa.ipc.open_file(stream)
            yield arrow_batch(file.schema.empty_table(), request.wanted, request.log)
            for index in range(file.num_record_batches):
                yield arrow_batch(file.get_batch(index), request.wanted, request.log)
    except (pa.ArrowException, OSError) as error:
        raise DataError(
            f"This Arrow file is damaged or cut short ({error}). Write it again."
        ) from None


def arrow_batch(table: Any, wanted: Collection[str] | None, log: ReadLog) -> dict[str, Any]:
    positions = match_columns(_without_row_names(table.schema.names), wanted, log)
    return {name: arrow_values(table.column(position)) for name, position in positions.items()}


def arrow_values(column: Any) -> Any:
    kind = column.type
    if (pa.types.is_integer(kind) and not column.null_count) or pa.types.is_floating(kind):
        return np.asarray(column)
    if pa.types.is_decimal(kind):  # a direct cast gives 0.5700000000000001 for 0.57
        return np.asarray(column.cast(pa.string()).cast(pa.float64()))
    if str(kind) in ("string", "large_string", "string_view"):
        text = column.cast(pa.large_string())
        whole = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        encoded = whole.dictionary_encode(null_encoding="encode")
        return labelled_column(encoded.dictionary.to_pylist(), np.asarray(encoded.indices))
    if pa.types.is_dictionary(kind):  # polars' codes are unsigned, which pandas does not take
        labels = pa.large_string() if "string" in str(kind.value_type) else kind.value_type
        column = column.cast(pa.dictionary(pa.int32(), labels, kind.ordered))
    return column.to_pandas().array


def _without_row_names(header: list[str]) -> list[str]:
    return ["" if name.startswith("__index_level_") else name for name in header]
