"""The product of some factors, summed over most of their variables."""

import math
from collections.abc import Sequence

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend
from .._core.ragged import ragged
from ..reference.sum_product import sum_product as reference_sum_product

MOST_CELLS = 2**23  # in one step: 64 MB
MOST_WORK = 2**28  # cells visited in all steps: about a second


def sum_product(
    sizes: Sequence[int],
    scopes: Sequence[Sequence[int]],
    tables: Sequence[np.ndarray],
    kept: int,
    backend: ChosenBackend,
) -> np.ndarray | None:
    """The table over the first `kept` variables, or None when that would cost too much."""
    limits = kept, MOST_CELLS, MOST_WORK
    if backend == "reference":
        return reference_sum_product(sizes, list(zip(scopes, tables, strict=True)), *limits)
    cells, result = (
        np.concatenate(tables, axis=None, dtype=float),
        np.empty(math.prod(sizes[:kept])),
    )
    arguments = np.array(sizes, np.int64), *ragged(scopes), cells, *limits, result
    return result if _native.call("sum_product", *arguments) else None
