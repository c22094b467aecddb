import math
from collections.abc import Sequence

import numpy as np

from .count_cells import count_cells


def screen_parents(
    codes: np.ndarray,
    sizes: Sequence[int],
    skipped: Sequence[int],
    weights: np.ndarray | None,
    family: Sequence[int],
) -> np.ndarray:
    """How strongly each column depends on the last of `family` given the rest, as a z-score.

    Each of a column's states, but the `skipped` one, is set against its others. The deviance is a
    rational approximation of G^2, which needs no logarithm and cancels nothing.
    """
    surprises = np.zeros(len(sizes))
    for column, size in enumerate(sizes):
        table = count_cells(codes, sizes, [[*family, column]], weights)[0]
        table = table.reshape(-1, sizes[family[-1]], size)
        table = table[table.any(axis=(1, 2))]
        totals, inside = table.sum(axis=2, keepdims=True), np.delete(table, skipped[column], axis=2)
        seen, shares = np.stack([inside, totals - inside]), totals / totals.sum(1, keepdims=True)
        expected = shares * seen.sum(axis=2, keepdims=True)
        deviance = 3 * ((seen - expected) ** 2 / (seen + 2 * expected + 1e-30)).sum()
        if freedom := (np.count_nonzero(shares) - len(table)) * (size - 1):
            surprises[column] = (deviance - freedom) / math.sqrt(2 * freedom)
    return surprises
