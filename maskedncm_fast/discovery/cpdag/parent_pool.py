"""The parent sets that have been scored, less those that a subset of their own beats."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from ..._core.backend import ChosenBackend
from ...kernels.improve_order import Rankings, ScoredSet, improve_order

Dag = list[tuple[int, ...]]  # each node's sorted parents

_MARGIN = 4  # what rounding can add to a difference of two families' scores
_UNSCORED = -(2**44)  # below any family's score
RULED_OUT = -(2**46)
_SCORE_BITS = 48


def as_matrix(dag: Dag) -> np.ndarray:
    """A mask [child, parent]."""
    is_parent = np.zeros((len(dag), len(dag)), bool)
    is_parent.flat[[child * len(dag) + p for child, own in enumerate(dag) for p in own]] = True
    return is_parent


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
        self._tags[1, nodes] = 0
        # Every node can go without parents, so that any order has a score. Rows of `parents` are
        # sorted, and padded with `nodes`.
        self.children = np.arange(nodes)
        self.parents = np.full((nodes, max(width, 1)), nodes, np.int16)
        self.scores = np.full(nodes, RULED_OUT)
        self._keys = self._tags[0, :nodes]
        self._arrivals: list[tuple[np.ndarray, ...]] = []

    def add_required(self, child: int) -> None:
        """Let `child` have its required parents alone, even if they are too many to score."""
        parents = np.flatnonzero(self.required[:, child])
        self._add(np.array([child]), parents[None], np.array([_UNSCORED]))

    def _add(self, children: np.ndarray, parents: np.ndarray, scores: np.ndarray) -> None:
        padded = np.full((len(children), self.parents.shape[1]), self.nodes, np.int16)
        width = min(parents.shape[1], padded.shape[1])
        padded[:, :width] = np.sort(parents, axis=1)[:, :width]
        keys = self._tags[0, children] + self._tags[1].take(padded[:, :width].T).sum(axis=0)
        self._arrivals.append((children, padded, scores, keys))

    def add_families(
        self, groups: np.ndarray, subset_scores: np.ndarray, children: np.ndarray, only_last: bool
    ) -> None:
        """Add the families within each of `groups`, or only those that hold its last column.

        `children` is a mask of the nodes whose families these scores are good for.
        """
        size = groups.shape[1]
        others, parent_subsets, holds = _lattice(size)
        # [group, child, subset of the others]
        scores = subset_scores.take(parent_subsets | 1 << np.arange(size)[:, None], axis=1)
        scores -= subset_scores.take(parent_subsets, axis=1) + self.arc_cost * holds.sum(1)
        causes, effects = groups[:, others], groups[:, :, None]
        if not self.is_free:
            breaks = (~self.allowed[causes, effects]) @ holds.T
            met = self.required[causes, effects].astype(int) @ holds.T
            scores[breaks | (met < self.required_count[effects])] = RULED_OUT
        best, rivals = scores.copy(), np.full_like(scores, RULED_OUT)
        for bit in range(size - 1):
            halves = best.reshape(-1, 2, 1 << bit)
            upper = rivals.reshape(-1, 2, 1 << bit)[:, 1]
            np.maximum(upper, halves[:, 0], out=upper)
            np.maximum(halves[:, 1], halves[:, 0], out=halves[:, 1])
        is_kept = (scores > rivals + _MARGIN) & children[effects]
        if only_last:
            is_kept[:, :-1, : len(holds) // 2] = False
        group, child, subset = np.nonzero(is_kept)
        parents = np.where(holds[subset], causes[group, child], self.nodes)
        self._add(groups[group, child], parents, scores[is_kept])

    def best_dag(
        self, order: np.ndarray, kicks: np.ndarray, seed: int, stream: int, backend: ChosenBackend
    ) -> tuple[Dag, int]:
        """Improve `order` in place. Returns the best DAG that follows it, and its score."""
        if self._arrivals:
            self._merge()
        chosen = improve_order(self._rankings, order, kicks, seed, stream, backend)
        return self._sets(chosen), int(self.scores[chosen].sum())

    def sets_among(self, nodes: Sequence[int], may_have: np.ndarray) -> list[list[ScoredSet]]:
        """For each of `nodes`, its sets that lie within its row of the mask `may_have`."""
        slots = np.full(self.nodes, -1)
        slots[nodes] = range(len(nodes))
        numbers = np.flatnonzero(slots[self.children] >= 0)
        padded = np.column_stack([may_have, np.ones(len(nodes), bool)])
        for place in range(self.parents.shape[1]):
            numbers = numbers[padded[slots[self.children[numbers]], self.parents[numbers, place]]]
        found: list[list[ScoredSet]] = [[] for _ in nodes]
        owners, scores = slots[self.children[numbers]].tolist(), self.scores[numbers].tolist()
        for owner, own, score in zip(owners, self._sets(numbers), scores, strict=True):
            found[owner].append((own, score))
        return found

    def _sets(self, numbers: np.ndarray) -> Dag:
        counts = np.diff(self._rankings.parent_offsets)[numbers].tolist()
        rows = self.parents[numbers].tolist()
        return [tuple(row[:count]) for row, count in zip(rows, counts, strict=True)]

    def _merge(self) -> None:
        parts = zip(
            (self.children, self.parents, self.scores, self._keys), *self._arrivals, strict=True
        )
        children, parents, scores, keys = map(np.concatenate, parts)
        self._arrivals = []
        ranked = np.argsort((children << _SCORE_BITS) - scores, kind="stable")
        # A set keeps its best score, so that the total never falls from one search to the next.
        kept = ranked[~pd.Index(keys[ranked]).duplicated()]
        self.children, self.scores, self._keys = children[kept], scores[kept], keys[kept]
        self.parents = parents.take(kept, axis=0)
        places = np.flatnonzero(self.parents < self.nodes)
        counts = np.bincount(places // self.parents.shape[1], minlength=len(kept))
        self._rankings = Rankings(
            np.searchsorted(self.children, np.arange(self.nodes + 1)),
            np.append(0, counts.cumsum()),
            self.parents.take(places).astype(np.int64),
            self.scores,
        )


@cache
def _lattice(size: int) -> Sequence[np.ndarray]:
    """For each child: the other columns, and each subset of them as a subset of all.

    The third array says which of the others each subset holds.
    """
    others = np.array([[i for i in range(size) if i != child] for child in range(size)], int)
    holds = np.arange(1 << size - 1)[:, None] >> np.arange(size - 1) & 1
    return others, (1 << others) @ holds.T, holds.astype(bool)
