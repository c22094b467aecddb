"""Separated text files: the layout from the first rows, then one block after another."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..._core import limits
from ..._core.delimited import SPACES, find_separator, split_spaced
from ..._core.errors import DataError, listing
from .cells import decimal_marks, holds_words
from .layout import Layout, TextRows, find_layout, is_data, is_total
from .matching import match_columns
from .table_file import ReadLog, ReadRequest
from .text_blocks import text_blocks
from .text_columns import Cells, ColumnBatch, TextColumns

ParsedBlock = dict[str, np.ndarray | Cells]  # for each column, its numbers or its texts

_SAMPLE_CELLS = 20_000
_MOST_BLOCKS_AT_ONCE = 4
_FEW_NUMBERS = 64  # in the sample, up to which a column is read faster as labels


def separated_batches(path: Path, request: ReadRequest) -> Iterator[ColumnBatch]:
    file, log = request.file, request.log
    blocks = text_blocks(path, file.encoding, log.warnings)
    start = next(blocks, b"")
    while start.count(b"\n") < 20 and (more := next(blocks, None)):
        start += more
    text = start.decode()
    separator = file.separator or find_separator(text)

    rows: TextRows = []
    line_ends, cells = [0], 0
    for line, row in _numbered_rows(text, separator, 0):
        rows.append([] if row and line == 1 and re.fullmatch("(?i)sep=.?", row[0]) else row)
        line_ends.append(line)
        cells += len(row) + 1
        is_enough = cells > _SAMPLE_CELLS or request.is_for_header
        if is_enough and len(rows) > max(120, file.header or 0):
            break
    layout = find_layout(rows, request, points_are_ambiguous=separator == ";")
    columns = TextColumns(layout, match_columns(layout.names, request.wanted, log), log)
    if separator == SPACES and not (file.separator or request.wanted or request.names):
        _warn_of_one_column(path, text, layout, request)
    yield {}

    parser, line = _BlockParser(columns, separator), line_ends[layout.first_row]
    body = itertools.chain([start.split(b"\n", line)[-1]], blocks) if columns.positions else ()
    for block, parsed in parser.parse_ahead(_without_total(body, separator, layout, log)):
        if parsed is None:
            yield parser.row_by_row(block, line)
        else:
            yield {
                name: own if isinstance(own, np.ndarray) else columns.values(name, own)
                for name, own in parsed.items()
            }
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


class _BlockParser:
    def __init__(self, columns: TextColumns, separator: str) -> None:
        self.columns, self.layout, self.separator = columns, columns.layout, separator
        self.types = {name: self._likely_type(place) for name, place in columns.positions.items()}

    def parse_ahead(self, blocks: Iterable[bytes]) -> Iterator[tuple[bytes, ParsedBlock | None]]:
        """A few blocks at once, so that pyarrow's threads never wait for the rest of the work."""
        workers = min(pa.cpu_count(), _MOST_BLOCKS_AT_ONCE)
        with ThreadPoolExecutor(workers) as pool:
            pending: deque[Future] = deque()
            for block in blocks:
                pending.append(pool.submit(lambda own: (own, self._by_pyarrow(own)), block))
                if len(pending) > workers:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _by_pyarrow(self, block: bytes) -> ParsedBlock | None:
        """None for a block with a form that pyarrow does not read."""
        has_quotes = b'"' in block
        if has_quotes and (block.count(b'"') % 2 or f'{self.separator} "'.encode() in block):
            return None
        # A word or a separator between thousands may turn up among plain numbers.
        for types in self.types, dict.fromkeys(self.types, pa.string()):
            try:
                table = self._read_csv(block, types, has_quotes)
            except pa.ArrowInvalid:
                continue
            if not table.num_rows:
                return None
            arrays = (column.combine_chunks() for column in table.columns)
            parsed = {
                name: self.columns.encode(array) if kind == pa.string() else np.asarray(array)
                for (name, kind), array in zip(types.items(), arrays, strict=True)
            }
            return None if self._may_hold_filler(parsed) else parsed
        return None

    def row_by_row(self, block: bytes, lines_before: int) -> ColumnBatch:
        """For what pyarrow cannot read, and to name the line of a fault.

        That is: columns aligned with spaces, spaces before quotes, rows that leave out their last
        empty cells, and comments or a repeated header among the rows.
        """
        width = len(self.layout.names)
        least = max((i + 1 for i in range(width) if any(self.layout.column(i))), default=1)
        rows = []
        for line, row in _numbered_rows(block.decode(), self.separator, lines_before):
            if not is_data(row, self.layout):
                continue
            if len(row) < least or any(row[width:]):
                raise DataError(
                    f"Line {line:,} ({listing((cell[:40] for cell in row), 4)}) has {len(row)} "
                    f"cells, where the header has {width}. Correct or remove it, and put cells "
                    f"that hold {self.separator!r} in quotes. If that is not the separator, give "
                    "TableFile(path, separator=...) (--separator)."
                )
            rows.append(row + [""] * (width - len(row)))
        return self.columns.of_rows(rows) if rows else {}

    def _likely_type(self, position: int) -> pa.DataType:
        cells, mark = set(self.layout.column(position)), self.layout.cell_format.decimal
        if len(cells) <= _FEW_NUMBERS:
            return pa.string()
        if all(re.fullmatch(r"-?[0-9]{0,18}", cell) for cell in cells):
            return pa.int64()
        is_float = mark and all(not cell or mark in decimal_marks(cell) for cell in cells)
        return pa.float64() if is_float and not all(map(str.isdecimal, cells)) else pa.string()

    def _read_csv(self, block: bytes, types: dict[str, pa.DataType], has_quotes: bool) -> pa.Table:
        keys = [str(position) for position in range(len(self.layout.names))]
        by_key = {keys[self.columns.positions[name]]: kind for name, kind in types.items()}
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=keys, block_size=max(2**20, 1024 * len(keys))),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(
                column_types=by_key,
                include_columns=list(by_key),
                null_values=[""],
                decimal_point=self.layout.cell_format.decimal or ".",
                check_utf8=False,
            ),
        )

    def _may_hold_filler(self, parsed: ParsedBlock) -> bool:
        """Whether a row is blank, or the header again, in all the columns that were read."""

        def is_filler(name: str) -> np.ndarray:
            if isinstance(column := parsed[name], np.ndarray):
                return np.isnan(column)
            labels, codes = column
            signs = pa.array(["", self.layout.names[self.columns.positions[name]], "```"])
            return np.asarray(pc.is_in(pc.utf8_trim_whitespace(labels), signs))[codes]

        so_far = itertools.accumulate(map(is_filler, parsed), np.logical_and)
        return all(suspects.any() for suspects in so_far)


def _numbered_rows(text: str, separator: str, lines_before: int) -> Iterator[tuple[int, list[str]]]:
    """Each row's stripped cells, with the number of its last line."""
    lines = io.StringIO(text)
    if separator == SPACES:
        yield from enumerate(map(split_spaced, lines), lines_before + 1)
        return
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.LINE_BYTES))
    reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for row in reader:
        # A cell may span lines, but not one that swallows what look like whole rows.
        if reader.line_num > done + 1 and row[-1].endswith("\n") and text.count('"') % 2:
            raise DataError(
                f"Line {lines_before + done + 1:,} opens a quote that is never closed. Correct it."
            )
        done = reader.line_num
        yield lines_before + done, [cell.strip() for cell in row]


def _without_total(
    blocks: Iterable[bytes], separator: str, layout: Layout, log: ReadLog
) -> Iterator[bytes]:
    for block, following in itertools.pairwise(itertools.chain(blocks, [b""])):
        if not following:
            end = max(len(block) - 4096, 0) + len(block[-4096:].rstrip(separator.encode() + b" \n"))
            start = block.rfind(b"\n", 0, end) + 1
            line = block[start:end].decode()
            rows = [] if line.count('"') % 2 else list(_numbered_rows(line, separator, 0))
            block = block[:start] if rows and is_total(rows[0][1], layout, log) else block
        if block:
            yield block


def _warn_of_one_column(path: Path, text: str, layout: Layout, request: ReadRequest) -> None:
    """Words with one space between them may as well be one column, as in "New York"."""
    has_words = holds_words(cell for row in layout.sample for cell in row)
    if len(layout.names) > 1 and has_words and not re.search(r'"|\t|  ', text):
        request.log.warnings.add(
            f"{path} was split at its spaces, into the columns {listing(layout.names, 4)}. If it "
            "is one column, give TableFile(path, separator=',') (--separator)."
        )
