"""Cuts measurements into bins, which become the states 0, 1, 2 and so on."""

from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import DataError, InputError, check_whole, suggestion
from .encoding import MOST_STATES, looks_continuous


class Bins:
    """`bins`: a number for all the continuous columns, or a number or edges for each by name."""

    def __init__(self, bins: Any) -> None:
        is_mapping = isinstance(bins, Mapping)
        if isinstance(bins, Iterable) and not is_mapping:
            raise InputError(
                f"`bins` cannot be {bins!r}. Give a number of bins, or say which column the edges "
                "are for, as in bins={'age': [0, 18, 65, 120]}."
            )
        self._everywhere = None if bins is None or is_mapping else _count(bins)
        self._by_column = {
            str(name): _edges(name, how) if isinstance(how, Iterable) else _count(how)
            for name, how in (bins.items() if is_mapping else ())
        }
        self.notes: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        """Whether `bins` names the column."""
        return name in self._by_column

    def count(self, name: str) -> int:
        """How many bins are asked for, if the column is continuous."""
        how = self._by_column.get(name, self._everywhere)
        return len(how) - 1 if isinstance(how, np.ndarray) else how or 0

    @property
    def need_all_rows(self) -> bool:
        """Whether some edges are quantiles, which no single chunk can tell."""
        return any(isinstance(how, int) for how in (self._everywhere, *self._by_column.values()))

    def check_columns(self, header: Collection[str]) -> None:
        if unknown := self._by_column.keys() - set(header):
            name = min(unknown)
            raise DataError(f"`bins` names {name!r}, not a column. {suggestion(name, header)}")

    def cut(self, name: str, column: pd.Series, weights: np.ndarray | None) -> pd.Series:
        how = self._by_column.get(name, self._everywhere)
        is_named = name in self._by_column
        if how is None or (column.dtype.kind not in "iuf" and not is_named):
            return column
        values = measurements(name, column)
        present = ~np.isnan(values)
        counts = np.ones(present.sum()) if weights is None else weights[present]
        if not present.any():
            return column
        if isinstance(how, int):
            distinct, which = np.unique(values[present], return_inverse=True)
            is_fine = len(distinct) > how and bool((distinct % 1).any())
            if not (is_named or is_fine or looks_continuous(distinct, int(counts.sum()))):
                return column
            how = _quantile_edges(distinct, np.bincount(which, counts), how)
        if len(outside := values[(values < how[0]) | (values > how[-1])]):
            value = outside[0]
            raise DataError(
                f"The column {name!r} holds {value:g}, outside its bins, which run from {how[0]:g} "
                f"to {how[-1]:g}. The edges include the outer two, which may be -inf and inf."
            )
        spans = (
            f"{state} is {'(' if state else '['}{low:.8g}, {high:.8g}]"
            for state, (low, high) in enumerate(pairwise(how))
        )
        self.notes[name] = f"{name!r} was cut into {len(how) - 1} bins: {', '.join(spans)}."
        states = np.searchsorted(how[1:-1], values)
        return pd.Series(states if present.all() else np.where(present, states, np.nan))


def _count(bins: Any) -> int:
    if check_whole("bins", bins, 2) > MOST_STATES:
        raise InputError(f"`bins` is {bins:,}, and the limit is {MOST_STATES:,}.")
    return int(bins)


def _edges(name: Any, given: Any) -> np.ndarray:
    try:
        edges = np.array(list(given), np.float64)
    except (TypeError, ValueError):
        edges = np.empty(0)
    if (
        isinstance(given, str)
        or edges.ndim != 1
        or len(edges) < 3
        or not (edges[1:] > edges[:-1]).all()
    ):
        raise InputError(
            f"The `bins` of {name!r} must be three or more rising edges, with the outer two among "
            f"them, not {given!r}."
        )
    return edges


def measurements(name: str, column: pd.Series) -> np.ndarray:
    if column.dtype.kind not in "biuf":
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        if len(words := column[numbers.isna() & column.notna()]):
            raise DataError(
                f"The column {name!r} holds {words.iloc[0]!r}, and only numbers can be averaged or "
                "cut into bins. If that means missing, name it in `na_values`."
            )
        column = numbers
    values = column.to_numpy(np.float64, na_value=np.nan)
    if np.isinf(values).any():
        raise DataError(f"The column {name!r} holds an infinity. Replace it, or drop those rows.")
    return np.asarray(values)


def _quantile_edges(distinct: np.ndarray, counts: np.ndarray, bins: int) -> np.ndarray:
    """Edges at observed values, so that weighted rows are cut as their repeats would be."""
    reached = np.cumsum(counts)
    places = np.searchsorted(reached * bins, reached[-1] * np.arange(1, bins))
    # An edge at the largest value would leave the last bin empty, so it moves down one.
    inner = np.unique(np.minimum(places, len(distinct) - 2)) if len(distinct) > 1 else places[:0]
    return np.concatenate([distinct[:1], distinct[inner], distinct[-1:]])
