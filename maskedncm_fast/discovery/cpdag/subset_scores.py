"""The scores of `CpdagConfig`, as scores of sets of columns.

A family's score is that of its variables, less that of its parents, less the price of its arcs.
Scores are rounded to whole numbers, so that equivalent DAGs tie exactly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._core.backend import ChosenBackend
from ...kernels.score_subsets import score_subsets
from .config import CpdagConfig

_STEPS_PER_ROW = 2**32  # whole units of score in one nat for each row
_MOST_CELLS = 2**22
ARC_PRICE = 0.7  # times log(rows)


class Rows(NamedTuple):
    """The rows that some children's families are scored on."""

    codes: np.ndarray  # [columns, rows]
    weights: np.ndarray  # how many times each row counts, which may be never
    children: np.ndarray  # a mask of the columns


class Prices(NamedTuple):
    """What a score takes from the log-likelihood, in nats."""

    arc: float = 0.0  # times log(rows)
    cell: float = 0.0
    cell_by_rows: float = 0.0  # times log(rows)
    occupied_cell: float = 0.0
    prior_rows: float = 0.0  # with any, the likelihood is BDeu's marginal one

    @staticmethod
    def of(config: CpdagConfig) -> "Prices":
        return {
            "arc_bic": Prices(arc=ARC_PRICE * config.penalty, cell=1.0),
            "bic": Prices(cell_by_rows=config.penalty / 2),
            "bdeu": Prices(prior_rows=float(config.prior_rows)),
        }[config.score]


class SubsetScores:
    """Each column is a child in one of `parts`, which share their codes."""

    def __init__(
        self, parts: Sequence[Rows], sizes: Sequence[int], prices: Prices, backend: ChosenBackend
    ) -> None:
        self.parts, self.sizes, self.backend = list(map(_packed, parts)), np.array(sizes), backend
        total = max(float(part.weights.sum()) for part in parts)
        self.unit, self.log_rows = _STEPS_PER_ROW / max(total, 256), math.log(max(total, 2))
        # A table with more cells than there are rows cannot be estimated.
        self.most_cells = min(max(total, 1024), _MOST_CELLS)
        cell_cost = prices.cell + prices.cell_by_rows * self.log_rows
        self.costs = prices.prior_rows, cell_cost, prices.occupied_cell
        self.arc_cost = round(prices.arc * self.log_rows * self.unit)

    def of_groups(
        self, part: Rows, bases: np.ndarray, is_extra: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """[bases, subsets] for the bases alone, and [extras, subsets] with each extra.

        `is_extra` is [bases, columns], and the extras come in the order of its `nonzero()`.
        """
        owners, extras = np.divmod(np.flatnonzero(is_extra), len(self.sizes))
        # Columns of few states can share a histogram, so they go together.
        order = np.argsort(owners << 32 | self.sizes[extras], kind="stable")
        offsets = np.searchsorted(owners, np.arange(len(bases) + 1))
        tasks = bases, offsets, extras[order], self.costs, self.backend
        scores = score_subsets(part.codes, self.sizes, part.weights, *tasks)
        whole = np.rint(scores * self.unit).astype(np.int64)
        lines = np.empty_like(order)
        lines[order] = np.arange(len(order)) + owners + 1
        return whole[offsets[:-1] + np.arange(len(bases))], whole[lines]


def _packed(part: Rows) -> Rows:
    is_whole = part.weights.sum() < 2**31 and not (part.weights % 1).any()
    weights = np.ascontiguousarray(part.weights, np.uint32 if is_whole else float)
    return Rows(np.ascontiguousarray(part.codes), weights, part.children)
