"""Stata, SPSS and SAS files with their value labels, through pyreadstat."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ..._core.errors import DataError, missing_extra
from ..._core.files import warn_of_code_page
from .cells import label_text, labelled_column
from .matching import match_columns
from .table_file import ReadRequest
from .text_columns import Batch

_OLD_STATA_CODE_PAGE = "cp1252"  # before Stata 14, a file does not say which it has


def statistical_batches(kind: str, path: Path, request: ReadRequest) -> Iterator[Batch]:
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
        return frame, {name: labels.get(key, {}) for name, key in about.variable_to_label.items()}

    header = list(read(metadataonly=True)[0].columns)
    positions = match_columns(header, request.wanted, request.log)
    yield {}
    stored = {name: header[position] for name, position in positions.items()}
    if not stored:
        return
    frame, labels = read(usecols=list(stored.values()))
    batch = {
        name: _labelled(frame[key], labels.get(key, {}), request.log.na_codes(name))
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


def _labelled(column: pd.Series, labels: Mapping[Any, str], na_codes: Collection[Any]) -> Any:
    """Each code as its label. A code that has none, or is in `na_values`, stays as it is."""
    codes, values = pd.factorize(column, sort=True)
    is_text = any(isinstance(value, str) for value in values[:1])
    labels = {code: text for code, text in labels.items() if text and code not in na_codes}
    if not is_text and not values.isin(list(labels)).any():
        return column.infer_objects().to_numpy()
    texts = [labels.get(value, label_text(value)).strip() or None for value in values.tolist()]
    uses = Counter(texts)
    for place, (text, value) in enumerate(zip(texts, values.tolist(), strict=True)):
        if uses[text] > 1 and value in labels:  # two codes with one label are still two states
            texts[place] = f"{text} ({label_text(value)})"
    if not is_text and all(value in labels or value in na_codes for value in values):
        return pd.Categorical.from_codes(codes, texts, ordered=True)  # in the codes' order
    return labelled_column([*texts, None], codes)
