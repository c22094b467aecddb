"""What kind of measurement a column holds, and whether it can be used, from its chunks in turn."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from ..._core.errors import DataError, WarningLog, listing
from ..sources.cells import state_key

ColumnKind = Literal["continuous", "binary", "categorical"]

MOST_LEVELS = 64
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key)$|^unnamed)|[a-z]I[dD]$")


@dataclass(frozen=True)
class NumericColumn:
    """One column. Its mean, scale and range are those of what `encode` returns."""

    name: str
    kind: ColumnKind
    levels: tuple[Any, ...]  # the user's labels, sorted; empty when continuous
    mean: float
    scale: float  # the standard deviation
    low: float
    high: float

    def encode(self, values: pd.Series, what: str) -> np.ndarray:
        """Numbers as they are, and labels as their positions in `levels`."""
        if self.kind == "continuous":
            encoded = _numbers(values)
            usable = np.isfinite(encoded)
            wanted = "a finite number"
        else:
            codes, labels = pd.factorize(values)
            position = {
                key: index
                for index, level in enumerate(self.levels)
                for key in (level, state_key(level))
            }
            found = [position.get(x, position.get(state_key(x), -1)) for x in labels]
            # A missing value has the code -1, which reads the last entry.
            encoded = np.array([*found, -1.0])[codes]
            usable = encoded >= 0
            wanted = f"one of {listing(self.levels)}"
        if not usable.all():
            raise DataError(
                f"Column {self.name!r} of {what} holds {values[~usable].tolist()[0]!r}, which is "
                f"not {wanted}. Correct or remove those rows."
            )
        return encoded


class ColumnSurvey:
    """Gathers one column's facts from chunks that have no missing values."""

    def __init__(self, name: str, labelled: bool, most_levels: int) -> None:
        self._most_levels = most_levels
        self.name, self._labelled, self._rows = name, labelled, 0
        self._counts: Counter[Any] | None = Counter()  # None once there are too many values
        self._spellings: dict[Any, Any] = {}
        self._foreign: str | None = None  # the name of a type that is not a measurement
        self._words: list[Any] = []  # a few values that are not numbers
        self._numbers, self._whole, self._rising = 0, True, True
        self._mean = self._scale = 0.0
        self._low, self._high = math.inf, -math.inf

    def add(self, values: pd.Series) -> None:
        self._rows += len(values)
        self._labelled |= isinstance(values.dtype, pd.CategoricalDtype)
        if values.dtype.kind in "mMc" or isinstance(values.dtype, pd.PeriodDtype):
            self._foreign = "complex numbers" if values.dtype.kind == "c" else "dates or times"
            return
        try:
            self._count(values)
        except TypeError:
            self._foreign = "lists or other objects"
            return
        numbers = _numbers(values)
        is_word = np.isnan(numbers)
        if is_word.any():
            self._words = self._words or values[is_word].drop_duplicates().tolist()[:3]
            numbers = numbers[~is_word]
        if len(numbers):
            self._measure(numbers)

    def _count(self, values: pd.Series) -> None:
        if self._counts is None:
            return
        holds_labels = self._labelled or not types.is_numeric_dtype(values.dtype)
        most = self._most_levels if holds_labels else MOST_LEVELS
        # The first rows settle a continuous column without hashing the rest.
        if len(values.iloc[: 4 * most].unique()) <= most:
            counts = values.value_counts(sort=False)
            for label, count in counts[counts > 0].items():
                # A text file's 1 is a number in a chunk of numbers, and text beside a word.
                self._counts[self._spellings.setdefault(state_key(label), label)] += count
            if len(self._counts) <= most:
                return
        self._counts = None

    def _measure(self, numbers: np.ndarray) -> None:
        low, high = float(numbers.min()), float(numbers.max())
        if math.isinf(low) or math.isinf(high):
            raise DataError(
                f"Column {self.name!r} holds an infinite value. Correct or remove those rows."
            )
        self._whole = self._whole and bool((numbers == np.rint(numbers)).all())
        if self._whole and self._rising:
            self._rising = low > self._high and bool((np.diff(numbers) > 0).all())
        self._low, self._high = min(self._low, low), max(self._high, high)
        # Squares of values near 1e200 or 1e-200 would leave the range of a float.
        size = max(abs(low), abs(high)) or 1.0
        shrunk = numbers / size
        mean, scale = float(shrunk.mean()) * size, float(shrunk.std()) * size
        self._numbers += len(numbers)
        new = len(numbers) / self._numbers
        between = math.sqrt(new * (1 - new)) * (mean - self._mean)
        self._scale = math.hypot(math.sqrt(1 - new) * self._scale, math.sqrt(new) * scale, between)
        self._mean += new * (mean - self._mean)

    def objection(self, sample: pd.Series) -> str | None:
        """Why the column is not a variable, or None."""
        if self._foreign:
            return f"holds {self._foreign}"
        if self._counts is not None and len(self._counts) == 1:
            return f"is constant ({next(iter(self._counts))!r} in every row)"
        many = self._counts is None or len(self._counts) > max(self._rows // 2, 2)
        if self._words and not self._labelled and self._numbers > self._rows / 2:
            if many or len(self._counts or ()) > 12:
                raise DataError(
                    f"Column {self.name!r} mixes numbers with {listing(self._words)}. Correct "
                    "those, name them in `na_values`, or list the column in `categorical`."
                )
        elif self._words or self._labelled:
            return "has too many labels, like an identifier or free text" if many else None
        elif self._high - self._low <= 1e-14 * max(abs(self._low), abs(self._high)):
            return "is constant, up to rounding"
        elif self._whole and self._rows >= 20 and sample.is_unique:
            consecutive = self._high - self._low + 1 == self._rows
            if consecutive or _IDENTIFIER_NAME.search(self.name) or self._rising:
                return "looks like an identifier (whole numbers that never repeat)"
        return None

    def column(self, warnings: WarningLog) -> NumericColumn:
        counts = self._counts
        if counts is None or not (self._words or self._labelled or len(counts) == 2):
            return NumericColumn(
                self.name, "continuous", (), self._mean, self._scale, self._low, self._high
            )
        if self._words and not self._labelled and self._numbers > self._rows / 2:
            warnings.add(
                f"Column {self.name!r} mixes numbers with {listing(self._words)}, so each value "
                "was taken as a label. If those mean missing, name them in `na_values`."
            )
        levels = sorted(counts, key=str if self._words else float)
        shares = np.array([counts[level] for level in levels]) / self._rows
        codes = np.arange(len(levels))
        mean = float(shares @ codes)
        scale = math.sqrt(shares @ (codes - mean) ** 2)
        kind: ColumnKind = "binary" if len(levels) == 2 else "categorical"
        labels = tuple(x.item() if isinstance(x, np.generic) else x for x in levels)
        return NumericColumn(self.name, kind, labels, mean, scale, 0.0, len(levels) - 1.0)


def find_copies(columns: Sequence[NumericColumn], sample: np.ndarray) -> dict[str, str]:
    """{copy: original}, for columns that differ from an earlier one only in units or labels."""
    if len(sample) < 10:  # so few rows agree by chance
        return {}
    standard = np.empty((len(columns), len(sample)))
    for row, column, values in zip(standard, columns, sample.T, strict=True):
        if column.kind == "categorical":
            row[:] = pd.factorize(values)[0]  # numbered by first appearance, whatever the labels
        else:
            row[:] = (values - column.mean) / column.scale
        row -= row.mean()
        row /= np.linalg.norm(row) or 1.0
    copies: dict[str, str] = {}
    for original, copy in np.argwhere(np.triu(np.abs(standard @ standard.T) > 1 - 1e-9, 1)):
        # One huge value in the same row of both would also pass, so the ranks must agree too.
        ranks = pd.DataFrame(sample[:, [original, copy]]).rank().to_numpy()
        if columns[copy].levels or abs(np.corrcoef(ranks.T)[0, 1]) > 0.99:
            copies.setdefault(columns[copy].name, columns[original].name)
    return copies


def _numbers(values: pd.Series) -> np.ndarray:
    """float64, with NaN for whatever is not a number."""
    if not types.is_numeric_dtype(values.dtype):
        codes, labels = pd.factorize(values)
        parsed = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce")
        return np.append(parsed.to_numpy(dtype=float, na_value=np.nan), np.nan)[codes]
    if isinstance(values.dtype, np.dtype):
        return values.to_numpy(dtype=float)
    return values.to_numpy(dtype=float, na_value=np.nan)
