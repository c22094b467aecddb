"""Excel workbooks, through openpyxl."""

import datetime
import itertools
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from warnings import catch_warnings, filterwarnings

from ..._core import limits
from ..._core.errors import DataError, InputError, listing, suggestion
from .csv_blocks import Chunk, chunk_of_rows
from .layout import Rows, find_layout, is_data, is_total
from .matching import match_columns, name_key
from .table_file import ReadLog, TableFile

_SAMPLE_ROWS = 1000


def excel_chunks(
    path: Path, file: TableFile, wanted: Collection[str] | None, names: Any, reading: ReadLog
) -> Iterator[Chunk]:
    rows = _sheet_rows(path, file.sheet, wanted)
    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows]
    layout = find_layout(rows[:_SAMPLE_ROWS], file, wanted, names, reading)
    body = [row for row in rows[layout.first_row :] if is_data(row, layout)]
    if body and is_total(body[-1], layout, reading):
        body.pop()
    yield chunk_of_rows(body, layout, match_columns(layout.names, wanted, reading))


def _sheet_rows(path: Path, name: str | None, wanted: Collection[str] | None) -> Rows:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except zipfile.BadZipFile:
        raise DataError("This workbook or archive is damaged. Save it again.") from None
    if not any(member.filename.startswith("xl/workbook.xml") for member in members):
        raise DataError("This is a zip archive but no .xlsx workbook. Unpack it, or export CSV.")
    if sum(member.file_size for member in members) > limits.WORKBOOK_BYTES:
        raise DataError(f"The workbook unpacks to over {limits.WORKBOOK_BYTES >> 30} GiB. Use CSV.")
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            "Reading Excel needs the `excel` extra. Run: pip install openpyxl"
        ) from None
    try:
        with open(path, "rb") as stream, catch_warnings():
            filterwarnings("ignore", module="openpyxl")  # about styles
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            return list(_rows(_choose_sheet(book, name, wanted)))
    except (DataError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise DataError(f"This workbook is damaged ({error}). Save it again.") from None


def _choose_sheet(book: Any, name: str | None, wanted: Collection[str] | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None:
        if name not in sheets:
            raise DataError(f"The workbook has no sheet {name!r}. {suggestion(name, sheets)}")
        return sheets[name]
    tops = {title: list(itertools.islice(_rows(sheet), 100)) for title, sheet in sheets.items()}
    keys = set(map(name_key, wanted or ()))
    # A sheet of notes has no row with two cells, nor one with the names that are wanted.
    scores = {
        title: max((len(keys & set(map(name_key, row))), sum(map(bool, row)) > 1) for row in top)
        for title, top in tops.items()
        if any(map(any, top))
    }
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise DataError(
            f"The sheets {listing(best)} could each be the table. Choose one with "
            "TableFile(path, sheet=...) (--sheet)."
        )
    return sheets[best[0]] if best else book.worksheets[0]


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some writers state them wrongly
    for values in sheet.iter_rows(values_only=True):
        row = [_text(value) for value in values]
        while row and not row[-1]:
            row.pop()
        yield row


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, float) and len(repr(value).partition(".")[2]) == 3:
        return f"{value}0"  # 1.234 could pass for a whole number beside text such as "1,5"
    return "" if value is None else str(value).strip()
