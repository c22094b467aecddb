"""What every stage of one run reads."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from ..._core.run import Run
from ...kernels.least_squares_order import LeastSquares
from .basis import Basis, Blocks, Indicators, Spline
from .config import StructuralConfig
from .constraints import Constraints
from .dependence import RankScores
from .outcomes import has_few_values

# With more rows than this, BIC would pay for every flaw in the splines with an edge.
_MOST_ROWS_CREDITED = 20_000
# A wide table keeps fewer sampled rows, each cell of which takes some 200 bytes.
_CELLS_SAMPLED, _LEAST_SAMPLED = 1_500_000, 4000


@dataclass(frozen=True, eq=False)
class Problem:
    """Variables are numbers here. A matrix of `levels` is [child, parent]; see `Blocks.span`."""

    blocks: Blocks  # of all the rows
    features: np.ndarray  # [features, rows], of the sample
    sample: np.ndarray  # [rows, variables]
    label_counts: Sequence[int]
    discrete: np.ndarray
    constraints: Constraints
    config: StructuralConfig
    run: Run

    @classmethod
    def summarise(
        cls,
        sample: np.ndarray,
        chunks: Iterable[np.ndarray],
        label_counts: Sequence[int],
        constraints: Constraints,
        config: StructuralConfig,
        run: Run,
    ) -> "Problem":
        """`label_counts` holds 0 for each continuous variable."""
        functions, most = (
            config.basis_functions,
            max(_CELLS_SAMPLED // sample.shape[1], _LEAST_SAMPLED),
        )
        if len(sample) > most:
            sample = sample[np.linspace(0, len(sample) - 1, most).astype(int)]
        terms = [
            Indicators.fit(values, labels) if labels else Spline.fit(values, functions)
            for labels, values in zip(label_counts, sample.T, strict=True)
        ]
        basis = Basis.fit(terms, chunks)
        discrete = (np.array(label_counts) > 0) | [has_few_values(values) for values in sample.T]
        return cls(
            basis.blocks, basis(sample), sample, label_counts, discrete, constraints, config, run
        )

    def __len__(self) -> int:
        return len(self.blocks)

    @property
    def sampled_rows(self) -> int:
        return int(self.features.shape[1])

    @cached_property
    def rank_scores(self) -> RankScores:
        return RankScores(self.sampled_rows)

    @cached_property
    def penalty(self) -> float:
        """BIC's price of one coefficient, per row."""
        rows = min(self.blocks.rows, _MOST_ROWS_CREDITED)
        return math.log(rows) / (2 * rows)

    def by_chance(self, freedom: np.ndarray | int, tests: float | None = None) -> np.ndarray:
        """The chi-squared value that holds the false-edge rate over `tests`, or over all pairs."""
        tests = math.comb(len(self), 2) if tests is None else tests
        return np.asarray(chdtri(freedom, self.config.false_edge_rate / tests))

    @cached_property
    def arc_prices(self) -> np.ndarray:
        """[level, child, parent]: the gain that an arc must bring."""
        blocks = self.blocks
        freedom = (
            np.array([blocks.outputs, np.diff(blocks.first)])[:, None] * blocks.outputs[:, None]
        )
        distinct, where = np.unique(freedom, return_inverse=True)
        chance = self.by_chance(distinct)[where].reshape(freedom.shape) / (2 * blocks.rows)
        prices = np.maximum(freedom * self.penalty, chance) + self.config.least_gain
        return np.concatenate([np.zeros_like(prices[:1]), prices])

    @cached_property
    def lowest(self) -> np.ndarray:
        return np.ascontiguousarray(self.constraints.required.T, dtype=np.int8)

    @cached_property
    def highest(self) -> np.ndarray:
        """The most that the order search may use of each parent.

        Curves explain a discrete variable by its own effects better than it explains them, which
        would put it last. So it gets a parent's curves only where they clearly outdo the line.
        """
        blocks = self.blocks
        highest = np.where(self.constraints.allowed.T, 2, 0).astype(np.int8, order="C")
        for child in np.flatnonzero(self.discrete).tolist():
            shares = (blocks.gram[blocks.span(child, 1)] ** 2).sum(axis=0)
            curved = np.bincount(blocks.owner, shares * blocks.is_curved)
            mostly_linear = curved < np.bincount(blocks.owner, shares * ~blocks.is_curved)
            highest[child] = np.minimum(highest[child], 2 - mostly_linear)
        return highest

    @cached_property
    def least_squares(self) -> LeastSquares:
        blocks, bounds = self.blocks, (self.lowest, self.highest)
        return LeastSquares(
            blocks.gram, blocks.first, blocks.outputs, self.penalty, *bounds, self.run.backend
        )

    @cached_property
    def straight_least_squares(self) -> LeastSquares:
        """Lines alone, at twice the price, which keeps chance arcs from steering the order."""
        blocks, bounds = self.blocks.straight(), (self.lowest, np.minimum(self.highest, 1))
        penalty = 2 * self.penalty
        return LeastSquares(
            blocks.gram, blocks.first, blocks.outputs, penalty, *bounds, self.run.backend
        )

    def sampled(self, weights: np.ndarray, variables: Iterable[int]) -> np.ndarray:
        """[..., rows]: the sample's features times `weights`, read only for `variables`."""
        total = np.zeros((*weights.shape[:-1], self.sampled_rows))
        for block in map(self.blocks.slice_of, variables):
            total += weights[..., block] @ self.features[block]
        return total
