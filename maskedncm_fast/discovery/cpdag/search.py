"""Score-based search for a DAG: it scores parent sets and searches the orders, in turn.

Each family of the current DAG is counted with every other column or, in a wide table, with each of
its candidates. That scores all the parent sets within those groups, whichever node is the child.
The order search then recombines every set scored so far. It ends when a longer search of the
orders gains nothing.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, count

import networkx as nx
import numpy as np

from ...graphs.pdag import Parents
from .candidates import Candidates
from .config import CpdagConfig
from .parent_pool import Dag, ParentPool, as_matrix
from .subset_scores import SubsetScores

_NARROW = 64  # columns
_LONG_SEARCH = 10  # times the usual kicks
_AT_SUSPECTS = 15  # the same, in the parts of a wide graph that look wrong
# Each of these keeps one native call to a fraction of a second, or its arrays to some megabytes.
_MOST_KICKS = 4096
_MOST_SCREENED_CELLS = 2**33  # families times the cells of the table
_MOST_COUNTED_ROWS = 2**27  # summed over the groups
_MOST_SIFTED = 2**20  # families


class DagSearch:
    """`allowed` and `required` are indexed by [cause, effect].

    `on_families` is told how many more families have been counted.
    """

    def __init__(
        self,
        scores: SubsetScores,
        allowed: np.ndarray,
        required: np.ndarray,
        config: CpdagConfig,
        seed: int,
        on_families: Callable[[int], object],
    ) -> None:
        self.scores, self.config, self.seed, self.on_families = scores, config, seed, on_families
        self.nodes = len(scores.sizes)
        width = max(config.most_parents, required.sum(0).max())
        self.pool = ParentPool(allowed, required, width, scores.arc_cost)
        starts = nx.DiGraph(np.argwhere(required).tolist())
        starts.add_nodes_from(range(self.nodes))
        self.order = np.array(list(nx.topological_sort(starts)), np.int64)
        self._candidates = Candidates(scores, allowed, required) if self.nodes > _NARROW else None
        self._rows = len(scores.parts[0].weights)
        self._expanded: set[frozenset[int]] = set()
        self._streams = count()

    def run(self, start: Parents | None = None) -> Dag:
        """The best DAG found, which is no worse than `start`."""
        for child in np.flatnonzero(self.pool.required_count).tolist():
            self.pool.add_required(child)
        self._score_pairs()
        if start:
            self.order[:] = list(start)
            self._expand([start[node] for node in range(self.nodes)])
        dag, best = self._settle(self._kicks_at(range(self.nodes)))
        if self._candidates and self._candidates.use_all_rows():
            for families in self._batches((*own, child) for child, own in enumerate(dag)):
                self._score(families, self._candidates.missing(families))
            dag, best = self._settle(self._kicks_at(range(self.nodes)))
        # Somewhere in a wide graph, one more search nearly always gains a little.
        least_gain = self.scores.log_rows * self.scores.unit if self._candidates else 0
        while True:
            dag, total = self._settle(self._long_search(dag))
            if total - best <= least_gain:
                return dag
            best = total

    def _kicks_at(self, changed: Sequence[int]) -> np.ndarray:
        if not self._candidates:
            return np.tile(np.arange(self.nodes), self.config.kicks)
        # The rest of a wide graph has been searched already. While most of it is still changing,
        # the next scores would undo what kicks found.
        return self._wide_kicks(changed if 2 * len(changed) < self.nodes else [])

    def _wide_kicks(self, nodes: Sequence[int]) -> np.ndarray:
        return np.array(nodes, np.int64).repeat(self.config.kicks)[::2].copy()

    def _long_search(self, dag: Dag) -> np.ndarray:
        """A wrong order needs arcs between parents to make up for it, so it shows as triangles."""
        if not self._candidates:
            return np.tile(np.arange(self.nodes), self.config.kicks * _LONG_SEARCH)
        suspects = [c for c, own in enumerate(dag) if any(set(own) & set(dag[p]) for p in own)]
        return self._wide_kicks([*range(self.nodes), *suspects * _AT_SUSPECTS])

    def _settle(self, kicks: np.ndarray) -> tuple[Dag, int]:
        """Search the orders and score the new families, until there are none."""
        while True:
            for part in np.split(kicks, range(_MOST_KICKS, len(kicks), _MOST_KICKS)):
                steps = part, self.seed, next(self._streams)
                dag, total = self.pool.best_dag(self.order, *steps, self.scores.backend)
            if not (changed := self._expand(dag)):
                return dag, total
            kicks = self._kicks_at(changed)

    def _score_pairs(self) -> None:
        nodes = np.arange(self.nodes)[:, None]
        is_paired = np.ones((self.nodes, self.nodes), bool)
        if self._candidates:
            batches = np.split(nodes, range(self._batch, self.nodes, self._batch))
            is_paired = np.concatenate([self._candidates.paired(own) for own in batches])
        self._score(nodes, np.triu(is_paired | is_paired.T))

    def _expand(self, dag: Dag) -> list[int]:
        """Score the families that are new. Returns their children."""
        new = self._claim((*own, child) for child, own in enumerate(dag) if own)
        is_parent = as_matrix(dag)
        for batch in self._batches(new + self._claim(self._with_room(new))):
            if self._candidates:
                is_extra = self._candidates.near(batch, is_parent) | self._candidates.missing(batch)
            else:
                is_extra = np.ones((len(batch), self.nodes), bool)
            self._score(batch, is_extra)
        return [family[-1] for family in new]

    def _claim(self, families: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Those that have not been expanded. They count as expanded from now on."""
        new = [family for family in families if frozenset(family) not in self._expanded]
        self._expanded.update(map(frozenset, new))
        return new

    def _with_room(self, families: list[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
        """A family too full to take some column goes without each parent, which it may replace."""
        sizes = self.scores.sizes.tolist()
        most_cells = self.scores.most_cells / max(sizes)
        for *parents, child in families:
            cells = sizes[child] * math.prod(sizes[parent] for parent in parents)
            is_full = cells > most_cells or len(parents) >= self.config.most_parents
            if is_full and len(parents) > 1:
                yield from ((*own, child) for own in combinations(parents, len(parents) - 1))

    @property
    def _batch(self) -> int:
        return max(16, _MOST_SCREENED_CELLS // (self.nodes * max(self._rows, 4096)))

    def _batches(self, families: Iterable[tuple[int, ...]]) -> Iterator[np.ndarray]:
        """The families that are small enough to score, as arrays of one size each."""
        sizes, by_size = self.scores.sizes.tolist(), defaultdict(list)
        for family in families:
            fits = math.prod(sizes[node] for node in family) <= self.scores.most_cells
            if fits and len(family) <= self.config.most_parents + 1:
                by_size[len(family)].append(family)
        for own in by_size.values():
            yield from np.split(np.array(own), range(self._batch, len(own), self._batch))

    def _score(self, families: np.ndarray, is_extra: np.ndarray) -> None:
        sizes, size = self.scores.sizes, families.shape[1]
        room = self.scores.most_cells / sizes[families].prod(axis=1, keepdims=True)
        is_extra = is_extra & (sizes <= room) & (sizes > 1) & (size <= self.config.most_parents)
        np.put_along_axis(is_extra, families, False, axis=1)
        most = max(1, min(_MOST_COUNTED_ROWS // self._rows, _MOST_SIFTED // (size + 1 << size)))
        cuts = np.flatnonzero(np.diff((1 + is_extra.sum(axis=1)).cumsum() // most)) + 1
        for bases, wanted in zip(np.split(families, cuts), np.split(is_extra, cuts), strict=True):
            for part in self.scores.parts:
                # A part's rows score only the groups that hold one of its children.
                has_child = part.children[bases].any(axis=1)
                own = wanted & (has_child[:, None] | part.children)
                if not (is_used := has_child | own.any(axis=1)).any():
                    continue
                used, own = bases[is_used], own[is_used]
                alone, widened = self.scores.of_groups(part, used, own)
                self.pool.add_families(used, alone, part.children, only_last=False)
                owners, extras = np.divmod(np.flatnonzero(own), self.nodes)
                groups = np.column_stack([used[owners], extras])
                together = np.hstack([alone[owners], widened])
                self.pool.add_families(groups, together, part.children, only_last=True)
            self.on_families(len(bases))
