"""Score-based search for a DAG: it scores parent sets and searches the orders, in turn.

Each family of the current DAG is counted with every other column. That scores all the parent sets
within those groups, whichever node is the child. The order search then recombines every set scored
so far. It ends when a longer search of the orders finds no family that is new.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import count

import networkx as nx
import numpy as np

from .config import CpdagConfig
from .parent_pool import Dag, ParentPool
from .subset_scores import SubsetScores, Task

_MOST_CELLS = 2**22
_MOST_KICKED_NODES = 2**20  # kicks times nodes in one call: a fraction of a second
_LAST_SEARCH = 10  # times as long as the others


class DagSearch:
    """`allowed` and `required` are indexed by [cause, effect]."""

    def __init__(
        self,
        scores: SubsetScores,
        allowed: np.ndarray,
        required: np.ndarray,
        config: CpdagConfig,
        seed: int,
    ) -> None:
        self.scores, self.config, self.seed = scores, config, seed
        self.sizes, self.nodes = np.array(scores.sizes), len(scores.sizes)
        # A table with more cells than there are rows cannot be estimated.
        self.most_cells = min(max(scores.total, 1024), _MOST_CELLS)
        width = max(config.most_parents, required.sum(0).max())
        self.pool = ParentPool(allowed, required, width, scores.arc_cost)
        self.order = np.array(list(nx.topological_sort(nx.DiGraph(required))), np.int64)
        self._expanded: set[tuple[int, ...]] = set()
        self._streams = count()

    def run(self, on_family: Callable[[], object]) -> Dag:
        """The best DAG found. `on_family` is called for each group that has been counted."""
        for child in np.flatnonzero(self.pool.required_count).tolist():
            self.pool.add_required(child)
        self._expand([(node,) for node in range(self.nodes)], on_family)
        kicks, is_settled = self.config.kicks * self.nodes, False
        best = -math.inf
        while True:
            dag, total = self._best_dag(kicks * (_LAST_SEARCH if is_settled else 1))
            if is_settled and total == best:
                return dag
            groups = sorted({tuple(sorted((child, *own))) for child, own in enumerate(dag)})
            is_settled, best = not self._expand(groups, on_family), total

    def _best_dag(self, kicks: int) -> tuple[Dag, int]:
        most = max(1, _MOST_KICKED_NODES // max(self.nodes, 256))
        for done in range(0, kicks or 1, most):
            steps = (min(most, kicks - done), self.seed, next(self._streams))
            found = self.pool.best_dag(self.order, *steps, self.scores.backend)
        return found

    def _expand(self, groups: list[tuple[int, ...]], on_family: Callable[[], object]) -> bool:
        """Score each new group with every other column. Returns whether there was one."""
        tasks = [task for group in groups if (task := self._task(group))]
        self._expanded.update(groups)
        by_size = defaultdict(list)
        for task, scores in self.scores.each(tasks):
            by_size[len(task[0])].append((task, scores))
            on_family()
        for size, done in by_size.items():
            # Groups of one size are sifted together, a few million families at a time.
            step = max(1, 2**20 // (self.nodes * (size + 1) << size))
            for start in range(0, len(done), step):
                self._sift(done[start : start + step])
        return bool(tasks)

    def _task(self, group: tuple[int, ...]) -> Task | None:
        cells = math.prod(self.scores.sizes[node] for node in group)
        if group in self._expanded or (len(group) > 1 and cells > self.most_cells):
            return None
        if len(group) > self.config.most_parents + 1:
            return None
        is_wanted = (self.sizes > 1) & (self.sizes * cells <= self.most_cells)
        is_wanted[list(group)] = False
        is_wanted[: group[0]] &= len(group) > 1  # a pair is counted once
        extras = np.flatnonzero(is_wanted & (len(group) <= self.config.most_parents))
        # Columns of few states can share a histogram, so they go together.
        return group, extras[np.argsort(self.sizes[extras], kind="stable")].tolist()

    def _sift(self, done: list[tuple[Task, np.ndarray]]) -> None:
        bases = np.array([base for (base, _), _ in done])
        alone = np.array([scores[0] for _, scores in done])
        self.pool.add_families(bases, alone, only_last=False)
        owners = np.repeat(np.arange(len(done)), [len(extras) for (_, extras), _ in done])
        if len(owners):
            groups = np.column_stack([bases[owners], [c for (_, own), _ in done for c in own]])
            widened = np.concatenate([scores[1:] for _, scores in done])
            self.pool.add_families(groups, np.hstack([alone[owners], widened]), only_last=True)
