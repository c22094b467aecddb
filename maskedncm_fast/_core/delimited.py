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
_QUOTED = re.compile(r'"[^"]*"')
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+)')
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


def find_separator(text: str) -> str:
    if declared := _DECLARATION.match(text):
        return declared[1]
    lines = [
        line for line in _QUOTED.sub("x", text[: 2**18]).split("\n", 200)[:200] if line.strip()
    ]
    lines = [line for line in lines if not line.startswith("#")] or lines
    candidates = _candidates(lines)
    if len(candidates) < 2:  # as in most files, which are spared the 0.2 s of importing clevercsv
        return candidates or SPACES
    from clevercsv import Sniffer

    sample = "\n".join(line[:2000] for line in lines[:15] + lines[15:][-15:])
    # Our only quote is the double one, and a backslash escapes nothing.
    dialect = Sniffer().sniff(re.sub(r"['~\\]", "x", sample), candidates)
    return dialect.delimiter if dialect and dialect.delimiter else candidates[0]


def _candidates(lines: list[str]) -> str:
    """The separators that give the most lines one width.

    Offered all of them, clevercsv splits titles at their spaces and numbers at decimal commas.
    """

    def agreement(counts: Iterable[int]) -> int:
        return max(Counter(filter(None, counts)).values(), default=0)

    scores = {s: agreement(line.count(s) for line in lines) for s in SEPARATORS}
    best = max(scores.values())
    found = "".join(s for s in SEPARATORS if scores[s] == best > 0)
    # Under a header such as "mass, kg;height, m", decimal commas are as regular as the separator.
    found = found.removesuffix(",") or found
    if found == "," and best < len(lines):  # commas in titles may have tipped the count
        found += "".join(s for s in SEPARATORS[:-1] if s in lines[-1] and 2 * scores[s] > best)
    # Spaces are usual inside cells, so they compete only with decimal commas and with strays.
    only_in_numbers = found == "," and not any(re.search(r"\D,|,\D", line) for line in lines)
    if found and (only_in_numbers or 2 * best < len(lines)) and SPACES in lines[-1].strip():
        spaced = agreement(len(line.split()) - 1 for line in lines)
        return SPACES if spaced > best else found + SPACES * (only_in_numbers and spaced == best)
    return found


def find_header(rows: Sequence[Sequence[str]], names: Iterable[str], least: int = 1) -> int | None:
    """The place of the first row that has the most of `names`, if it has at `least` so many."""
    keys = set(map(name_key, names))
    found = [len(keys.intersection(map(name_key, set(row)))) for row in rows if keys]
    return found.index(max(found)) if found and max(found) >= min(least, len(keys)) else None


def name_key(name: str) -> str:
    """What is left of a name once a spreadsheet, R or a typist has changed its case or spacing."""
    return re.sub(
        r"[\s_]+|\.(?=[^\W\d])", " ", unicodedata.normalize("NFC", name).casefold()
    ).strip()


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
