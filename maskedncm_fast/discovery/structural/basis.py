"""Each variable's basis functions, and the Gram matrix that sums up the rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

MOST_OUTPUTS = 7
RIDGE = 1e-9
_TAIL = 0.005
_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Spline:
    """Natural cubic splines that are orthonormal on a sample. The first is the variable itself."""

    start: float
    length: float
    knots: np.ndarray  # in [0, 1), without the last
    mixing: np.ndarray  # from the constant, the line and the truncated cubes

    outputs = 1

    @classmethod
    def fit(cls, sample: np.ndarray, functions: int) -> "Spline":
        ordered = np.sort(sample)
        places = np.linspace(_TAIL, 1 - _TAIL, functions + 1) * (len(ordered) - 1)
        quantiles = ordered[np.rint(places).astype(int)]
        start, length = quantiles[0], quantiles[-1] - quantiles[0]
        if not length:  # nearly constant, so there is no curve to see
            return cls(start, np.ptp(ordered) or 1.0, np.zeros(1), np.array([[0.0, 1.0]]))
        knots = ((quantiles - start) / length + np.linspace(0, 1, functions + 1))[:-1] / 2
        raw = _raw_splines((ordered - start) / length, knots)
        factor = np.zeros((len(raw), len(raw)))
        factor[: len(sample)] = np.linalg.qr(raw.T, mode="r") / np.sqrt(len(sample))
        line = np.linalg.inv(factor[:2, :2])
        # A column with few distinct values supports fewer curves than there are knots.
        _, sizes, directions = np.linalg.svd(factor[2:, 2:])
        curves = directions[sizes > 1e-7] / sizes[sizes > 1e-7, None]
        mixing = np.zeros((1 + len(curves), len(raw)))
        mixing[0, :2] = line[:, 1] * np.sign(line[1, 1])
        mixing[1:, :2], mixing[1:, 2:] = -curves @ (line @ factor[:2, 2:]).T, curves
        # Smoothest first, so that the leading curves are a coarser basis.
        z = (ordered[len(ordered) // 128 :: len(ordered) // 64 + 1] - start) / length
        slopes = mixing[1:] @ (_raw_splines(z + 1e-3, knots) - _raw_splines(z - 1e-3, knots))
        mixing[1:] = np.linalg.eigh(slopes @ slopes.T).eigenvectors.T @ mixing[1:]
        return cls(start, length, knots, mixing)

    @property
    def width(self) -> int:
        return len(self.mixing)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.mixing @ _raw_splines((values - self.start) / self.length, self.knots)


@dataclass(frozen=True, eq=False)
class Indicators:
    """One for each label but the rarest, commonest first.

    As an effect, the variable is only its commonest labels against the rest. As a cause it is all.
    """

    codes: np.ndarray

    @classmethod
    def fit(cls, sample: np.ndarray, labels: int) -> "Indicators":
        counts = np.bincount(sample.astype(np.intp), minlength=labels)
        return cls(np.argsort(-counts, kind="stable")[:-1])

    @property
    def width(self) -> int:
        return len(self.codes)

    @property
    def outputs(self) -> int:
        return min(self.width, MOST_OUTPUTS)

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        return np.asarray(codes == self.codes[:, None])


Terms = Spline | Indicators


def _raw_splines(z: np.ndarray, knots: np.ndarray) -> np.ndarray:
    raw = np.empty((len(knots) + 1, len(z)))
    raw[0], raw[1] = 1, z
    # Past the last knot the cubes cancel to a line, which is added apart to keep its digits.
    inside = np.minimum(z, 1)
    past, rest = np.maximum(inside - knots[:, None], 0), 1 - knots
    cubes = past * past
    cubes *= past
    cubes /= rest[:, None]
    np.subtract(cubes[:-1], cubes[-1], out=raw[2:])
    beyond = np.flatnonzero(z > 1)
    raw[2:, beyond] += np.outer(3 * (rest[:-1] - rest[-1]), z[beyond] - 1)
    return raw


@dataclass(frozen=True, eq=False)
class Blocks:
    """A Gram matrix whose features are grouped by variable; see csrc/cpu/variable_blocks.h."""

    gram: np.ndarray
    first: np.ndarray
    outputs: np.ndarray
    rows: int

    def __len__(self) -> int:
        return len(self.outputs)

    def span(self, variable: int, level: int = 2) -> np.ndarray:
        """A variable's features at a level: none, its outputs, or those and its curved terms."""
        start = self.first[variable]
        return np.arange(
            start, (start, start + self.outputs[variable], self.first[variable + 1])[level]
        )

    def features(self, levels: np.ndarray) -> np.ndarray:
        """Those of every variable, each at its level."""
        return np.flatnonzero(levels[self.owner] > self.is_curved)

    def straight(self) -> "Blocks":
        """Without the curved terms."""
        first = np.r_[0, self.outputs.cumsum()]
        return Blocks(self.gram[np.ix_(self.targets, self.targets)], first, self.outputs, self.rows)

    def slice_of(self, variable: int) -> slice:
        return slice(self.first[variable], self.first[variable + 1])

    def outputs_of(self, variable: int) -> slice:
        start = self._first_output[variable]
        return slice(start, start + self.outputs[variable])

    def arc_norms(self, weights: np.ndarray) -> np.ndarray:
        """The norm of each variable-by-variable block of a [features, outputs] matrix."""
        by_cause = np.add.reduceat(weights**2, self.first[:-1])
        return np.sqrt(np.add.reduceat(by_cause, self._first_output, axis=1))

    def pair_norms(self, matrix: np.ndarray) -> np.ndarray:
        """The same for an [outputs, outputs] matrix, with zeros on the diagonal."""
        by_row = np.add.reduceat(matrix**2, self._first_output)
        return np.sqrt(np.add.reduceat(by_row, self._first_output, axis=1)) * (
            1 - np.eye(len(self))
        )

    @cached_property
    def _first_output(self) -> np.ndarray:
        return np.cumsum(self.outputs) - self.outputs

    @cached_property
    def targets(self) -> np.ndarray:
        """The feature that each output is."""
        return np.flatnonzero(~self.is_curved)

    @cached_property
    def owner(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.first))

    @cached_property
    def is_curved(self) -> np.ndarray:
        return np.arange(len(self.gram)) >= (self.first[:-1] + self.outputs)[self.owner]


def offsets(terms: Sequence[Terms]) -> np.ndarray:
    return np.cumsum([0, *(term.width for term in terms)], dtype=np.int64)


def evaluate(terms: Sequence[Terms], values: np.ndarray) -> np.ndarray:
    """[features, rows] for values of shape [rows, variables]."""
    first = offsets(terms)
    features = np.empty((first[-1], len(values)))
    for index, term in enumerate(terms):
        features[first[index] : first[index + 1]] = term(values[:, index])
    return features


@dataclass(frozen=True, eq=False)
class Basis:
    """Features that are centred, and orthonormal within each variable, over all the rows."""

    terms: Sequence[Terms]
    mean: np.ndarray
    whitening: np.ndarray  # block diagonal
    blocks: Blocks

    @classmethod
    def fit(cls, terms: Sequence[Terms], chunks: Iterable[np.ndarray]) -> "Basis":
        """One pass over the rows, in memory that does not grow with them."""
        first = offsets(terms)
        products, sums, rows = np.zeros((first[-1], first[-1])), np.zeros(first[-1]), 0
        for chunk in chunks:
            for start in range(0, len(chunk), _BLOCK_ROWS):
                features = evaluate(terms, chunk[start : start + _BLOCK_ROWS])
                products += features @ features.T
                sums += features.sum(axis=1)
            rows += len(chunk)
        mean = sums / rows
        covariance = products / rows - np.outer(mean, mean)
        whitening = np.zeros_like(covariance)
        for block in map(slice, first[:-1], first[1:]):
            own = covariance[block, block]
            # The floor covers a level that a resample happens to lack.
            floor = np.diag(1e-10 * own.diagonal() + 1e-14)
            whitening[block, block] = np.linalg.inv(np.linalg.cholesky(own + floor))
        gram = whitening @ covariance @ whitening.T
        gram = (gram + gram.T) / 2 + RIDGE * np.eye(len(gram))
        outputs = np.array([term.outputs for term in terms], dtype=np.int64)
        return cls(terms, mean, whitening, Blocks(gram, first, outputs, rows))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        features, first = evaluate(self.terms, values), self.blocks.first
        features -= self.mean[:, None]
        for block in map(slice, first[:-1], first[1:]):
            features[block] = self.whitening[block, block] @ features[block]
        return features
