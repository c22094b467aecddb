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


class SubsetScores:
    """Each column is a child in one of `parts`, which share their codes."""

    def __init__(
        self,
        parts: Sequence[Rows],
        sizes: Sequence[int],
        config: CpdagConfig,
        backend: ChosenBackend,
        occupied_cost: float = 0.0,
    ) -> None:
        self.parts, self.sizes, self.backend = list(map(_packed, parts)), np.array(sizes), backend
        total = max(float(part.weights.sum()) for part in parts)
        self.unit = _STEPS_PER_ROW / max(total, 256)
        # A table with more cells than there are rows cannot be estimated.
        self.most_cells = min(max(total, 1024), _MOST_CELLS)
        self.log_rows = math.log(max(total, 2))
        price = config.penalty * self.log_rows
        prior, cell_cost, arc_cost = {
            "arc_bic": (0.0, 1.0, ARC_PRICE * price),
            "bic": (0.0, price / 2, 0.0),
            "bdeu": (float(config.prior_rows), 0.0, 0.0),
        }[config.score]
        self.costs, self.arc_cost = (prior, cell_cost, occupied_cost), round(arc_cost * self.unit)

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
