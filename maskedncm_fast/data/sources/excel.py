"""Excel workbooks, through pandas."""

import datetime
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from warnings import catch_warnings, filterwarnings

import pandas as pd

from ..._core import limits
from ..._core.delimited import name_key
from ..._core.errors import DataError, InputError, listing, missing_extra, suggestion
from .layout import TextRows, find_layout, is_data, is_total
from .matching import match_columns
from .table_file import ReadRequest
from .text_columns import ColumnBatch, TextColumns

_SAMPLE_ROWS = 1000


def excel_batches(path: Path, request: ReadRequest) -> Iterator[ColumnBatch]:
    with _explained_failures(), open(path, "rb") as stream:
        _check_size(path)
        with catch_warnings():
            filterwarnings("ignore", module="openpyxl")  # about styles
            book = pd.ExcelFile(stream)
        sheet = request.file.sheet or _likeliest_sheet(book, request)
        if sheet not in book.sheet_names:
            hint = suggestion(sheet, book.sheet_names)
            raise DataError(f"The workbook has no sheet {sheet!r}. {hint}")
        # A sheet may be wider below its sample, but a column with no name is never read.
        layout = find_layout(_rows(book, sheet, _SAMPLE_ROWS), request)
        positions = match_columns(layout.names, request.wanted, request.log)
        yield {}
        body = [row for row in _rows(book, sheet, None)[layout.first_row :] if is_data(row, layout)]
    if body and is_total(body[-1], layout, request.log):
        body.pop()
    yield TextColumns(layout, positions, request.log).of_rows(body)


@contextmanager
def _explained_failures() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise missing_extra("Reading a workbook", "excel", "openpyxl xlrd") from None
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:  # pandas passes on whatever its engines raise
        raise DataError(
            f"This cannot be read as a workbook ({error}). If it is a zip archive, unpack it. "
            "Otherwise, save it again as .xlsx with no password."
        ) from None


def _check_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
                size = limits.WORKBOOK_BYTES >> 30
                raise DataError(f"The workbook unpacks to over {size} GiB, the limit. Use CSV.")


def _likeliest_sheet(book: pd.ExcelFile, request: ReadRequest) -> str:
    keys = set(map(name_key, request.wanted or ()))

    def score(row: list[str]) -> tuple[int, int]:
        """A sheet of notes has no row with two cells, nor one with the names that are wanted."""
        return len(keys.intersection(map(name_key, row))), min(sum(map(bool, row)), 2)

    scores = {title: max(map(score, _rows(book, title, 100) or [[]])) for title in book.sheet_names}
    best = [title for title, own in scores.items() if own == max(scores.values())]
    if len(best) > 1 and any(scores[best[0]]):
        raise DataError(
            f"The sheets {listing(best)} could each be the table. Choose one with "
            "TableFile(path, sheet=...) (--sheet)."
        )
    return best[0]


def _rows(book: pd.ExcelFile, sheet: str, most: int | None) -> TextRows:
    """As text, so that a sheet's header and its numbers are found as a text file's are."""
    with catch_warnings():
        filterwarnings("ignore", module="openpyxl")
        cells = pd.read_excel(book, sheet, header=None, nrows=most, dtype=object, na_filter=False)
    return [list(map(_text, row)) for row in cells.to_numpy()]


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, float) and len(repr(value).partition(".")[2]) == 3:
        return f"{value}0"  # 1.234 could pass for a whole number beside text such as "1,5"
    return str(value).strip()
