"""Stata, SPSS and SAS files with their value labels, through pyreadstat."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ..._core.errors import DataError, listing, missing_extra
from ..._core.files import warn_of_code_page
from .cells import label_text, labelled_column
from .matching import match_columns
from .table_file import ReadLog, ReadRequest
from .text_columns import ColumnBatch

_OLD_STATA_CODE_PAGE = "cp1252"  # before Stata 14, a file does not say which it has


def statistical_batches(kind: str, path: Path, request: ReadRequest) -> Iterator[ColumnBatch]:
    """`kind` is the end of the name of pyreadstat's reader."""
    try:
        import pyreadstat
    except ImportError:
        raise missing_extra("Reading Stata, SPSS or SAS", "stats", "pyreadstat") from None

    def read(**options: Any) -> Any:
        if request.file.encoding:
            options["encoding"] = request.file.encoding
        # SAS keeps its value labels in a catalog beside the table.
        catalogs = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
        try:
            frame, about = getattr(pyreadstat, f"read_{kind}")(str(path), **options)
            labels = about.value_labels
            if kind == "sas7bdat" and (catalog := next(filter(Path.exists, catalogs), None)):
                labels = pyreadstat.read_sas7bcat(str(catalog), request.file.encoding)[
                    1
                ].value_labels
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise DataError(
                f"This file is damaged, or its text is in another encoding ({error}). Export it "
                "again, or give TableFile(path, encoding=...) (--encoding)."
            ) from None
        # Widened to float64, a stored 0.1 would no longer be the state 0.1.
        narrow = [name for name in frame if about.readstat_variable_types.get(name) == "float"]
        frame = frame.astype(dict.fromkeys(narrow, "float32"))
        return frame, {name: labels.get(key, {}) for name, key in about.variable_to_label.items()}

    header = list(read(metadataonly=True)[0].columns)
    positions = match_columns(header, request.wanted, request.log)
    yield {}
    stored = {name: header[position] for name, position in positions.items()}
    if not stored:
        return
    frame, labels = read(usecols=list(stored.values()))
    batch = {
        name: _labelled(name, frame[key], labels.get(key, {}), request.log)
        for name, key in stored.items()
    }
    with open(path, "rb") as file:
        is_old_stata = kind == "dta" and not _is_stata_14_or_later(file.read(40))
    if is_old_stata and not request.file.encoding:
        texts = [x for column in batch.values() if column.dtype.kind == "O" for x in set(column)]
        text = "\n".join(map(str, [*header, *sorted(texts, key=str)]))
        warn_of_code_page(path, _OLD_STATA_CODE_PAGE, text, request.log.warnings.add)
    yield batch


def _is_stata_14_or_later(start: bytes) -> bool:
    return start.startswith(b"<stata_dta>") and b"<release>117" not in start


def _labelled(name: str, column: pd.Series, labels: Mapping[Any, str], log: ReadLog) -> Any:
    """Each code as its label. `na_values` may name either, so those codes keep the named form."""
    codes, found = pd.factorize(column, sort=True)
    values, na_codes = found.tolist(), log.na_codes(name)
    is_text = any(isinstance(value, str) for value in values[:1])
    labels = {
        v: labels[v].strip() for v in values if labels.get(v, "").strip() and v not in na_codes
    }
    is_scale = not is_text and any(v not in labels and v not in na_codes for v in values)
    if is_scale:  # such as an age with "refused" for 99, or a rating with labels at its ends
        if unused := [f"{label_text(v)} = {x}" for v, x in labels.items() if x not in na_codes]:
            log.warnings.add(
                f"The column {name!r} has labels for only some values ({listing(unused, 4)}), so "
                "it was read as numbers. If any of those mean missing, name them in `na_values`."
            )
        labels = {value: text for value, text in labels.items() if text in na_codes}
    if not is_text and not labels:
        return column.infer_objects().to_numpy()
    uses = Counter(labels.values())
    for value, text in labels.items():
        if uses[text] > 1 and text not in na_codes:  # two codes with one label are still two states
            labels[value] = f"{text} ({label_text(value)})"
    texts = [labels.get(value, label_text(value)).strip() or None for value in values]
    if is_text or is_scale:
        return labelled_column([*texts, None], codes)
    in_order = pd.Categorical(texts, list(dict.fromkeys(texts)), ordered=True)
    return in_order.take(codes, allow_fill=True)
