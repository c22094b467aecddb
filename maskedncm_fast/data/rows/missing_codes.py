"""`na_values`: further codes that mean missing."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..._core.errors import DataError, InputError, suggestion
from ..sources.cells import CellFormat, read_cells, state_key


class MissingCodes:
    """`na_values`: one code, a list of them, or either of those for each column by name."""

    def __init__(self, na_values: Any) -> None:
        is_mapping = isinstance(na_values, Mapping)
        self._everywhere = _keys(None if is_mapping else na_values)
        pairs = na_values.items() if is_mapping else ()
        self._by_column = {str(name): _keys(codes) for name, codes in pairs}
        self.is_given = na_values is not None
        self.counts: Counter[str] = Counter()

    def check_columns(self, header: Collection[str]) -> None:
        if unknown := self._by_column.keys() - set(header):
            name = min(unknown)
            raise DataError(f"`na_values` names {name!r}, not a column. {suggestion(name, header)}")

    def of(self, name: str) -> frozenset[Any]:
        """The codes of one column, each as its `state_key`."""
        return frozenset(self._everywhere | self._by_column.get(name, set()))

    def masked(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame` with its codes blanked. Columns that hold none are not copied."""
        if not self.is_given:
            return frame
        columns = {str(name): self._masked(str(name), column) for name, column in frame.items()}
        return pd.DataFrame(columns, copy=False)

    def _masked(self, name: str, column: pd.Series) -> pd.Series:
        keys = self.of(name)
        if not keys:
            return column
        if column.dtype.kind in "iuf":
            numbers = [key for key in keys if isinstance(key, int | float | np.number)]
            # In float32, -9.9 is only itself once it has been rounded the same way.
            found = column.isin(np.array(numbers, "f4") if column.dtype == "f4" else numbers)
            self._count(name, found.sum())
            return column.mask(found) if found.any() else column
        try:
            codes, labels = pd.factorize(column)
        except TypeError:
            return column
        is_code = np.array([*(state_key(label) in keys for label in labels), False])
        self._count(name, is_code[codes].sum())
        if not is_code.any():
            return column
        if not isinstance(column.dtype, pd.CategoricalDtype) and _all_text(labels):
            # Numbers that were text only because a word stood among them become numbers again.
            texts = pa.array(
                ["" if gone else x for x, gone in zip([*labels, ""], is_code, strict=True)]
            )
            values = read_cells(name, texts, codes, CellFormat())
            if values.dtype.kind == "f":
                return pd.Series(values, column.index)
        return column.mask(is_code[codes])

    def _count(self, name: str, count: int) -> None:
        if count:
            self.counts[name] += int(count)

    def note(self) -> str:
        if not self.counts:
            return "`na_values` matched no value in the columns that were read."
        return f"`na_values` marked values as missing: {by_column(self.counts)}."


def by_column(counts: Mapping[str, int], most: int = 20) -> str:
    """`12 in 'a', 3 in 'b'`, largest first."""
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    shown = ", ".join(f"{count:,} in {name!r}" for name, count in ranked[:most])
    return shown if len(ranked) <= most else f"{shown} and some in {len(ranked) - most} more"


def _all_text(labels: Iterable[Any]) -> bool:
    return all(isinstance(label, str) for label in labels)


def _keys(codes: Any) -> set[Any]:
    if codes is None:
        return set()
    listed = codes if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]
    try:
        return {state_key(code) for code in listed}
    except TypeError:
        raise InputError(f"`na_values` must hold numbers or text, not {codes!r}.") from None
