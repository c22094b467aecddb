"""Functions of the covariates: linear terms, ramps, jumps, indicators and Gaussian bumps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import ndtr, ndtri

from ..._core.run import Run
from ...kernels.expand_basis import expand_basis
from ...reference.expand_basis import gaussian_kernel
from .algebra import product
from .jumps import Jumps

_BLOCK_CELLS = 2**19
_MOST_RAMPS = 256
_CANDIDATE_LANDMARKS = 2048


@dataclass(frozen=True, eq=False)
class Ramps:
    """Each rises from 0 to 1 between two quantiles of one input, so their sums take any shape."""

    source: np.ndarray
    start: np.ndarray
    slope: np.ndarray

    @classmethod
    def between_quantiles(cls, x: np.ndarray, relevance: np.ndarray | None = None) -> "Ramps":
        """More rows, and more relevant inputs, get finer ramps. Two values need none."""
        columns = {j: c for j, c in enumerate(x[:: len(x) // 8192 + 1].T) if len(np.unique(c)) > 2}
        shares = np.sqrt(np.ones(x.shape[1]) if relevance is None else relevance)[list(columns)]
        counts = np.minimum(len(x) ** (1 / 3) / 1.5, _MOST_RAMPS * shares / shares.sum())
        # Quantiles evenly spaced on the normal scale keep the tails from getting one long ramp.
        reach = -ndtri(min(len(x) ** -0.6, 0.25))
        source, start, slope = [], [], []
        for (index, column), count in zip(columns.items(), counts, strict=True):
            levels = ndtr(np.linspace(-reach, reach, max(round(count), 2) + 1)[1:-1])
            knots = np.unique(np.quantile(column, [0, *levels, 1]))
            source += [index] * (len(knots) - 1)
            start += list(knots[:-1])
            slope += list(1 / np.diff(knots).clip(1e-100))
        return cls(np.array(source, dtype=np.int64), np.array(start), np.array(slope))

    def spread_over(self, per_input: np.ndarray) -> np.ndarray:
        """Each ramp's prior sd, such that an input's ramps together have that of `per_input`."""
        return per_input[self.source] * np.bincount(self.source)[self.source] ** -0.5


@dataclass(frozen=True, eq=False)
class Basis:
    """Its parts are a one, the inputs, ramps, jumps, indicators, and a bump at each landmark."""

    ramps: Ramps
    jumps: Jumps
    scale: np.ndarray  # the Gaussian kernel's inverse length for each input
    landmarks: np.ndarray  # [count, inputs], scaled
    indicators: tuple[int, ...] = ()  # how many each column of many labels has

    @property
    def sizes(self) -> list[int]:
        ramps, jumps = len(self.ramps.source), len(self.jumps.cut)
        return [1, len(self.scale), ramps, jumps, sum(self.indicators), len(self.landmarks)]

    @property
    def parts(self) -> np.ndarray:
        """The part that each column belongs to."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def expand(self, x: np.ndarray, labels: np.ndarray, run: Run) -> np.ndarray:
        ramps = self.ramps.source, self.ramps.start, self.ramps.slope
        jumps = self.jumps.source, self.jumps.cut
        columns = expand_basis(x, ramps, jumps, self.scale, self.landmarks, run.backend)
        if not self.indicators:
            return columns
        before, after = np.split(columns, [sum(self.sizes[:4])], 1)
        on = [labels[:, [j]] == np.arange(count) for j, count in enumerate(self.indicators)]
        return np.hstack([before, *on, after])

    def slices(self, rows: int) -> Iterator[slice]:
        """As many rows as to expand at a time."""
        step = max(_BLOCK_CELLS // sum(self.sizes), min(sum(self.sizes), 1024))
        return (slice(start, start + step) for start in range(0, rows, step))

    def combine(
        self, x: np.ndarray, labels: np.ndarray, weights: np.ndarray, run: Run
    ) -> np.ndarray:
        """The expansion times `weights`."""
        result = np.empty((len(x), weights.shape[1]))
        for rows in self.slices(len(x)):
            result[rows] = product(self.expand(x[rows], labels[rows], run), weights, run.device)
        return result


@dataclass(frozen=True, eq=False)
class Whitening:
    """Changes a basis's coordinates to those in which the prior on the weights is N(0, I)."""

    sds: np.ndarray  # of the columns before the bumps
    bumps: np.ndarray  # the inverse of the upper Cholesky factor of the landmarks' kernel
    device: str

    @classmethod
    def of(cls, basis: Basis, sds: np.ndarray, device: str) -> "Whitening":
        identity = np.eye(len(basis.landmarks))
        if not len(identity):
            return cls(sds, identity, device)
        factor = cholesky(gaussian_kernel(basis.landmarks, basis.landmarks) + 1e-9 * identity)
        return cls(sds, solve_triangular(factor, identity), device)

    def columns(self, block: np.ndarray) -> np.ndarray:
        return self._apply(block, self.bumps)

    def basis_weights(self, weights: np.ndarray) -> np.ndarray:
        """Weights `[count, columns]` on the white columns, as weights on the basis's own."""
        return self._apply(weights, self.bumps.T)

    def _apply(self, block: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        plain, bumps = np.split(block, [len(self.sds)], 1)
        return np.hstack([plain * self.sds, product(bumps, matrix, self.device)])


def choose_landmarks(
    scaled: np.ndarray, most: int, tolerance: float, random: np.random.Generator
) -> np.ndarray:
    """Rows whose bumps span the Gaussian kernel, up to a mean residual variance of `tolerance`.

    This is a randomly pivoted Cholesky factorisation: a smooth kernel needs only a few.
    """
    if not scaled.shape[1]:
        return np.empty((0, 0))
    scaled = scaled[random.permutation(len(scaled))[:_CANDIDATE_LANDMARKS]]
    halves = (scaled**2).sum(1) / 2
    factor, residual = np.empty((min(most, len(scaled)), len(scaled))), np.ones(len(scaled))
    chosen: list[int] = []
    while len(chosen) < len(factor) and residual.mean() > max(tolerance, 1e-8):
        total, done = residual.cumsum(), len(chosen)
        pivot = int(total.searchsorted(random.random() * total[-1], side="right"))
        column = np.exp(np.minimum(scaled @ scaled[pivot] - halves - halves[pivot], 0))
        factor[done] = (column - factor[:done, pivot] @ factor[:done]) / np.sqrt(residual[pivot])
        residual -= factor[done] ** 2
        residual[residual < 1e-9] = residual[pivot] = 0
        chosen.append(pivot)
    return np.ascontiguousarray(scaled[chosen])
