"""Finds the table among the first rows of a text file or a sheet: its header and its data."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ..._core.delimited import TOTAL, find_header, undefuse
from ..._core.errors import DataError, listing
from .cells import CellFormat, decimal_marks, holds_words, is_missing
from .matching import given_names
from .table_file import ReadLog, ReadRequest

TextRows = list[list[str]]

_HEADER_WITHIN = 100  # rows from the top
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_BEYOND_LIMIT = re.compile(r"[<>]=? ?[\d.,]+")  # as a laboratory reports <0.5


@dataclass(frozen=True)
class Layout:
    names: list[str]  # one for each cell of a row; "" for row names and for empty columns
    first_row: int  # where the data starts among the rows
    sample: TextRows  # the first rows of data, each as wide as `names`
    cell_format: CellFormat

    def column(self, position: int) -> list[str]:
        return [row[position] for row in self.sample]

    def is_text(self, name: str, position: int) -> bool:
        return holds_words(set(self.column(position)) - self.cell_format.na_codes(name))


def is_filler(row: list[str]) -> bool:
    """Whether a row is empty, a comment, or the fence around a block of code."""
    filled = [cell for cell in row if cell]
    return not filled or (len(row) == 1 and row[0].startswith(("```", "# ")))


def is_data(row: list[str], layout: Layout) -> bool:
    """False for filler, and for the header, which comes again where files were joined."""
    if is_filler(row):
        return False
    return not any(map(str.__eq__, row, layout.names)) or not _is_header_again(row, layout)


def _is_header_again(row: list[str], layout: Layout) -> bool:
    named = list(filter(None, layout.names))
    return list(filter(None, row)) == named and holds_words(named)


def is_total(row: list[str], layout: Layout, log: ReadLog) -> bool:
    """Whether a table's last row is a spreadsheet's row of totals, which earns a warning."""
    for position, cell in enumerate(row[: len(layout.names)]):
        if TOTAL.fullmatch(cell) and cell not in layout.column(position)[:-1]:
            others = [(i, x) for i, x in enumerate(row[: len(layout.names)]) if i != position]
            is_ordinary = all(x and x in layout.column(i)[:-1] for i, x in others)
            if is_ordinary or holds_words(x for _, x in others):
                return False
            shown = listing(filter(None, row), 4)
            log.warnings.add(f"The last row ({shown}) was taken for a total, and skipped.")
            return True
    return False


def find_layout(rows: TextRows, request: ReadRequest, points_are_ambiguous: bool = False) -> Layout:
    file, wanted, names, log = request.file, request.wanted, request.names, request.log
    filled = [place for place, row in enumerate(rows) if not is_filler(row)]
    if not filled:
        raise DataError("The table is empty. Give one with a header and at least one row.")
    lower = [rows[place] for place in filled[len(filled) // 2 :]]
    width = max(Counter(map(len, lower)).items(), key=lambda item: item[::-1])[0]
    used = sorted({i for row in lower for i, cell in enumerate(row[:width]) if cell})

    if file.header is None:
        # Names that are numbers would be found in the data too.
        known = [name for name in wanted or () if not decimal_marks(name)]
        place = find_header(rows[: filled[:_HEADER_WITHIN][-1] + 1], known, min(len(known), 2))
        is_header = place is not None
        place = _first_full_row(rows, filled, width, used) if place is None else place
        is_header = is_header or (names is None and _is_numbered_as(rows[place], wanted))
        is_header = is_header or _is_header(rows[place], _below(rows, place, width), names)
    elif file.header <= len(rows):
        place, is_header = (file.header - 1, True) if file.header else (filled[0], False)
    else:
        raise DataError(f"`header` is {file.header}, which is past the first {len(rows)} rows.")

    if is_header:
        header = _header(rows[place], _below(rows, place, width), width, names)
        place += 1
    else:
        lack = f"The first row ({listing(rows[place], 4)}) looks like data, not like names"
        count = used[-1] + 1 if used else width
        header = given_names(names, count, lack) + [""] * (width - count)
    width = len(header)
    following = [later for later in filled if later >= place]
    sample = [(rows[later] + [""] * width)[:width] for later in following]
    if is_header and len(sample) > 2 and (meaning := _meaning_of_first_row(sample[0], sample[1:])):
        cells = listing(filter(None, sample.pop(0)), 4)
        log.warnings.add(
            f"The row below the header ({cells}) was taken for {meaning}, and skipped."
        )
        place = following[0] + 1
    sample = [row for row in sample if row != header]
    decimal = file.decimal or _decimal_mark(sample)
    cell_format = CellFormat(decimal, points_are_ambiguous, file.keep, log.na_codes)
    return Layout(header, place, sample, cell_format)


def _below(rows: TextRows, place: int, width: int) -> TextRows:
    return [row for row in rows[place + 1 :] if len(row) == width and any(row)]


def _is_numbered_as(row: list[str], wanted: Collection[str] | None) -> bool:
    """Whether a row holds each wanted name once, where those are numbers, in any order."""
    cells = list(filter(None, row))
    return (
        len(set(cells)) == len(cells) and len(wanted or ()) > 1 and set(wanted or ()) <= set(cells)
    )


def _first_full_row(rows: TextRows, filled: list[int], width: int, used: list[int]) -> int:
    """The first row as wide as the table, or a later one if that is a caption above the names."""

    def over_data(place: int) -> list[str]:
        row = rows[place]
        row = ["", *row] if len(row) == width - 1 > 1 and used[-1:] == [width - 1] else row
        cells = [row[i] if i < len(row) else "" for i in used]
        return cells[1:] if used[:1] == [0] and len(cells) > 1 and not cells[0] else cells

    full = [
        place
        for place in filled[:_HEADER_WITHIN]
        if 4 * sum(map(bool, over_data(place))) >= 3 * len(over_data(place))
    ]
    chosen = full[0] if full else filled[0]
    for later in full[1:12]:
        cells = over_data(chosen)
        is_caption = (
            not all(cells)
            or len(set(cells)) < len(cells)
            or rows[chosen][0].endswith(":")
            or rows[chosen][0].startswith("#")
            or any(map(decimal_marks, cells))
            or any(map(is_filler, rows[chosen:later]))
        )
        if is_caption and _stands_out(rows[later], _below(rows, later, width), over_data(later)):
            chosen = later
    return chosen


def _stands_out(row: list[str], below: TextRows, cells: list[str]) -> bool:
    """Whether a row is all different words, none of which comes again in a regular column."""
    if not all(cells) or len(set(cells)) < len(cells) or len(below) < 2:
        return False
    if not all(holds_words([cell]) and not _BRACKETED.fullmatch(cell) for cell in cells):
        return False
    columns = list(zip(*below, strict=True))[-len(row) :]
    if any(cell and cell in column for cell, column in zip(row, columns, strict=False)):
        return False
    return any(not holds_words(column) or 2 * len(set(column)) < len(column) for column in columns)


def _is_header(row: list[str], below: TextRows, names: Any) -> bool:
    cells = [cell for cell in row if cell]
    others = [other for other in below if other != row]
    columns = list(zip(*others, strict=True))[-len(row) :]
    recurring = [cell in column for cell, column in zip(row, columns, strict=False) if cell]
    if holds_words(cells):
        # A word may be a state, but numbers beside it that belong to their columns give it away.
        alike = [
            cell in column or (bool(decimal_marks(cell)) and not holds_words(column))
            for cell, column in zip(row, columns, strict=False)
            if cell
        ]
        return not (alike and 4 * sum(alike) > 3 * len(alike) and (names is not None or all(alike)))
    is_numbering = len(set(cells)) == len(cells) and all(cell.isdecimal() for cell in cells)
    if not is_numbering:
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells) if len(a + b) < 20}
    is_run = steps == {1} and (not row[0] or (bool(recurring) and not recurring[-1]))
    return is_run or (names is None and steps == {1})


def _header(row: list[str], below: TextRows, width: int, names: Any) -> list[str]:
    header = [undefuse(cell.strip("\ufeff\u200b")) for cell in row]
    if header[:1] == ["#"] and len(header) == width + 1:  # as numpy.savetxt writes it
        header = header[1:]
    elif header and header[0].startswith("# ") and len(header) == width:
        header[0] = header[0][2:]
    if len(header) == width - 1 and any(cells[-1] for cells in below):
        if len({cells[0] for cells in below}) < len(below):
            raise DataError(
                f"The header has {len(header)} names, but the rows have {width} cells, and the "
                "first of those is not a row's name. Add the name that is missing."
            )
        header = ["", *header]  # R leaves out the cell above its row names
    while len(header) > width and not header[-1]:
        header.pop()
    named = [name for name in header if name]
    if isinstance(names, Collection) and named == [str(number) for number in range(len(named))]:
        new = iter(given_names(names, len(named), "The columns are only numbered"))
        header = [next(new) if name else "" for name in header]
    return header + [""] * (width - len(header))


def _meaning_of_first_row(row: list[str], below: TextRows) -> str | None:
    """None when it is data."""
    if _is_units(row, below):
        return "units"
    return "the numbers of states" if _is_state_counts(row, below) else None


def _is_state_counts(row: list[str], below: TextRows) -> bool:
    """Benchpress writes n above a column of the codes 0 to n - 1, of which some may be unseen."""
    if len(row) < 2 or len(below) < 20 or not all(re.fullmatch("[0-9]{1,3}", x) for x in row):
        return False
    unseen = []
    for count, column in zip(row, zip(*below, strict=True), strict=True):
        codes = set(map(str, range(int(count))))
        if not codes.issuperset(column):
            return False
        unseen.append(len(codes.difference(column)))
    return 2 * unseen.count(0) >= len(row)


def _is_units(row: list[str], below: TextRows) -> bool:
    if all(
        not cell.strip("-:") and (not cell or cell not in own)
        for cell, *own in zip(row, *below, strict=True)
    ):
        return True  # dashes for "no unit", or a rule under the header
    columns = zip(row, zip(*below, strict=True), strict=True)
    written = [(cell, column) for cell, column in columns if not is_missing(cell)]
    if not written or any(not holds_words([cell]) or cell in column for cell, column in written):
        return False
    if any(_BEYOND_LIMIT.fullmatch(cell) for cell, _ in written):
        return False
    over_numbers = sum(any(column) and not holds_words(column) for _, column in written)
    numeric = sum(any(c) and not holds_words(c) for c in zip(*below, strict=True))
    is_bracketed = all(_BRACKETED.fullmatch(cell) for cell, _ in written)
    return is_bracketed or over_numbers > 1 or (over_numbers == 1 and numeric < len(row))


def _decimal_mark(sample: TextRows) -> str | None:
    """The mark that some number must have, provided that none must have the other."""
    cells = {cell for row in sample for cell in row if "," in cell or "." in cell}
    shown = {marks.pop() for marks in map(decimal_marks, cells) if len(marks) == 1}
    return shown.pop() if len(shown) == 1 else None
