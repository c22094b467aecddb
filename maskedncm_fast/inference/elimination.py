"""Variable elimination."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend
from .._core.ragged import ragged
from ..reference.sum_product import sum_product

# Its variables, and its values in any shape that has the last variable varying fastest.
Factor = tuple[Sequence[Hashable], np.ndarray]

MOST_CELLS = 2**23  # in one step: 64 MB
MOST_WORK = 2**28  # cells visited in all steps: about a second


def marginal(
    factors: Sequence[Factor],
    sizes: Mapping[Any, int],
    keep: Mapping[Any, int],
    backend: ChosenBackend,
) -> np.ndarray | None:
    """The factors' product summed over all but `keep`, or None when that would cost too much.

    `keep` gives its variables' sizes, and `sizes` those of the others.
    """
    number = {variable: i for i, variable in enumerate(keep)}
    scopes = [[number.setdefault(v, len(number)) for v in scope] for scope, _ in factors]
    numbered_sizes = [keep.get(variable) or sizes[variable] for variable in number]
    shape = tuple(keep.values())
    if backend == "reference":
        numbered = [(scope, table) for scope, (_, table) in zip(scopes, factors, strict=True)]
        summed = sum_product(numbered_sizes, numbered, len(keep), MOST_CELLS, MOST_WORK)
        return None if summed is None else summed.reshape(shape)
    tables = np.concatenate([table for _, table in factors], axis=None, dtype=float)
    result, size_array = np.empty(shape), np.array(numbered_sizes, np.int64)
    arguments = (size_array, *ragged(scopes), tables, len(keep), MOST_CELLS, MOST_WORK, result)
    return result if _native.call("sum_product", *arguments) else None
