"""The header and the batches of a file, whose format its first bytes tell, or of a folder.

A format's reader records the header in the log, gives an empty batch, and then gives the rows.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..._core.errors import DataError, listing
from ..._core.files import existing_path, open_unpacked
from .arrow import feather_batches, parquet_batches
from .excel import excel_batches
from .folders import Part, table_parts
from .matching import match_columns
from .separated import separated_batches
from .statistical import statistical_batches
from .table_file import ReadLog, ReadRequest
from .text_columns import ColumnBatch

_READERS: dict[bytes, Callable[[Path, ReadRequest], Iterator[ColumnBatch]]] = {
    rb"PAR1\x15": parquet_batches,
    rb"ARROW1\0": feather_batches,
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": excel_batches,
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01": partial(statistical_batches, "dta"),
    rb"\$FL[23]@": partial(statistical_batches, "sav"),
    rb"\0{12}\xc2\xea\x81\x60": partial(statistical_batches, "sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": partial(statistical_batches, "xport"),
}
_JSON = re.compile(rb'\s*\[?\s*\{\s*"')  # which has commas enough to pass for CSV


def file_header(request: ReadRequest) -> list[str]:
    """That of the first part with any of the wanted columns."""
    root = existing_path(request.file.path, DataError)
    for part in table_parts(request.file, request.log.warnings):
        next(_part_batches(root / part.name, request), None)
        if match_columns(request.log.header, request.wanted, ReadLog()):
            break
    return list(dict.fromkeys([*part.partition, *request.log.header]))


def file_batches(request: ReadRequest, only: Part | None = None) -> Iterator[ColumnBatch]:
    """Batches with rows, all with the same columns."""
    root, wanted, log = existing_path(request.file.path, DataError), request.wanted, request.log
    first: tuple[Path, list[str]] | None = None
    strangers, log.origin = [], f"{root}: "
    for part in [only] if only else table_parts(request.file, log.warnings):
        path = root / part.name
        partition = {n: own for n, own in part.partition.items() if wanted is None or n in wanted}
        # Folder names give no number of rows, so the file is read even if they give the rest.
        asked = None if wanted and partition.keys() >= set(wanted) else wanted
        for batch in _part_batches(
            path, replace(request, wanted=asked, row_groups=part.row_groups)
        ):
            if not (rows := len(next(iter(batch.values()), ()))):
                continue
            stored = {name: batch[name] for name in batch if wanted is None or name in wanted}
            batch = {n: own.take(np.zeros(rows, int)) for n, own in partition.items()} | stored
            first = first or (path, list(batch))
            if odd := sorted(batch.keys() ^ set(first[1])):
                raise DataError(
                    f"Only one of {path} and {first[0]} has {listing(odd)}. Give all the parts the "
                    "same columns."
                )
            yield {name: batch[name] for name in first[1]}
        if path != root and log.header and not match_columns(log.header, asked, ReadLog()):
            strangers.append(str(part.name))
    # When no file has the columns, the caller's error says so.
    for name in strangers if first or only else ():
        log.warnings.add(f"The folder's file {name!r} has none of the columns, and was skipped.")


def _part_batches(path: Path, request: ReadRequest) -> Iterator[ColumnBatch]:
    try:
        yield from _reader_for(path)(path, request)
    except DataError as error:
        if f" {path}: " not in str(error):
            error.args = (f"{path}: {error}",)
        raise


def _reader_for(path: Path) -> Callable[[Path, ReadRequest], Iterator[ColumnBatch]]:
    if not path.is_file():  # looking into a pipe would use up its first bytes
        return separated_batches
    with open_unpacked(path, DataError) as stream, path.open("rb") as raw:
        start = stream.read(32)
        is_packed = raw.read(32) != start
    if _JSON.match(start):
        raise DataError("This is JSON. Load it with pandas.read_json, and pass the DataFrame.")
    reader = next((own for signature, own in _READERS.items() if re.match(signature, start)), None)
    if reader and is_packed:
        raise DataError("Only text can be read while it is compressed. Unpack it.")
    return reader or separated_batches
