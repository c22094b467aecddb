"""The statistics of many tests of conditional independence."""

from collections.abc import Sequence

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend
from ..reference.independence_statistics import independence_statistics as reference_statistics


def independence_statistics(
    tables: Sequence[np.ndarray], shapes: Sequence[tuple[int, int, int]], backend: ChosenBackend
) -> np.ndarray:
    """[tables, 6], for flat tables of these shapes. The reference names the six."""
    if backend == "reference":
        pairs = zip(tables, shapes, strict=True)
        return np.array([reference_statistics(table.reshape(shape)) for table, shape in pairs])
    statistics = np.empty((len(tables), 6))
    cells = np.concatenate(tables, dtype=float)
    _native.call("independence_statistics", cells, np.array(shapes, np.int64), statistics)
    return statistics
