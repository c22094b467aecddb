"""A folder as one table: which of its files are parts, and the columns in subfolders' names."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..._core.errors import DataError, WarningLog, listing
from ..._core.files import existing_path
from .arrow import row_group_count
from .cells import CellFormat, labelled_column, read_cells
from .table_file import TableFile

_PART_SUFFIX = r"\.(csv|tsv|parquet|parq|pq|arrow|feather)"
_PACKED = r"(\.(gz|bz2|xz|zst|snappy))?$"
# Hive, Trino and Hadoop give their parts no suffix, and names such as 000000_0 or part-m-00000.
_PART = re.compile(rf"{_PART_SUFFIX}(\.|$)|^((part|data)[^.\d]*)?\d[^.]*{_PACKED}", re.IGNORECASE)
_LEFTOVER = re.compile(r"\.(bak|backup|old|orig|tmp|crc|md5|sha256)$", re.IGNORECASE)
_OTHER_TABLE = re.compile(
    rf"(\.(txt|tab|dat|xlsx?|dta|sav|sas7bdat|xpt|orc|avro)|^[^.]*\d[^.]*(?<!sums)){_PACKED}", re.I
)
_PART_BYTES = 2**22
_MOST_PARTS_OF_A_FILE = 256  # each one reads the file's footer again


@dataclass(frozen=True)
class Part:
    """Rows that can be read on their own: a file, or a run of a Parquet file's row groups."""

    name: Path  # from the table's own path, so "." when that is a file
    file_bytes: int
    partition: dict[str, Any]  # for each column in its folders' names, an array of the one value
    row_groups: range | None = None

    def is_under(self, root: Path) -> bool:
        """Whether this machine has the file, as far as its size tells."""
        path = root / self.name
        return path.is_file() and path.stat().st_size == self.file_bytes


def table_parts(file: TableFile, warnings: WarningLog, split: bool = False) -> list[Part]:
    """In the order of their rows. `split` cuts large Parquet files into several."""
    root, parts = existing_path(file.path, DataError), []
    paths = table_files(root, warnings)
    names = [path.relative_to(root) for path in paths]
    for path, name, partition in zip(paths, names, _partitions(names, file), strict=True):
        size = path.stat().st_size
        groups = row_group_count(path) if split and size > _PART_BYTES else 0
        count = min(groups, -(-size // _PART_BYTES), _MOST_PARTS_OF_A_FILE)
        if count > 1:
            ends = (groups * number // count for number in range(count + 1))
            parts += [Part(name, size, partition, range(*run)) for run in pairwise(ends)]
        else:
            parts.append(Part(name, size, partition))
    return parts


def table_files(path: Any, warnings: WarningLog | None = None) -> list[Path]:
    """`path` itself, or the parts in that folder and below it, in order."""
    root = existing_path(path, DataError)
    if not root.is_dir():
        return [root]
    import pyarrow.dataset

    try:  # with a schema given, pyarrow lists the visible files and opens none
        listed = pyarrow.dataset.dataset(root.resolve(), pa.schema([])).files
    except OSError as error:
        raise DataError(f"Cannot list the folder {path} ({error}). Check its links.") from None
    files = sorted(root / Path(name).relative_to(root.resolve()) for name in listed)
    files = [f for f in files if not _LEFTOVER.search(f.name) and not _is_alias(f.parent, root)]
    parts = [file for file in files if _PART.search(file.name) or _is_parquet(file)]
    if not parts:
        raise DataError(f"The folder {path} holds no CSV, TSV, Parquet or Arrow file. Name a file.")
    if warnings is not None:
        others = sorted(set(files).difference(parts))
        _warn_of_doubtful_files(root, parts, others, warnings)
    return parts


def _is_alias(folder: Path, root: Path) -> bool:
    """Whether a link such as `latest` leads to a folder of the table that is read anyway."""
    real, real_root = folder.resolve(), root.resolve()
    if real == real_root / folder.relative_to(root) or not real.is_relative_to(real_root):
        return False
    return not any(name.startswith((".", "_")) for name in real.relative_to(real_root).parts)


def _is_parquet(path: Path) -> bool:
    return not path.suffix and row_group_count(path) > 0


def _warn_of_doubtful_files(
    root: Path, parts: list[Path], others: list[Path], warnings: WarningLog
) -> None:
    if unread := [str(file.relative_to(root)) for file in others if _OTHER_TABLE.search(file.name)]:
        warnings.add(
            f"Only the CSV, TSV, Parquet and Arrow files in the folder {root} were read, and not "
            f"{listing(unread, 3)}. If those hold rows of the table, convert or rename them."
        )
    if broken := [str(path) for path in root.rglob("[!._]*") if not path.exists()]:
        warnings.add(f"The links {listing(broken, 3)} lead nowhere, so their rows were left out.")
    if (root / "_delta_log").is_dir():
        warnings.add(
            "The folder is a Delta table, whose log was not read, so rows that it has replaced or "
            "deleted were counted too. Export the table to Parquet."
        )
    by_stem = defaultdict(list)
    for name in (str(part.relative_to(root)) for part in parts):
        by_stem[re.sub(_PART_SUFFIX + _PACKED, "", name)].append(name)
    if twins := next((names for names in by_stem.values() if len(names) > 1), None):
        warnings.add(
            f"The folder holds both {twins[0]!r} and {twins[1]!r}. If one is a copy of the other, "
            "its rows were counted twice: move it out."
        )


def _partitions(names: list[Path], file: TableFile) -> list[dict[str, Any]]:
    """For each file, the values that Hive's layout keeps in folder names such as `year=2020`."""
    partitions: list[dict[str, Any]] = [{} for _ in names]
    holders: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, name in enumerate(names):
        for folder in name.parts[:-1]:
            column, equals, text = map(unquote, folder.partition("="))
            if equals:
                holders[column][text.replace("__HIVE_DEFAULT_PARTITION__", "")].append(place)
    for column, by_text in holders.items():
        texts, each = list(by_text), np.arange(len(by_text))
        values = read_cells(column, pa.array(texts), each, CellFormat(".", keep=file.keep))
        present = [value for value in values if value == value and value is not None]
        if len(set(present)) < len(present):  # as numbers, 1.1 and 1.10 would be one state
            values = labelled_column([text or None for text in texts], each)
        for code, places in enumerate(by_text.values()):
            for place in places:
                partitions[place][column] = values[code : code + 1]
    return partitions
