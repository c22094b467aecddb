"""Functions of the covariates: linear terms, ramps between quantiles, jumps and Gaussian bumps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from .. import _native
from .._core.backend import ChosenBackend
from ..reference.expand_basis import expand_basis, gaussian_kernel
from .jumps import Jumps

_BLOCK_CELLS = 2**19
_MOST_RAMPS = 256
_CANDIDATE_LANDMARKS = 2048


@dataclass(frozen=True)
class Engine:
    """Where the arithmetic runs."""

    backend: ChosenBackend
    device: str

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device)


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

    def spread_over(self, per_input: Tensor) -> Tensor:
        """Each ramp's prior sd, such that an input's ramps together have that of `per_input`."""
        shares = per_input.new_tensor(np.bincount(self.source)[self.source] ** -0.5)
        return per_input[torch.as_tensor(self.source, device=per_input.device)] * shares


@dataclass(frozen=True, eq=False)
class Basis:
    """The columns are a one, the inputs, the ramps, the jumps, and a bump at each landmark."""

    ramps: Ramps
    jumps: Jumps
    scale: np.ndarray  # the Gaussian kernel's inverse length for each input
    landmarks: np.ndarray  # [count, inputs], scaled

    @property
    def sizes(self) -> list[int]:
        return [
            1,
            len(self.scale),
            len(self.ramps.source),
            len(self.jumps.cut),
            len(self.landmarks),
        ]

    def expand(self, x: np.ndarray, engine: Engine) -> Tensor:
        ramps, jumps, x = self.ramps, self.jumps, np.ascontiguousarray(x)
        arrays: tuple[np.ndarray, ...] = (
            ramps.source,
            ramps.start,
            ramps.slope,
            jumps.source,
            jumps.cut,
        )
        arrays += (self.scale, self.landmarks)
        if engine.backend == "reference":
            return expand_basis(*map(engine.tensor, (x, *arrays)))
        out = np.empty((len(x), sum(self.sizes)))
        _native.call("expand_basis", x, len(x), *arrays, len(self.landmarks), out)
        return torch.from_numpy(out)

    def blocks(self, x: np.ndarray, engine: Engine) -> Iterator[tuple[slice, Tensor]]:
        """The expansion, a few rows at a time."""
        step = max(_BLOCK_CELLS // sum(self.sizes), 256)
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            yield rows, self.expand(x[rows], engine)

    def combine(self, x: np.ndarray, weights: np.ndarray, engine: Engine) -> np.ndarray:
        """The expansion times `weights`."""
        result, factors = np.empty((len(x), *weights.shape[1:])), engine.tensor(weights)
        for rows, block in self.blocks(x, engine):
            result[rows] = (block @ factors).cpu().numpy()
        return result


@dataclass(frozen=True, eq=False)
class Whitening:
    """Changes a basis's coordinates to those in which the prior on the weights is N(0, I)."""

    sds: Tensor  # of the columns before the bumps
    bumps: Tensor  # the inverse of the transposed Cholesky factor of the landmarks' kernel

    @classmethod
    def of(cls, basis: Basis, sds: Tensor) -> "Whitening":
        landmarks = torch.as_tensor(basis.landmarks, device=sds.device)
        identity = torch.eye(len(landmarks), dtype=sds.dtype, device=sds.device)
        factor = torch.linalg.cholesky(gaussian_kernel(landmarks, landmarks) + 1e-9 * identity)
        return cls(sds, torch.linalg.solve_triangular(factor.T, identity, upper=True))

    def columns(self, block: Tensor) -> Tensor:
        plain = len(self.sds)
        return torch.cat([block[..., :plain] * self.sds, block[..., plain:] @ self.bumps], -1)

    def basis_weights(self, weights: Tensor) -> np.ndarray:
        """Weights `[..., columns]` on the white columns, as weights on the basis's own."""
        plain = len(self.sds)
        parts = [weights[..., :plain] * self.sds, weights[..., plain:] @ self.bumps.T]
        return torch.cat(parts, -1).cpu().numpy()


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
