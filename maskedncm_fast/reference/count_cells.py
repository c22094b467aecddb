from collections.abc import Sequence

import numpy as np


def count_cells(
    codes: Sequence[np.ndarray] | np.ndarray,
    sizes: Sequence[int],
    groups: Sequence[Sequence[int]],
    weights: np.ndarray | None,
) -> list[np.ndarray]:
    """The contingency table of each group of columns, where `codes` is [columns, rows]."""
    tables = []
    for group in groups:
        cell, cells = np.zeros(len(codes[0]), np.int64), 1
        for column in group:
            cell, cells = cell * sizes[column] + codes[column], cells * sizes[column]
        tables.append(np.bincount(cell, weights, cells).astype(float))
    return tables
