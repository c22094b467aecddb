"""Statistics of residuals that assume nothing about their distribution."""

import numpy as np

DEGREE = 4
_CELLS = 64


class RankScores:
    """Orthonormal polynomials of degrees 1 to 4 in a residual's ranks."""

    def __init__(self, rows: int) -> None:
        grid = np.polynomial.legendre.legvander(np.linspace(-1, 1, rows), DEGREE)
        self._polynomials = np.ascontiguousarray(np.linalg.qr(grid).Q.T[1:] * rows**0.5)
        self._places = np.arange(rows)
        self._jitter = np.tile(1e-9 * np.random.default_rng(0).random(rows), 2)

    def __call__(self, residual: np.ndarray, variable: int) -> np.ndarray:
        return self._ranked(residual, variable)[0]

    def with_shift_first(self, residual: np.ndarray, variable: int) -> np.ndarray:
        """Rotated so that only the first responds, to first order, when some rows are shifted."""
        scores, order = self._ranked(residual, variable)
        cuts = np.linspace(0, len(order) - 1, min(_CELLS, len(order) // 8) + 1).astype(int)
        densities = 1 / (np.diff(residual[order[cuts]]) + 1e-9)
        response = np.diff(self._polynomials[:, cuts]) @ densities
        return np.asarray(np.linalg.qr(response[:, None], mode="complete").Q.T @ scores)

    def _ranked(self, residual: np.ndarray, variable: int) -> tuple[np.ndarray, np.ndarray]:
        # Ties broken in the same way for two variables would look like dependence.
        ranks, start = np.empty_like(self._places), -variable % len(residual)
        order = np.argsort(residual + self._jitter[start : start + len(residual)])
        ranks[order] = self._places
        return self._polynomials.take(ranks, axis=1), order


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


def is_gaussian(values: np.ndarray) -> bool:
    """By the Jarque-Bera test, with a floor on the size of the departure."""
    z = (values - values.mean()) / values.std()
    departure = np.mean(z**3) ** 2 / 6 + (np.mean(z**4) - 3) ** 2 / 24
    return bool(departure < max(14 / len(z), 0.005))


def fades_at_both_ends(values: np.ndarray) -> bool:
    """As the density of a sum of independent parts does, such as noise and a hidden cause.

    One that stops short has tail quantiles that are evenly spaced, at a ratio of 0.1.
    """
    tails = np.quantile(values, [[0.001, 0.01, 0.1], [0.999, 0.99, 0.9]])
    outer, inner = np.abs(np.diff(tails)).T
    return bool((outer > 0.15 * inner).all())
