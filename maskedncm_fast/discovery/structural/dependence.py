"""Statistics of residuals that assume nothing about their distribution."""

import functools

import numpy as np

_DEGREE = 4
_BINS = 256


class Residual:
    """What a fit leaves of each sampled row."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.sd = values, float(values.std())

    @functools.cached_property
    def log_density(self) -> np.ndarray:
        return log_density(self.values)


class RankScores:
    """Orthonormal polynomials of degrees 1 to 4 in a residual's ranks."""

    def __init__(self, rows: int) -> None:
        grid = np.polynomial.legendre.legvander(np.linspace(-1, 1, rows), _DEGREE)
        self._polynomials = np.ascontiguousarray(np.linalg.qr(grid).Q.T[1:] * rows**0.5)
        self._places = np.arange(rows)
        self._jitter = np.tile(1e-9 * np.random.default_rng(0).random(rows), 2)

    def __call__(self, residual: np.ndarray, variable: int) -> np.ndarray:
        # Ties broken in the same way for two variables would look like dependence.
        ranks, start = np.empty_like(self._places), -variable % len(residual)
        ranks[np.argsort(residual + self._jitter[start : start + len(residual)])] = self._places
        return self._polynomials.take(ranks, axis=1)


def rank_statistic(a: np.ndarray, b: np.ndarray) -> float:
    """Chi-squared on len(a) * len(b) degrees if two sets of orthonormal scores are independent."""
    return float(((a @ b.T) ** 2).sum() / a.shape[1])


def rests_on_many_rows(a: np.ndarray, b: np.ndarray, needed: float, ranks: bool = True) -> bool:
    """Whether two sets of centred series agree by more than a few extreme rows could make them.

    The statistic cannot exceed the number of rows that carry it, and must exceed `needed`. Long
    tails can hold it down for a real dependence, so the `ranks` get a second try.
    """
    products = (a * b).sum(axis=0)
    if products.sum() ** 2 > needed * (products @ products):
        return True
    if not ranks:
        return False
    a, b = (np.array([_centred_ranks(row) for row in series]) for series in (a, b))
    return rests_on_many_rows(a, b, needed, ranks=False)


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    _, where, counts = np.unique(values.round(9), return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts + len(values)) / 2)[where])


def log_density(values: np.ndarray) -> np.ndarray:
    """Of each value, by a kernel estimate from the others, on a scale that tames long tails."""
    low, middle, high = np.sort(values)[[len(values) // 10, len(values) // 2, -len(values) // 10]]
    scale = max(high - low, 1e-3 * values.std(), 1e-12)
    standard = (values - middle) / scale
    tamed = np.arcsinh(standard)
    width = max(np.ptp(tamed), 1e-12) / (_BINS - 1)
    bins = np.rint((tamed - tamed.min()) / width).astype(np.intp)
    kernel = _gaussian(round(max(0.8 * tamed.std() * len(values) ** -0.2 / width, 0.5), 1))
    reach = len(kernel) // 2
    smooth = np.convolve(np.bincount(bins, minlength=_BINS), kernel)[reach : reach + _BINS]
    # A twentieth of a row's own weight stays, so that a lone value has some density.
    others = np.maximum(smooth - 0.95 * kernel[reach], 1e-300) / (len(values) * width * scale)
    return np.asarray(np.log(others)[bins] - np.log1p(standard**2) / 2)


@functools.lru_cache(maxsize=256)
def _gaussian(deviation: float) -> np.ndarray:
    reach = int(4 * deviation) + 1
    weights = np.exp(-((np.arange(-reach, reach + 1) / deviation) ** 2) / 2)
    return np.asarray(weights / weights.sum())
