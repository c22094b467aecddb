"""Reads one block of separated text: by our kernel, by pyarrow, or last by Python's csv."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ... import _native
from ..._core.delimited import SPACES, split_spaced
from ..._core.errors import DataError, listing
from .cells import Values, decimal_marks, read_cells
from .layout import Layout, Rows, is_data

Chunk = dict[str, Values]

_TEXT = pa.dictionary(pa.int32(), pa.string())
_QUOTED = re.compile(r'\A"(.*)"\Z')


def chunk_of_rows(rows: Rows, layout: Layout, positions: dict[str, int]) -> Chunk:
    """From rows of text that are as wide as the layout."""
    chunk = {}
    for name, position in positions.items():
        cells = pa.array([row[position] for row in rows], pa.string()).dictionary_encode()
        is_text = layout.is_text(name, position)
        codes = np.asarray(cells.indices)
        chunk[name] = read_cells(name, cells.dictionary, codes, layout.spelling, is_text)
    return chunk


def numbered_rows(text: str, separator: str, lines_before: int) -> Iterator[tuple[int, list[str]]]:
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


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def encode_block(
    block: bytes, lines: int, separator: str, width: int, positions: list[int]
) -> list[tuple[tuple[bytes, ...], np.ndarray]] | None:
    """The labels and codes of the columns at `positions`, or None when the kernel declines."""
    slots = np.full(width, -1, np.int64)
    slots[positions] = np.arange(len(positions))
    codes = np.empty((len(positions), lines), np.uint8)
    spans, counts = np.empty((len(positions), 256, 2), np.int32), np.empty(len(positions), np.int64)
    text = np.frombuffer(block, np.uint8)
    if not _native.call(
        "encode_csv_block", text, ord(separator), slots, lines, codes, spans, counts
    ):
        return None
    return [
        (tuple([block[start:end] for start, end in own[:count].tolist()]), row)
        for own, count, row in zip(spans, counts, codes, strict=True)
    ]


class BlockReader:
    def __init__(
        self, layout: Layout, separator: str, positions: dict[str, int], use_kernel: bool
    ) -> None:
        self.layout, self.separator, self.positions = layout, separator, positions
        samples = {name: set(layout.column(position)) for name, position in positions.items()}
        self.is_text = {name: layout.is_text(name, place) for name, place in positions.items()}
        self.types = {name: self._likely_type(cells) for name, cells in samples.items()}
        self.use_kernel = use_kernel and all(len(cells) <= 256 for cells in samples.values())
        self._meanings: dict[Any, Values] = {}

    def read(self, block: bytes, lines: int, lines_before: int) -> Chunk:
        if not self.positions or not block or block.isspace():
            return {}
        return (
            (self._read_by_kernel(block, lines) if self.use_kernel else None)
            or self._read_by_pyarrow(block)
            or self._read_in_python(block, lines_before)
        )

    def _read_by_kernel(self, block: bytes, lines: int) -> Chunk | None:
        width, positions = len(self.layout.names), list(self.positions.values())
        encoded = encode_block(block, lines, self.separator, width, positions)
        if encoded is None:
            return None
        columns = {}
        for name, (labels, codes) in zip(self.positions, encoded, strict=True):
            texts = tuple([_QUOTED.sub(r"\1", label.decode()) for label in labels])
            if '"' in "".join(texts):
                return None
            columns[name] = texts, codes
        if _any_row_has_all(self._filler(name, *column) for name, column in columns.items()):
            return None
        return {name: self._few_labels(name, *column) for name, column in columns.items()}

    def _few_labels(self, name: str, labels: tuple[str, ...], codes: np.ndarray) -> Values:
        # Most columns have the same labels in every block, and many as each other.
        key = labels, self.is_text[name], self.layout.spelling.na_words(name)
        if key not in self._meanings:
            each = np.arange(len(labels))
            values = read_cells(name, pa.array(labels), each, self.layout.spelling, key[1])
            is_small = values.dtype == np.int64 and bool((values == values.astype(np.int8)).all())
            if len(self._meanings) > 10_000:
                self._meanings.clear()
            self._meanings[key] = values.astype(np.int8) if is_small else values
        values = self._meanings[key]
        if isinstance(values, pd.Categorical):
            own = _look_up(values.codes, codes)
            return pd.Categorical.from_codes(own, dtype=values.dtype, validate=False)
        return _look_up(values, codes)

    def _read_by_pyarrow(self, block: bytes) -> Chunk | None:
        has_quotes = b'"' in block
        if has_quotes and (block.count(b'"') % 2 or f'{self.separator} "'.encode() in block):
            return None
        for types in self.types, dict.fromkeys(self.types, _TEXT):
            try:
                table = self._parse(block, types, has_quotes)
            except pa.ArrowInvalid:
                continue
            columns = {name: table[i].combine_chunks() for i, name in enumerate(types)}
            numbers_first = sorted(columns, key=lambda name: types[name] == _TEXT)
            if _any_row_has_all(self._arrow_filler(name, columns[name]) for name in numbers_first):
                return None
            return {name: self._arrow_values(name, column) for name, column in columns.items()}
        return None

    def _likely_type(self, cells: set[str]) -> pa.DataType:
        if all(re.fullmatch(r"-?[0-9]{0,2}", cell) for cell in cells):
            return pa.int8()
        if all(re.fullmatch(r"-?[0-9]{0,18}", cell) for cell in cells):
            return pa.int64()
        mark = self.layout.spelling.decimal
        is_float = mark and all(not cell or mark in decimal_marks(cell) for cell in cells)
        return pa.float64() if is_float and not all(map(str.isdecimal, cells)) else _TEXT

    def _parse(self, block: bytes, types: dict[str, pa.DataType], has_quotes: bool) -> pa.Table:
        keys = [str(position) for position in range(len(self.layout.names))]
        by_key = {keys[self.positions[name]]: kind for name, kind in types.items()}
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=keys, block_size=max(2**20, 1024 * len(keys))),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(
                column_types=by_key,
                include_columns=list(by_key),
                null_values=[""],
                decimal_point=self.layout.spelling.decimal or ".",
                check_utf8=False,
            ),
        )

    def _arrow_values(self, name: str, column: pa.Array) -> Values:
        if column.type != _TEXT:
            return np.asarray(column)
        codes = np.asarray(column.indices)
        return read_cells(name, column.dictionary, codes, self.layout.spelling, self.is_text[name])

    def _arrow_filler(self, name: str, column: pa.Array) -> Any:
        if column.type == _TEXT:
            return self._filler(name, column.dictionary.to_pylist(), np.asarray(column.indices))
        return column.null_count > 0 and np.asarray(column.is_null())

    def _filler(self, name: str, labels: Iterable[str], codes: np.ndarray) -> Any:
        """Which rows are blank here or repeat the header, or False for none."""
        signs = ("", self.layout.names[self.positions[name]], "```")
        flags = np.array([label.strip() in signs for label in labels], bool)
        return flags.any() and flags[codes]

    def _read_in_python(self, block: bytes, lines_before: int) -> Chunk:
        width = len(self.layout.names)
        least = max((i + 1 for i in range(width) if any(self.layout.column(i))), default=1)
        rows = []
        for line, row in numbered_rows(block.decode(), self.separator, lines_before):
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


def _any_row_has_all(masks: Iterable[Any]) -> bool:
    """Such a row may be filler, which only the columns that were not read can settle."""
    suspect = True
    for mask in masks:
        suspect = suspect & mask
        if not np.any(suspect):
            return False
    return True


def _look_up(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    if values.dtype == np.int8 and (values == values[0] + np.arange(len(values))).all():
        return codes.view(np.int8) + values[0]
    return values.take(codes)
