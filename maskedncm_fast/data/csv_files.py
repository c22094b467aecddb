"""Separated text files. pyarrow reads each block, and Python's csv those that it cannot."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from .._core.delimited import SPACES, find_separator, split_spaced
from .._core.errors import DataError, listing
from .cells import Values, decimal_marks, holds_words, read_cells
from .layout import Layout, Rows, find_layout, is_filler, is_total
from .matching import match_columns
from .table_file import Reading, TableFile
from .text_blocks import text_blocks

Chunk = dict[str, Values]

_SAMPLE_CELLS = 20_000
_TEXT = pa.dictionary(pa.int32(), pa.string())


def csv_chunks(
    path: Path, file: TableFile, wanted: Collection[str] | None, names: Any, reading: Reading
) -> Iterator[Chunk]:
    blocks = text_blocks(path, file.encoding)
    start = next(blocks, b"")
    while start.count(b"\n") < 20 and (more := next(blocks, None)):
        start += more
    if b"\0" in start:
        raise DataError("This is not a table that we can read: CSV, Parquet, Arrow or .xlsx.")
    text = start.decode()
    separator = file.separator or find_separator(text)

    rows: Rows = []
    line_ends, cells = [0], 0
    for line, row in _split(text, separator, 0):
        rows.append([] if row and line == 1 and re.fullmatch("(?i)sep=.?", row[0]) else row)
        line_ends.append(line)
        cells += len(row) + 1
        if cells > _SAMPLE_CELLS and len(rows) > max(120, file.header or 0):
            break
    layout = find_layout(rows, file, wanted, names, reading, doubts_points=separator == ";")
    reader = _BlockReader(layout, separator, match_columns(layout.names, wanted, reading))
    line = line_ends[layout.first_row]
    block = start.split(b"\n", line)[-1]
    for following in itertools.chain(blocks, [None]):
        if following is None:
            block = _without_total(block, separator, layout, reading)
        yield reader.read(block, line)
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        block = following or b""


def chunk_of_rows(rows: Rows, layout: Layout, positions: dict[str, int]) -> Chunk:
    """From rows of text that are as wide as the layout."""
    chunk = {}
    for name, position in positions.items():
        cells = pa.array([row[position] for row in rows], pa.string()).dictionary_encode()
        is_text = holds_words(layout.column(position))
        codes = np.asarray(cells.indices)
        chunk[name] = read_cells(name, cells.dictionary, codes, layout.spelling, is_text)
    return chunk


def is_data(row: list[str], layout: Layout) -> bool:
    """False for filler, and for the header, which comes again where files were joined."""
    if is_filler(row):
        return False
    return not any(map(str.__eq__, row, layout.names)) or not _is_header_again(row, layout)


def _is_header_again(row: list[str], layout: Layout) -> bool:
    named = list(filter(None, layout.names))
    return list(filter(None, row)) == named and holds_words(named)


def note_total(row: list[str], reading: Reading) -> None:
    shown = listing(filter(None, row), 4)
    reading.doubts.add(f"The last row ({shown}) was taken for a total, and skipped.")


def _split(text: str, separator: str, lines_before: int) -> Iterator[tuple[int, list[str]]]:
    """Each row's stripped cells, with the number of its last line."""
    lines = io.StringIO(text)
    if separator == SPACES:
        yield from enumerate(map(split_spaced, lines), lines_before + 1)
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for row in reader:
            # A cell may span lines, but not one that swallows what look like whole rows.
            if reader.line_num > done + 1 and text.count('"') % 2 and row[-1].endswith("\n"):
                raise csv.Error
            done = reader.line_num
            yield lines_before + done, [cell.strip() for cell in row]
    except csv.Error:
        raise DataError(
            f"Line {lines_before + done + 1:,} opens a quote that is never closed, or has a cell "
            f"of over {csv.field_size_limit():,} characters. Correct it."
        ) from None


def _without_total(block: bytes, separator: str, layout: Layout, reading: Reading) -> bytes:
    end = len(block[:-4096]) + len(block[-4096:].rstrip(separator.encode() + b" \n"))
    start = block.rfind(b"\n", 0, end) + 1
    line = block[start:end].decode()
    rows = [] if line.count('"') % 2 else [row for _, row in _split(line, separator, 0)]
    if rows and is_total(rows[0], layout):
        note_total(rows[0], reading)
        return block[:start]
    return block


class _BlockReader:
    def __init__(self, layout: Layout, separator: str, positions: dict[str, int]) -> None:
        self.layout, self.separator, self.positions = layout, separator, positions
        samples = {str(position): layout.column(position) for position in positions.values()}
        self.is_text = {key: holds_words(cells) for key, cells in samples.items()}
        self.types = {key: self._likely_type(set(cells)) for key, cells in samples.items()}

    def _likely_type(self, cells: set[str]) -> pa.DataType:
        if all(re.fullmatch(r"-?[0-9]{0,2}", cell) for cell in cells):
            return pa.int8()
        if all(re.fullmatch(r"-?[0-9]{0,18}", cell) for cell in cells):
            return pa.int64()
        mark = self.layout.spelling.decimal
        is_float = mark and all(not cell or mark in decimal_marks(cell) for cell in cells)
        return pa.float64() if is_float and not all(map(str.isdecimal, cells)) else _TEXT

    def read(self, block: bytes, lines_before: int) -> Chunk:
        if self.positions and block.strip() and not self._has_odd_quoting(block):
            for types in self.types, dict.fromkeys(self.types, _TEXT):
                try:
                    table = self._parse(block, types)
                except pa.ArrowInvalid:
                    continue
                if not self._may_hold_filler(table):
                    return {name: self._values(name, table) for name in self.positions}
                break
        return self._read_in_python(block, lines_before)

    def _has_odd_quoting(self, block: bytes) -> bool:
        if b'"' not in block:
            return False
        return block.count(b'"') % 2 == 1 or f'{self.separator} "'.encode() in block

    def _parse(self, block: bytes, types: dict[str, pa.DataType]) -> pa.Table:
        keys = [str(position) for position in range(len(self.layout.names))]
        size = max(2**20, 1024 * len(keys))
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=keys, block_size=size),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=b'"' in block),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                decimal_point=self.layout.spelling.decimal or ".",
                check_utf8=False,
            ),
        ).combine_chunks()

    def _may_hold_filler(self, table: pa.Table) -> bool:
        """Whether some row is blank, or repeats the header, in all the columns that were read."""
        suspect: Any = True
        for key in sorted(table.column_names, key=lambda key: table[key].type == _TEXT):
            if not len(table):
                break
            column = table[key].chunk(0)
            if column.type == _TEXT:
                signs = ("", self.layout.names[int(key)], "```")
                flags = np.array([text.strip() in signs for text in column.dictionary.to_pylist()])
                suspect = flags.any() and suspect & flags[np.asarray(column.indices)]
            else:
                suspect = column.null_count > 0 and suspect & np.asarray(column.is_null())
            if not np.any(suspect):
                return False
        return True

    def _values(self, name: str, table: pa.Table) -> Values:
        key = str(self.positions[name])
        column = table[key].chunk(0)
        if column.type != _TEXT:
            return np.asarray(column)
        codes = np.asarray(column.indices)
        return read_cells(name, column.dictionary, codes, self.layout.spelling, self.is_text[key])

    def _read_in_python(self, block: bytes, lines_before: int) -> Chunk:
        width = len(self.layout.names)
        least = max((i + 1 for i in range(width) if any(self.layout.column(i))), default=1)
        rows = []
        for line, row in _split(block.decode(), self.separator, lines_before):
            if not is_data(row, self.layout):
                continue
            if len(row) < least or any(row[width:]):
                raise DataError(
                    f"Line {line:,} ({listing(row, 4)}) has {len(row)} cells, where the header has "
                    f"{width}. Correct or remove it, and put cells that hold {self.separator!r} in "
                    "quotes. If that is not the separator, give TableFile(path, separator=...) "
                    "(--separator)."
                )
            rows.append(row + [""] * (width - len(row)))
        return chunk_of_rows(rows, self.layout, self.positions)
