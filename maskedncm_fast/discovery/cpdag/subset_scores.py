"""The scores of `CpdagConfig`, as scores of sets of columns.

A family's score is that of its variables, less that of its parents. Scores are rounded to whole
numbers, so that equivalent DAGs tie exactly.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ... import _native
from ..._core.backend import ChosenBackend
from ..._core.ragged import ragged
from .config import CpdagConfig

# A group of columns, and the further columns to try beside it, one at a time.
Task = tuple[tuple[int, ...], Sequence[int]]

_STEPS_PER_ROW = 2**32  # whole units of score in one nat for each row
_MOST_ROWS_PER_CALL = 2**27  # summed over a call's tables: about a quarter of a second


class SubsetScores:
    """`codes` is [columns, rows], and `weights` says how many times each row counts."""

    def __init__(
        self,
        codes: np.ndarray,
        sizes: Sequence[int],
        weights: np.ndarray,
        config: CpdagConfig,
        backend: ChosenBackend,
        occupied_cost: float = 0.0,
    ) -> None:
        self.codes, self.sizes, self.backend = np.ascontiguousarray(codes), list(sizes), backend
        self.total = float(weights.sum())
        is_whole = self.total < 2**31 and not (weights % 1).any()
        self.weights = np.ascontiguousarray(weights, np.uint32 if is_whole else float)
        self.unit = _STEPS_PER_ROW / max(self.total, 256)
        price = config.penalty * math.log(max(self.total, 2))
        prior, cell_cost, arc_cost = {
            "arc_bic": (0.0, 1.0, 0.7 * price),
            "bic": (0.0, price / 2, 0.0),
            "bdeu": (float(config.prior_rows), 0.0, 0.0),
        }[config.score]
        self.costs, self.arc_cost = (prior, cell_cost, occupied_cost), round(arc_cost * self.unit)

    def each(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, np.ndarray]]:
        """Each task, perhaps in pieces, with its scores as `reference.score_subsets` has them."""
        most = max(1, _MOST_ROWS_PER_CALL // max(len(self.weights), 4096))
        batch: list[Task] = []
        tables = 0
        for base, extras in tasks:
            for start in range(0, len(extras) or 1, most):
                batch.append((base, extras[start : start + most]))
                tables += len(batch[-1][1]) + 1
                if tables >= most:
                    yield from zip(batch, self._scores(batch), strict=True)
                    batch, tables = [], 0
        if batch:
            yield from zip(batch, self._scores(batch), strict=True)

    def _scores(self, tasks: list[Task]) -> list[np.ndarray]:
        counts = [(1 + len(extras)) << len(base) for base, extras in tasks]
        if self.backend == "reference":
            from ...reference.score_subsets import score_subsets  # only now, as it imports SciPy

            table = (self.codes, self.sizes, self.weights)
            flat = np.concatenate([score_subsets(*table, *t, self.costs) for t in tasks], axis=None)
        else:
            flat, sizes = np.empty(sum(counts)), np.array(self.sizes, np.int64)
            lists = (*ragged([base for base, _ in tasks]), *ragged([own for _, own in tasks]))
            _native.call(
                "score_subsets", self.codes, sizes, self.weights, *lists, *self.costs, flat
            )
        whole = np.rint(flat * self.unit).astype(np.int64)
        ends = np.cumsum(counts).tolist()
        return [
            whole[end - count : end].reshape(-1, 1 << len(base))
            for end, count, (base, _) in zip(ends, counts, tasks, strict=True)
        ]
