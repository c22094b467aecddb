"""The parent sets that have been scored, less those that a subset of their own beats."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from ... import _native
from ..._core.backend import ChosenBackend
from ...reference.improve_order import improve_order

Dag = list[tuple[int, ...]]  # each node's sorted parents

_MARGIN = 4  # what rounding can add to a difference of two families' scores
_UNSCORED = -(2**44)  # below any family's score
_RULED_OUT = -(2**46)


class ParentPool:
    """`allowed` and `required` are indexed by [cause, effect]."""

    def __init__(
        self, allowed: np.ndarray, required: np.ndarray, width: int, arc_cost: int
    ) -> None:
        self.nodes = nodes = len(allowed)
        self.allowed, self.required, self.required_count = allowed, required, required.sum(0)
        self.arc_cost = arc_cost
        self.is_free = bool(allowed.all() and not required.any())
        self._tags = np.random.default_rng(0).integers(0, 2**64, (2, nodes + 1), np.uint64)
        # Every node can go without parents, so that any order has a score. Rows of `parents` are
        # sorted, and padded with `nodes`.
        self.children = np.arange(nodes)
        self.parents = np.full((nodes, max(width, 1)), nodes)
        self.scores = np.full(nodes, _RULED_OUT)
        self._arrivals: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add_required(self, child: int) -> None:
        """Let `child` have its required parents alone, even if they are too many to score."""
        parents = np.flatnonzero(self.required[:, child])
        self._add(np.array([child]), parents[None], np.array([_UNSCORED]))

    def _add(self, children: np.ndarray, parents: np.ndarray, scores: np.ndarray) -> None:
        padded = np.full((len(children), self.parents.shape[1]), self.nodes)
        width = min(parents.shape[1], padded.shape[1])
        padded[:, :width] = np.sort(parents, axis=1)[:, :width]
        self._arrivals.append((children, padded, scores))

    def add_families(self, groups: np.ndarray, subset_scores: np.ndarray, only_last: bool) -> None:
        """Add the families within each of `groups`, or only those that hold its last column."""
        size = groups.shape[1]
        others, parent_subsets, holds = _lattice(size)
        # [group, child, subset of the others]
        scores = subset_scores.take(parent_subsets | 1 << np.arange(size)[:, None], axis=1)
        scores -= subset_scores.take(parent_subsets, axis=1) + self.arc_cost * holds.sum(1)
        causes, effects = groups[:, others], groups[:, :, None]
        if not self.is_free:
            breaks = (~self.allowed[causes, effects]) @ holds.T
            met = self.required[causes, effects].astype(int) @ holds.T
            scores[breaks | (met < self.required_count[effects])] = _RULED_OUT
        best, rivals = scores.copy(), np.full_like(scores, _RULED_OUT)
        for bit in range(size - 1):
            halves = best.reshape(-1, 2, 1 << bit)
            upper = rivals.reshape(-1, 2, 1 << bit)[:, 1]
            np.maximum(upper, halves[:, 0], out=upper)
            np.maximum(halves[:, 1], halves[:, 0], out=halves[:, 1])
        is_kept = scores > rivals + _MARGIN
        if only_last:
            is_kept[:, :-1, : len(holds) // 2] = False
        group, child, subset = np.nonzero(is_kept)
        parents = np.where(holds[subset], causes[group, child], self.nodes)
        self._add(groups[group, child], parents, scores[is_kept])

    def best_dag(
        self, order: np.ndarray, kicks: int, seed: int, stream: int, backend: ChosenBackend
    ) -> tuple[Dag, int]:
        """Improve `order` in place. Returns the best DAG that follows it, and its score."""
        self._merge()
        offsets = np.searchsorted(self.children, np.arange(self.nodes + 1))
        is_parent = self.parents < self.nodes
        if backend == "reference":
            sets = list(zip(self._sets(self.parents), self.scores.tolist(), strict=True))
            rankings = [sets[start:end] for start, end in pairwise(offsets)]
            order[:], ranks = improve_order(rankings, order.tolist(), kicks, seed, stream)
            chosen = offsets[:-1] + ranks
        else:
            chosen = np.empty(self.nodes, np.int64)
            lists = offsets, np.append(0, is_parent.sum(1).cumsum()), self.parents[is_parent]
            _native.call("improve_order", *lists, self.scores, kicks, seed, stream, order, chosen)
        return self._sets(self.parents[chosen]), int(self.scores[chosen].sum())

    def _sets(self, parents: np.ndarray) -> Dag:
        return [tuple(node for node in row if node < self.nodes) for row in parents.tolist()]

    def _merge(self) -> None:
        if not self._arrivals:
            return
        parts = zip((self.children, self.parents, self.scores), *self._arrivals, strict=True)
        children, parents, scores = map(np.concatenate, parts)
        self._arrivals = []
        keys = self._tags[0, children] + self._tags[1, parents].sum(1)
        # A set keeps its best score, so that the total never falls from one search to the next.
        by_key = np.lexsort((-scores, keys))
        kept = by_key[np.append(True, np.diff(keys[by_key]) != 0)]
        kept = kept[np.lexsort((-scores[kept], children[kept]))]
        self.children, self.parents, self.scores = children[kept], parents[kept], scores[kept]


@cache
def _lattice(size: int) -> Sequence[np.ndarray]:
    """For each child: the other columns, and each subset of them as a subset of all.

    The third array says which of the others each subset holds.
    """
    others = np.array([[i for i in range(size) if i != child] for child in range(size)], int)
    holds = np.arange(1 << size - 1)[:, None] >> np.arange(size - 1) & 1
    return others, (1 << others) @ holds.T, holds.astype(bool)
