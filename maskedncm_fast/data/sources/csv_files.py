"""Separated text files: the layout from the first rows, then one block after another."""

import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ..._core.delimited import find_separator
from ..._core.errors import DataError
from .csv_blocks import BlockReader, Chunk, count_lines, numbered_rows
from .layout import Layout, Rows, find_layout, is_total
from .matching import match_columns
from .table_file import ReadLog, TableFile
from .text_blocks import text_blocks

_SAMPLE_CELLS = 20_000


def csv_chunks(
    path: Path, file: TableFile, wanted: Collection[str] | None, names: Any, reading: ReadLog
) -> Iterator[Chunk]:
    blocks = text_blocks(path, file.encoding)
    start = next(blocks, b"")
    while start.count(b"\n") < 20 and (more := next(blocks, None)):
        start += more
    if b"\0" in start:
        line = start.count(b"\n", 0, start.index(0)) + 1
        raise DataError(
            f"Line {line} holds a NUL byte, so this is damaged text, or not a table that we can "
            "read. Give CSV, Parquet, Arrow or .xlsx."
        )
    text = start.decode()
    separator = file.separator or find_separator(text)

    rows: Rows = []
    line_ends, cells = [0], 0
    for line, row in numbered_rows(text, separator, 0):
        rows.append([] if row and line == 1 and re.fullmatch("(?i)sep=.?", row[0]) else row)
        line_ends.append(line)
        cells += len(row) + 1
        if cells > _SAMPLE_CELLS and len(rows) > max(120, file.header or 0):
            break
    layout = find_layout(rows, file, wanted, names, reading, doubts_points=separator == ";")
    positions = match_columns(layout.names, wanted, reading)
    reader = BlockReader(layout, separator, positions, reading.use_kernels)
    line = line_ends[layout.first_row]
    block = start.split(b"\n", line)[-1]
    for following in itertools.chain(blocks, [None]):
        if following is None:
            block = _without_total(block, separator, layout, reading)
        lines = count_lines(block)
        yield reader.read(block, lines, line)
        block, line = following or b"", line + lines


def _without_total(block: bytes, separator: str, layout: Layout, reading: ReadLog) -> bytes:
    end = max(len(block) - 4096, 0) + len(block[-4096:].rstrip(separator.encode() + b" \n"))
    start = block.rfind(b"\n", 0, end) + 1
    line = block[start:end].decode()
    rows = [] if line.count('"') % 2 else [row for _, row in numbered_rows(line, separator, 0)]
    return block[:start] if rows and is_total(rows[0], layout, reading) else block
