"""Whether rows depend on their neighbours, as in a time series or a panel.

Sorting also makes neighbours alike, but in two ways that can be told apart: through the columns
that it went by, or through a trend so slow that rows a little further apart are just as alike.
"""

from itertools import takewhile

import numpy as np
import pandas as pd
from scipy.fft import irfft, next_fast_len, rfft

from ..._core.errors import WarningLog, listing
from .table import NumericTable

_LEAST_ROWS, _MOST_ROWS = 50, 20_000
_FARTHEST_LAG, _KNOTS, _MOST_LABELS = 50, 16, 64
# Rows at one lag must differ by this factor more than those at another, beyond chance.
_LEAST_RATIO, _STANDARD_ERRORS = 1.1, 6


def warn_of_dependent_rows(table: NumericTable, warnings: WarningLog, harm: str) -> None:
    labelled = [bool(column.levels) for column in table.columns]
    found = dependent_columns(next(table.chunks())[:_MOST_ROWS], labelled)
    if found:
        warnings.add(
            f"The rows are not independent: in {listing(table.names[v] for v in found)} they "
            f"follow nearby rows, as in a time series or a panel. That {harm}. Use one row for "
            "each unit, rows far apart in time, or the changes between rows."
        )


def dependent_columns(values: np.ndarray, labelled: list[bool]) -> list[int]:
    """The columns of [rows, columns] whose rows are more alike at some lags than at others."""
    is_new, by_chance = (
        (values != np.roll(values, lag, axis=0)).any(axis=1) for lag in (1, len(values) // 2)
    )
    if is_new.mean() < 0.8 * by_chance.mean():  # counted rows, and sorted ones, come in runs
        values = values[is_new]
    rows = len(values)
    if rows < _LEAST_ROWS:
        return []
    keys = _sort_keys(values, labelled)
    others = [v for v in range(values.shape[1]) if v not in keys]
    ranks = pd.DataFrame(values).rank(pct=True).to_numpy()
    trend = np.column_stack([np.ones(rows), *(_curves(ranks[:, v], labelled[v]) for v in keys)])
    residuals = ranks[:, others] - trend @ np.linalg.lstsq(trend, ranks[:, others], rcond=None)[0]
    # Within each of a few groups, a later key runs through its whole range in fewer rows.
    leading = list(takewhile(lambda v: _has_few(ranks[:, v], labelled[v]), keys))
    groups = 1 + np.diff(values[:, leading], axis=0).any(axis=1).sum()
    far = int(np.clip(rows // groups // 100, 4, _FARTHEST_LAG))
    found = []
    for v, series in zip(others, residuals.T, strict=True):
        if series.var() < 1e-12:
            continue
        gaps = np.log(_variogram(series / series.std(), max(rows // 4, far)) + 1e-3)
        # A panel that is listed by date repeats each unit at one lag.
        dips = np.minimum(gaps[:-2], gaps[2:]) - gaps[1:-1]
        # Where a few rare values carry the variance, chance alone makes larger differences.
        error = np.sqrt(max(2, np.mean(series**4) / series.var() ** 2 / 2) / rows)
        if max(abs(gaps[far - 1] - gaps[0]), dips.max()) > max(
            np.log(_LEAST_RATIO), _STANDARD_ERRORS * error
        ):
            found.append(v)
    return found


def _sort_keys(values: np.ndarray, labelled: list[bool]) -> list[int]:
    """The columns that the table is sorted by. Each is in order wherever the earlier ones tie."""
    steps, ties, keys = np.diff(values, axis=0), np.ones(len(values) - 1, dtype=bool), []

    def is_sorted(v: int) -> bool:
        own = steps[ties, v]
        if labelled[v]:  # in any order, so long as each label's rows are together
            groups = np.r_[0, np.cumsum(~ties)]
            return len({*zip(groups, values[:, v], strict=True)}) == groups[
                -1
            ] + 1 + np.count_nonzero(own)
        return bool((own >= 0).all() or (own <= 0).all())

    while ties.sum() >= _LEAST_ROWS / 2:
        if not (more := [v for v in range(values.shape[1]) if v not in keys and is_sorted(v)]):
            break
        keys += more
        ties &= (steps[:, more] == 0).all(axis=1)
    return keys


def _has_few(ranks: np.ndarray, is_label: bool) -> bool:
    return len(np.unique(ranks)) <= (_MOST_LABELS if is_label else _KNOTS)


def _curves(ranks: np.ndarray, is_label: bool) -> np.ndarray:
    if _has_few(ranks, is_label):
        return np.asarray(ranks[:, None] == np.unique(ranks))
    return np.abs(ranks[:, None] - np.linspace(0, 1, _KNOTS, endpoint=False))


def _variogram(series: np.ndarray, lags: int) -> np.ndarray:
    """The mean squared difference between rows that are 1 to `lags` apart."""
    rows, size = len(series), next_fast_len(len(series) + lags, real=True)
    products = irfft(np.abs(rfft(series, size)) ** 2, size)[1 : lags + 1]
    squares, lag = np.cumsum(series**2), np.arange(1, lags + 1)
    total = squares[rows - 1 - lag] + squares[-1] - squares[lag - 1] - 2 * products
    return np.asarray(np.maximum(total, 0) / (rows - lag))
