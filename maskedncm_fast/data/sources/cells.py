"""What the text in a column's cells means: numbers, truth values, labels, or nothing."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..._core.delimited import is_number
from ..._core.errors import DataError

MISSING_WORDS = frozenset(
    ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "<NA>", "#N/A", "#NA", "#DIV/0!", "#VALUE!")
) | {"#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV", "#WERT!"}
# Among words these may be states, so they are missing only among numbers.
MISSING_AMONG_NUMBERS = frozenset((".", "?", "*", "-", "null", "na", "N/a", "NAN", "\u2013"))

_TRUTH = {"true": True, "false": False}
_FEW_LABELS = 100
# A number under each decimal mark, with or without separators between its thousands.
_NUMBERS = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][+-]?\d+)?$|^[+-]?(?i:inf|infinity)$"
    for mark, other in (".,", ",.")
}
_COMPILED = {
    mark: re.compile(pattern.replace(r"\d", "[0-9]")) for mark, pattern in _NUMBERS.items()
}

Values: TypeAlias = np.ndarray | pd.Categorical


def no_codes(name: str) -> frozenset[Any]:
    return frozenset()


@dataclass(frozen=True)
class CellFormat:
    """How a file writes its cells."""

    decimal: str | None = None  # None when nothing has shown which
    points_are_ambiguous: bool = (
        False  # whether 1.234 could be a whole number, as beside semicolons
    )
    keep: Collection[str] = ()
    na_codes: Callable[[str], frozenset[Any]] = no_codes  # a column's `na_values`


def decimal_marks(cell: str) -> set[str]:
    """The decimal marks under which `cell` is a number."""
    cell = cell if cell.isascii() else _as_ascii(cell)
    return {mark for mark, pattern in _COMPILED.items() if pattern.match(cell)}


def is_missing(cell: str) -> bool:
    return cell in MISSING_WORDS or cell in MISSING_AMONG_NUMBERS


def holds_words(cells: Iterable[str]) -> bool:
    """Whether any cell is other than a number, a truth value or missing."""
    return any(
        not (is_missing(cell) or cell.lower() in _TRUTH or decimal_marks(cell))
        for cell in set(cells)
    )


def state_key(label: Any) -> Any:
    """What 1, 1.0 and "1" have in common, and likewise True and "TRUE"."""
    if isinstance(label, bool | np.bool_):
        return ("truth", bool(label))
    if not isinstance(label, str):
        return label
    if is_number(label) and len(label) < 100:
        return int(label) if label.lstrip("+-").isdecimal() else float(label)
    return ("truth", _TRUTH[label.lower()]) if label.lower() in _TRUTH else label


def label_text(value: Any) -> str:
    """A number as it would stand among words."""
    is_whole = isinstance(value, float) and abs(value) < 2**53 and value % 1 == 0
    return str(int(value) if is_whole else value)


def read_cells(
    name: str, labels: pa.Array, codes: np.ndarray, cell_format: CellFormat, is_text: bool = False
) -> Values:
    """The column whose row r holds the text `labels[codes[r]]`. `is_text` keeps digits as text."""
    labels = pc.utf8_trim(pc.utf8_trim_whitespace(labels), "\u200b\ufeff")
    if not is_text:
        absent = _among(
            labels, (MISSING_WORDS | MISSING_AMONG_NUMBERS).difference(cell_format.keep)
        )
        words = [code for code in cell_format.na_codes(name) if isinstance(code, str)]
        coded = _among(labels, words) & ~absent if words else np.zeros_like(absent)
        present = labels.filter(pa.array(~absent & ~coded))
        values = _numbers(name, present, cell_format)
        if values is not None and coded.any():
            # The codes stay, to be counted. Only here is it known how the file writes a number.
            plain = np.array(labels.to_pylist(), object)
            plain[absent] = None
            plain[~absent & ~coded] = [label_text(value) for value in values.tolist()]
            return plain[codes]
        values = _truth_values(present) if values is None and not coded.any() else values
        if values is not None:
            if absent.any():
                filled = np.full(len(labels), np.nan, object if values.dtype == bool else float)
                filled[~absent] = values
                values = filled
            return values[codes]
    absent = _among(labels, MISSING_WORDS.difference(cell_format.keep))
    texts = [unicodedata.normalize("NFC", text).replace("\xa0", " ") for text in labels.to_pylist()]
    return text_column([None if gone else t for t, gone in zip(texts, absent, strict=True)], codes)


def text_column(labels: list[str | None], codes: np.ndarray) -> Values:
    """`labels[codes]`, in which a number spelled in two ways has become one label."""
    spellings: dict[Any, str] = {}
    for label in sorted(filter(None, labels), key=lambda text: (len(text), text)):
        spellings.setdefault(_spelling_key(label), label)
    merged = [spellings[_spelling_key(label)] if label else label for label in labels]
    return labelled_column(merged, codes)


def labelled_column(labels: list[str | None], codes: np.ndarray) -> Values:
    distinct = sorted({label for label in labels if label is not None})
    # A category tells the jobs that each value is a state, which holds only for a few words.
    if len(distinct) > _FEW_LABELS or any(map(is_number, distinct)):
        return np.array(labels, object)[codes]
    place = {label: index for index, label in enumerate(distinct)}
    recoded = np.array([-1 if label is None else place[label] for label in labels], np.int8)
    return pd.Categorical.from_codes(recoded.take(codes), distinct, validate=False)


def join(pieces: list[Any], was_text: bool) -> Any:
    """One column from its batches, some of which may have held only numbers and others words.

    Only where it `was_text` are "1" and "1.0" one label. A typed source means what it says.
    """
    if len(pieces) == 1:
        return pieces[0]
    if all(isinstance(piece, np.ndarray) and piece.dtype.kind in "iuf" for piece in pieces):
        return np.concatenate(pieces)
    first = pieces[0]
    if all(isinstance(piece, pd.Categorical) and piece.dtype is first.dtype for piece in pieces):
        codes = np.concatenate([piece.codes for piece in pieces])
        return pd.Categorical.from_codes(codes, dtype=first.dtype, validate=False)
    if all(type(piece) is type(first) and piece.dtype == first.dtype != object for piece in pieces):
        return pd.concat([pd.Series(piece, copy=False) for piece in pieces]).array
    labels: list[Any] = [None]
    shifted = []
    for piece in pieces:
        is_wrapped = type(piece) is pd.arrays.NumpyExtensionArray  # pandas 2 warns of those
        own, found = pd.factorize(piece.to_numpy() if is_wrapped else piece)
        shifted.append(np.where(own < 0, 0, own + len(labels)).astype(np.int32))
        labels += found.tolist()
    codes = np.concatenate(shifted)
    if not any(isinstance(label, str) for label in labels):
        return pd.Series(np.array(labels, object)[codes]).infer_objects().array
    texts = [None if label is None else label_text(label) for label in labels]
    return text_column(texts, codes) if was_text else labelled_column(texts, codes)


def _spelling_key(label: str) -> Any:
    # Codes such as 007 and 1E5 are not numbers, and stay apart from 7 and 100000.
    is_code = re.match(r"0\d|.*[eE][0-9]", label) and is_number(label)
    return label if is_code else state_key(label.replace("\u2019", "'"))


def _among(labels: pa.Array, words: Collection[str]) -> np.ndarray:
    found = pc.is_in(labels, value_set=pa.array(list(words), labels.type))
    return np.asarray(found.to_numpy(zero_copy_only=False))


def _as_ascii(cell: str) -> str:
    # Only full-width forms and spaces: NFKC would also turn a power such as 10² into 102.
    return "".join(
        unicodedata.normalize("NFKC", sign) if sign >= "\uff00" or sign.isspace() else sign
        for sign in cell.replace("\u2212", "-").replace("\u2019", "'")
    )


def _all(flags: pa.Array) -> bool:
    return pc.all(flags).as_py() is not False


def _truth_values(labels: pa.Array) -> np.ndarray | None:
    lowered = pc.utf8_lower(labels)
    return _among(lowered, ["true"]) if _among(lowered, _TRUTH).all() else None


def _numbers(name: str, labels: pa.Array, cell_format: CellFormat) -> np.ndarray | None:
    if len(labels) and not decimal_marks(labels[0].as_py()):
        return None
    if not _all(pc.string_is_ascii(labels)):
        labels = pa.array([_as_ascii(label) for label in labels.to_pylist()], pa.string())
    if _all(pc.match_substring_regex(labels, r"^[+-]?\d+$")):
        try:
            return np.asarray(pc.utf8_ltrim(labels, "+").cast(pa.int64()))
        except pa.ArrowInvalid:
            return None  # as floats, such long codes would run together
    fits = {mark: pc.match_substring_regex(labels, form) for mark, form in _NUMBERS.items()}
    if not _all(pc.or_(*fits.values())):
        return None
    mark = _decimal_mark(name, labels, fits, cell_format)
    digits = pc.replace_substring_regex(labels, r"[, ']" if mark == "." else r"[. ']", "")
    return np.asarray(pc.replace_substring(digits, ",", ".").cast(pa.float64()))


def _decimal_mark(
    name: str, labels: pa.Array, fits: dict[str, Any], cell_format: CellFormat
) -> str:
    possible = [mark for mark, flags in fits.items() if _all(flags)]
    if not possible:
        point, comma = (labels.filter(pc.invert(fits[mark]))[0].as_py() for mark in ",.")
        raise DataError(
            f"The column {name!r} holds both {point!r} and {comma!r}, which use different decimal "
            "marks. Write them all one way."
        )
    if len(possible) == 1:
        return possible[0]
    if cell_format.decimal:
        return cell_format.decimal
    doubtful = labels.filter(
        pc.match_substring_regex(labels, "[.,]" if cell_format.points_are_ambiguous else ",")
    )
    if len(doubtful):
        cell = doubtful[0].as_py()
        raise DataError(
            f"The column {name!r} holds {cell!r}, which could be {cell.replace(',', '.')} or "
            f"{re.sub('[.,]', '', cell)}. Say which is the decimal mark: "
            "TableFile(path, decimal='.') or decimal=',' (--decimal)."
        )
    return "."
