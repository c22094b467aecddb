"""Excel workbooks, through pandas."""

import datetime
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from warnings import catch_warnings, filterwarnings

import pandas as pd

from ..._core import limits
from ..._core.delimited import name_key
from ..._core.errors import DataError, listing, missing_extra, suggestion
from .layout import TextRows, find_layout, is_data, is_total
from .matching import match_columns
from .table_file import ReadRequest
from .text_columns import Batch, TextColumns

_SAMPLE_ROWS = 1000


def excel_batches(path: Path, request: ReadRequest) -> Iterator[Batch]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
                size = limits.WORKBOOK_BYTES >> 30
                raise DataError(f"The workbook unpacks to over {size} GiB, the limit. Use CSV.")
    sheet = request.file.sheet or _likeliest_sheet(path, request)
    # A sheet may be wider below its sample, but a column with no name is never read.
    layout = find_layout(_sheets(path, [sheet], _SAMPLE_ROWS)[sheet], request)
    positions = match_columns(layout.names, request.wanted, request.log)
    yield {}
    rows = _sheets(path, [sheet], None)[sheet]
    body = [row for row in rows[layout.first_row :] if is_data(row, layout)]
    if body and is_total(body[-1], layout, request.log):
        body.pop()
    yield TextColumns(layout, positions, request.log).of_rows(body) if body else {}


def _likeliest_sheet(path: Path, request: ReadRequest) -> str:
    keys = set(map(name_key, request.wanted or ()))
    # A sheet of notes has no row with two cells, nor one with the names that are wanted.
    scores = {
        title: max(
            ((len(keys & set(map(name_key, row))), min(sum(map(bool, row)), 2)) for row in top),
            default=(0, 0),
        )
        for title, top in _sheets(path, None, 100).items()
    }
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and any(scores[best[0]]):
        raise DataError(
            f"The sheets {listing(best)} could each be the table. Choose one with "
            "TableFile(path, sheet=...) (--sheet)."
        )
    return best[0]


def _sheets(path: Path, titles: list[str] | None, rows: int | None) -> dict[str, TextRows]:
    """The first `rows` of these sheets, or of all. As text, which is what shows the layout."""
    try:
        with open(path, "rb") as stream, catch_warnings():
            filterwarnings("ignore", module="openpyxl")  # about styles
            book = pd.ExcelFile(stream)
            if titles and titles[0] not in book.sheet_names:
                hint = suggestion(titles[0], book.sheet_names)
                raise DataError(f"The workbook has no sheet {titles[0]!r}. {hint}")
            sheets = pd.read_excel(
                book, titles, header=None, nrows=rows, dtype=object, na_filter=False
            )
    except ImportError:
        raise missing_extra("Reading a workbook", "excel", "openpyxl xlrd") from None
    except (DataError, MemoryError):
        raise
    except Exception as error:  # pandas passes on whatever its engines raise
        raise DataError(
            f"This is no .xlsx or .xls workbook, or it is damaged or has a password ({error}). "
            "Save it again or, if it is a zip archive, unpack it."
        ) from None
    return {
        title: [list(map(_text, row)) for row in sheet.to_numpy()]
        for title, sheet in sheets.items()
    }


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, float) and len(repr(value).partition(".")[2]) == 3:
        return f"{value}0"  # 1.234 could pass for a whole number beside text such as "1,5"
    return str(value).strip()
