"""The chunks of a file, whose kind its first bytes tell, or of a folder of files."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..._core.errors import DataError, WarningLog, listing
from ..._core.files import existing_path, open_unpacked
from .arrow import feather_chunks, parquet_chunks, row_group_count
from .cells import Spelling, read_cells
from .csv_files import csv_chunks
from .excel import excel_chunks
from .matching import match_columns
from .table_file import ReadLog, TableFile

_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".parq", ".pq", ".arrow", ".feather"}
# Backups, unfinished writes and checksums, as in part.csv.bak.
_LEFTOVER_SUFFIXES = {".bak", ".backup", ".old", ".orig", ".tmp", ".crc", ".md5", ".sha256"}
_FORMAT_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, _TABLE_SUFFIXES))})(\.gz|\.bz2|\.xz)?$")
_PART_BYTES = 2**22
_MOST_PARTS_OF_A_FILE = 256  # each one reads the file's footer again
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old Excel workbook (.xls), or one with a password",
    b"$FL": "an SPSS file",
    b"<stata_dta>": "a Stata file",
    b"RDX": "an R workspace",
    b"X\n\0\0": "an R object (.rds)",
    b"\x93NUMPY": "a NumPy file",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"SQLite format": "an SQLite database",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"%PDF": "a PDF",
    b'[{"': "JSON",
    b'{"': "JSON",
}


@dataclass(frozen=True)
class Part:
    """Rows that can be read on their own: a file, or a run of a Parquet file's row groups."""

    name: Path  # from the table's own path, so "." when that is a file
    file_bytes: int
    row_groups: range | None = None

    def is_under(self, root: Path) -> bool:
        """Whether this machine has the file, as far as its size tells."""
        path = root / self.name
        return path.is_file() and path.stat().st_size == self.file_bytes


def table_parts(path: Any) -> list[Part]:
    """The parts of a file or a folder, in the order of their rows."""
    root, parts = existing_path(path, DataError), []
    for file in table_files(root):
        name, size = file.relative_to(root), file.stat().st_size
        groups = row_group_count(file) if size > _PART_BYTES else 0
        count = min(groups, -(-size // _PART_BYTES), _MOST_PARTS_OF_A_FILE)
        if count > 1:
            ends = (groups * number // count for number in range(count + 1))
            parts += [Part(name, size, range(*run)) for run in pairwise(ends)]
        else:
            parts.append(Part(name, size))
    return parts


def table_files(path: Any) -> list[Path]:
    """`path` itself, or the tables in that folder and below it, in order."""
    root = existing_path(path, DataError)
    if not root.is_dir():
        return [root]
    visible = [
        file
        for file in sorted(root.rglob("*"))
        if file.is_file() and not any(part[0] in "._" for part in file.relative_to(root).parts)
    ]
    tables = [
        file
        for file in visible
        if _TABLE_SUFFIXES & {suffix.lower() for suffix in file.suffixes}
        and file.suffix.lower() not in _LEFTOVER_SUFFIXES
    ]
    if not tables:
        raise DataError(f"The folder {path} holds no CSV, TSV, Parquet or Arrow file.")
    return tables


def warn_of_repeated_rows(path: Any, warnings: WarningLog) -> None:
    """Warn when the files of a folder are likely to hold some rows twice."""
    root = existing_path(path, DataError)
    if (root / "_delta_log").is_dir():
        warnings.add(
            "The folder is a Delta table, whose log was not read, so rows that it has replaced or "
            "deleted were counted too. Export the table to Parquet."
        )
    by_stem: dict[str, str] = {}
    for file in table_files(root) if root.is_dir() else ():
        name = str(file.relative_to(root))
        twin = by_stem.setdefault(_FORMAT_SUFFIX.sub("", name), name)
        if twin != name:
            warnings.add(
                f"The folder holds both {twin!r} and {name!r}. If one is a copy of the other, "
                "its rows were counted twice: move it out."
            )
            return


def file_chunks(
    file: TableFile,
    wanted: Collection[str] | None,
    names: Any,
    reading: ReadLog,
    *,
    whole: bool = False,
    part: Part | None = None,
) -> Iterator[dict[str, Any]]:
    """Chunks with rows, all with the same columns. `part` narrows them to its own."""
    root = existing_path(file.path, DataError)
    first: tuple[Path, list[str]] | None = None
    if part is None:
        warn_of_repeated_rows(root, reading.warnings)
    strangers, row_groups = [], part.row_groups if part else None
    for path in [root / part.name] if part else table_files(root):
        try:
            # Folder names give no number of rows, so the file is read even if they give the rest.
            is_all_in_names = wanted and set(wanted) <= set(_partition_columns(path, root, 0, None))
            asked = None if is_all_in_names else wanted
            for chunk in _chunks(path, file, asked, names, reading, whole, row_groups):
                rows = len(next(iter(chunk.values()), ()))
                if not rows:
                    continue
                stored = {name: chunk[name] for name in chunk if wanted is None or name in wanted}
                chunk = _partition_columns(path, root, rows, wanted) | stored
                first = first or (path, list(chunk))
                if odd := sorted(chunk.keys() ^ set(first[1])):
                    raise DataError(f"Only one of this file and {first[0]} has {listing(odd)}.")
                yield {name: chunk[name] for name in first[1]}
        except DataError as error:
            error.args = (str(error) if str(path) in str(error) else f"{path}: {error}",)
            raise
        if path != root and reading.header and not match_columns(reading.header, asked, ReadLog()):
            strangers.append(str(path.relative_to(root)))
    # When no file has the columns, the caller's error says so.
    for name in strangers if first or part else ():
        reading.warnings.add(
            f"The folder's file {name!r} has none of the columns, and was skipped."
        )


def _chunks(
    path: Path,
    file: TableFile,
    wanted: Collection[str] | None,
    names: Any,
    reading: ReadLog,
    whole: bool,
    row_groups: range | None,
) -> Iterator[dict[str, Any]]:
    start = b""
    if path.is_file():  # looking into a pipe would use up its first bytes
        with open_unpacked(path, DataError) as stream:
            start = stream.read(16)
    for signature, kind in _UNSUPPORTED.items():
        if start.startswith(signature):
            raise DataError(
                f"This is {kind}, which is not read. Save it as CSV, Parquet or .xlsx, or load it "
                "with pandas and pass the DataFrame."
            )
    if start.startswith((b"PAR1\x15", b"ARROW1\0")):
        with path.open("rb") as raw:
            if raw.read(len(start)) != start:
                raise DataError("Parquet and Arrow files cannot be read while packed. Unpack it.")
    if start.startswith(b"PAR1\x15"):
        return parquet_chunks(path, wanted, reading, whole, row_groups)
    if start.startswith(b"ARROW1\0"):
        return feather_chunks(path, wanted, reading)
    read = excel_chunks if start.startswith(b"PK\x03\x04") else csv_chunks
    return read(path, file, wanted, names, reading)


def _partition_columns(
    path: Path, root: Path, rows: int, wanted: Collection[str] | None
) -> dict[str, Any]:
    """The columns that Hive's layout keeps in folder names such as `year=2020`."""
    columns = {}
    for folder in path.relative_to(root).parts[:-1]:
        name, equals, value = map(unquote, folder.partition("="))
        if equals and (wanted is None or name in wanted):
            label = pa.array([value.replace("__HIVE_DEFAULT_PARTITION__", "")])
            columns[name] = read_cells(name, label, np.zeros(rows, np.int8), Spelling("."))
    return columns
