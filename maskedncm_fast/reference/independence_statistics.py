import numpy as np

_LARGE_VARIANCE = 8
_REACH = 40  # from the mean, beyond which a count of smaller variance has no probability left


def independence_statistics(table: np.ndarray) -> np.ndarray:
    """For whole counts [strata, rows, columns]: the deviance, its first three cumulants under
    independence, the deviance of the residuals summed over the strata, and their number.

    Each cell is set against the cells above it and to its left, in a 2 x 2 table.
    """
    from scipy.special import xlog1py  # only now, as it is slow to import

    cell = table.round()
    row, column = cell.cumsum(2), cell.cumsum(1)
    total = column.cumsum(2)
    varies = (np.minimum(row, column) > 0) & (np.maximum(row, column) < total)
    place = np.flatnonzero(varies) % table[0].size
    cell, row, column, total = (own[varies][:, None] for own in (cell, row, column, total))
    expected = row * column / total
    variance = expected * (total - row) * (total - column) / (total * (total - 1))

    def deviance(x: np.ndarray) -> np.ndarray:
        counts = x, row - x, column - x, total - row - column + x
        means = [r * c / total for r in (row, total - row) for c in (column, total - column)]
        parts = zip(counts, means, (1, -1, -1, 1), strict=True)
        return 2 * np.sum([xlog1py(n, s * (x - expected) / mean) for n, mean, s in parts], axis=0)

    # The hypergeometric law, from the ratio of each value's probability to the one before.
    least, most = np.maximum(row + column - total, 0), np.minimum(row, column)
    x = np.maximum(least, expected.round() - _REACH) + np.arange(2 * _REACH + 1)
    odds = np.where(x <= most, (row - x + 1) * (column - x + 1), 0)[:, 1:]
    odds /= (x * (total - row - column + x))[:, 1:]
    chance = np.cumprod(np.hstack([np.ones_like(cell), odds]), axis=1)
    chance /= chance.sum(1, keepdims=True)
    values = deviance(np.minimum(x, most))
    mean = (chance * values).sum(1, keepdims=True)
    exact = np.column_stack([mean, *((chance * (values - mean) ** k).sum(1) for k in (2, 3))])
    spreads = [total / margin + total / (total - margin) - 1 for margin in (row, column)]
    williams = (1 + spreads[0] * spreads[1] / (6 * total)) ** np.arange(1, 4) * [1, 2, 8]
    cumulants = np.where(variance >= _LARGE_VARIANCE, williams, exact).sum(0)

    excess, spread = (np.bincount(place, own[:, 0]) for own in (cell - expected, variance))
    ratio, spread = abs(excess[spread > 0]) / spread[spread > 0], spread[spread > 0]
    pooled = 2 * spread @ ((1 + ratio) * np.log1p(ratio) - ratio)
    return np.array([deviance(cell).sum(), *cumulants, pooled, len(spread)])
