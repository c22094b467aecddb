"""A table of discrete columns, as small whole numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .._core.backend import ChosenBackend
from .._core.errors import DataError, suggestion
from .encoding import encode_column
from .frames import read_frame


@dataclass(frozen=True, eq=False)
class Table:
    """Row r has the state `states[name][codes[names.index(name), r]]` in the column `name`."""

    names: tuple[str, ...]
    states: Mapping[str, pd.Index]  # sorted; an ordered CategoricalIndex keeps the user's order
    codes: np.ndarray  # [columns, rows], uint8, or uint16 when a column has over 256 states
    weights: np.ndarray | None = None  # float64: how many times each row counts
    unusable: Mapping[str, str] = field(default_factory=dict)  # left-out columns, with the reason
    notes: tuple[str, ...] = ()  # what the reading options did to the rows

    @property
    def rows(self) -> int:
        return int(self.codes.shape[1])


def load_table(
    data: Any,
    required: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    *,
    backend: ChosenBackend,
) -> Table:
    """Encode the `required` columns (by default, all), and the `optional` ones that can be."""
    frame = read_frame(data)
    needed = set(frame.columns if required is None else required)
    wanted = sorted(needed.union(optional))
    codes: np.ndarray = np.empty((len(wanted), len(frame)), np.uint8)
    states: dict[str, pd.Index] = {}
    unusable = {}
    for name in wanted:
        try:
            if name not in frame:
                spare = [column for column in frame.columns if column not in wanted]
                hint = suggestion(name, spare) if spare else "Add it, or remove the node."
                raise DataError(f"The table has no column {name!r}. {hint}")
            slot = codes[len(states)]
            labels, encoded = encode_column(name, frame[name], slot, backend)
        except DataError as error:
            if name in needed:
                raise
            unusable[name] = str(error)
            continue
        if encoded is not slot:
            codes = codes.astype(np.promote_types(codes.dtype, encoded.dtype), copy=False)
            codes[len(states)] = encoded
        states[name] = labels
    return Table(tuple(states), states, codes[: len(states)], unusable=unusable)
