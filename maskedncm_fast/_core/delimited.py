"""Separated text, as tables, edge lists and matrices all use it."""

import csv
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

# In order of preference. A space stands for any run of spaces and tabs.
SEPARATORS = ("\t", ";", "|", ",")
SPACES = " "

TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_DECLARATION = re.compile(r'"?sep=(.)"?[ \t]*\n', re.IGNORECASE)
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+)')
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


def find_separator(text: str) -> str:
    """The separator that gives the most lines of `text` the same number of cells."""
    if declared := _DECLARATION.match(text):
        return declared[1]
    lines = [line for line in text[: 2**20].split("\n", 200)[:200] if line.strip()]
    sample = "\n".join([line for line in lines if not line.startswith("#")] or lines)
    scores = {separator: _regularity(sample, separator) for separator in SEPARATORS}
    best = max(SEPARATORS, key=scores.__getitem__)
    if scores[best] == (0, 0):
        return SPACES
    only_decimal_marks = best == "," and not re.search(r"\D,|,\D", sample)
    is_doubtful = only_decimal_marks or 2 * scores[best][0] < len(lines)
    return SPACES if is_doubtful and _regularity(sample, SPACES) > scores[best] else best


def _regularity(sample: str, separator: str) -> tuple[int, int]:
    try:
        rows = split_rows(sample, separator)
    except csv.Error:
        return 0, 0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0, 0
    width, count = max(widths.items(), key=lambda item: item[::-1])
    # Commas inside a header's names and between digits can tie with the real separator.
    leftovers = sum(cell.count('"') for row in rows if len(row) == width for cell in row)
    return count, -leftovers


def split_rows(text: str, separator: str) -> list[list[str]]:
    """The cells of each row, stripped. A blank line gives an empty row. May raise csv.Error."""
    if separator == SPACES:
        return [split_spaced(line) for line in text.split("\n")]
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def split_spaced(line: str) -> list[str]:
    if '"' not in line:
        return line.split()
    return [bare or quoted.replace('""', '"') for quoted, bare in _SPACED_CELL.findall(line)]


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def slip_key(text: str) -> str:
    """What two spellings share when they differ by case, spacing, typography or a full stop."""
    plain = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).casefold()
    return " ".join(plain.split()).removesuffix(".")


def likely_slips(texts: Iterable[str]) -> list[str]:
    """The first few texts that are probably one, mistyped. Empty when there are none."""
    spellings = defaultdict(list)
    for text in texts:
        spellings[slip_key(text)].append(text)
    return next((alike for alike in spellings.values() if len(alike) > 1), [])


def to_csv(rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no text can run as a spreadsheet's formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([defuse(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue()


def defuse(text: str) -> str:
    """`text` behind an apostrophe where a spreadsheet would otherwise run it."""
    return f"'{text}" if _FORMULA.match(text) and not is_number(text) else text


def undefuse(text: str) -> str:
    return text[1:] if text.startswith("'") and defuse(text[1:]) == text else text
