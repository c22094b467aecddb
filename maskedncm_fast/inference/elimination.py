"""Variable elimination."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .._core.backend import ChosenBackend
from ..kernels.sum_product import sum_product

# Its variables, and its values in any shape that has the last variable varying fastest.
Factor = tuple[Sequence[Hashable], np.ndarray]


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
    tables = [table for _, table in factors]
    summed = sum_product(numbered_sizes, scopes, tables, len(keep), backend)
    return None if summed is None else summed.reshape(tuple(keep.values()))
