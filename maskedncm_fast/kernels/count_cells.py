"""Contingency tables of columns of codes."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend
from .._core.ragged import ragged
from ..reference.count_cells import count_cells as reference_count_cells


def count_cells(
    codes: Sequence[np.ndarray] | np.ndarray,
    sizes: Sequence[int],
    groups: Sequence[Sequence[int]],
    weights: np.ndarray | None,
    backend: ChosenBackend,
) -> list[np.ndarray]:
    """The flat contingency table of each group of columns, from one pass over `codes`."""
    if backend == "reference":
        return reference_count_cells(codes, sizes, groups, weights)
    ends = list(accumulate((math.prod(sizes[c] for c in group) for group in groups), initial=0))
    counts = np.empty(ends[-1])
    # Columns that no group names are neither handed over nor widened.
    used = sorted({column for group in groups for column in group}) or [0]
    kind = np.uint8 if all(codes[column].itemsize == 1 for column in used) else np.uint16
    arrays = [np.ascontiguousarray(codes[column], kind) for column in used]
    own_sizes, (offsets, columns) = np.array([sizes[c] for c in used], np.int64), ragged(groups)
    places = np.searchsorted(used, columns)
    _native.call("count_cells", arrays, own_sizes, offsets, places, weights, counts)
    return [counts[start:end] for start, end in pairwise(ends)]
