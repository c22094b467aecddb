"""Gives the text in the cells of a file or a sheet its meaning, one batch of rows at a time."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...kernels.encode_labels import encode_labels
from .cells import MISSING_AMONG_NUMBERS, Values, read_cells
from .layout import Layout, TextRows
from .table_file import ReadLog

ColumnBatch = dict[str, Any]  # a column of values for each name
Cells = tuple[pa.Array, np.ndarray]  # a column's distinct texts, and each row's code

_MOST_REMEMBERED = 10_000


class TextColumns:
    """The columns at `positions` in a layout. Each distinct text is looked at only once."""

    def __init__(self, layout: Layout, positions: dict[str, int], log: ReadLog) -> None:
        self.layout, self.positions, self._log = layout, positions, log
        self._is_text = {name: layout.is_text(name, place) for name, place in positions.items()}
        self._meanings: dict[Any, Values] = {}
        self._placeholders = set(MISSING_AMONG_NUMBERS).difference(layout.cell_format.keep)
        log.text_columns.update(positions)

    def of_rows(self, rows: TextRows) -> ColumnBatch:
        """From rows that are as wide as the layout."""
        return {
            name: self.values(
                name, self.encode(pa.array([row[place] for row in rows], pa.string()))
            )
            for name, place in self.positions.items()
        }

    def encode(self, column: pa.StringArray) -> Cells:
        return encode_labels(column, self._log.backend)

    def values(self, name: str, cells: Cells) -> Values:
        labels, codes = cells
        cell_format, is_text = self.layout.cell_format, self._is_text[name]
        if len(labels) > 256:
            return read_cells(name, labels, codes, cell_format, is_text)
        # Most columns have the same labels in every batch, and many as each other.
        key = tuple(labels.to_pylist()), is_text, cell_format.na_codes(name)
        if key not in self._meanings:
            if len(self._meanings) > _MOST_REMEMBERED:
                self._meanings.clear()
            values = read_cells(name, labels, np.arange(len(labels)), cell_format, is_text)
            is_small = values.dtype == np.int64 and bool((values == values.astype(np.int8)).all())
            self._meanings[key] = values.astype(np.int8) if is_small else values
            self._warn_of_placeholders(name, values)
        values = self._meanings[key]
        if isinstance(values, pd.Categorical):
            own = _look_up(values.codes, codes)
            return pd.Categorical.from_codes(own, dtype=values.dtype, validate=False)
        return _look_up(values, codes)

    def _warn_of_placeholders(self, name: str, values: Values) -> None:
        """Tetrad writes * for missing in every column, and others write ? or a full stop."""
        texts = {value for value in values if isinstance(value, str)}
        found = (texts & self._placeholders) - self.layout.cell_format.na_codes(name)
        # Beside other signs, as in "+" and "-" or "*" and "**", they are plainly states.
        if found and all(any(map(str.isalnum, text)) for text in texts - MISSING_AMONG_NUMBERS):
            self._placeholders -= found  # one warning for a file, not one for each column
            self._log.warnings.add(
                f"{min(found)!r} was taken as a state in columns of labels, such as {name!r}. If "
                "it means missing, name it in `na_values`. If it is a state, name it in "
                "TableFile(path, keep=...) (--keep)."
            )


def _look_up(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    is_bytes = values.dtype == np.int8 and codes.dtype == np.uint8
    if is_bytes and (values == values[0] + np.arange(len(values))).all():
        return codes.view(np.int8) + values[0]
    return values.take(codes)
