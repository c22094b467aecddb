"""The DAGs that score nearly as well as a learned one, and give some nodes other parents.

The search starts from the best class, and adds or removes one parent of a target at a time. For
each choice of parents, it finds the best order of the nodes nearby. The rest of the DAG stays.
"""

import heapq
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from ...graphs.pdag import Parents, Pdag
from ...kernels.improve_order import Rankings, ScoredSet, improve_order
from .parent_pool import RULED_OUT, ParentPool
from .subset_scores import ARC_PRICE, Prices, SubsetScores

# A parameter gains half a nat by chance. The learner's price of one favours wrong arrows wherever
# they save many parameters, as they do around a large table whose causes simply add up.
RIVAL_PRICES = Prices(arc=ARC_PRICE, cell=0.6)
# The window, in nats beyond an arc's price. So an edge that adds nothing to the fit stays possible.
_BEYOND_AN_ARC = 1.0
_MOST_NEARBY = 28  # nodes, unless the targets and the observed nodes have more neighbours
_MOST_SEARCHES = 400
_MOST_REMEMBERED = 16  # pairs of targets and observed nodes, which a batch's queries often share
_KICKS = 2  # at each end of the arc that changed

Choice = tuple[tuple[int, ...], ...]  # the sorted parents of each target


class Rival(NamedTuple):
    deficit: float  # how far its score falls short of the best, in nats
    dag: Parents


@dataclass(frozen=True, eq=False)
class Rivals:
    """The best class under `RIVAL_PRICES`, and the scores that it was chosen by."""

    pdag: Pdag
    pool: ParentPool
    scores: SubsetScores
    most_parents: int
    seed: int
    _found: dict[Hashable, tuple[list[Rival], bool]] = field(default_factory=dict)

    @property
    def window(self) -> float:
        return self.scores.arc_cost + _BEYOND_AN_ARC * self.scores.unit

    def may_cause(self, node: int) -> set[int]:
        """The nodes that the knowledge lets it reach."""
        allowed = self.pool.allowed & ~self.pool.required.T
        reached = frontier = allowed[node]
        while frontier.any():
            frontier = allowed[frontier].any(axis=0) & ~reached
            reached = reached | frontier
        return set(np.flatnonzero(reached).tolist())

    def find(self, targets: Sequence[int], observed: Sequence[int]) -> tuple[list[Rival], bool]:
        """A DAG for each plausible choice of the targets' parents, and whether those are all."""
        key = tuple(targets), tuple(observed)
        if (found := self._found.get(key)) is None:
            if len(self._found) >= _MOST_REMEMBERED:
                self._found.clear()
            found = self._found[key] = self._search(_Region(self, targets, observed))
        return found

    def _search(self, region: "_Region") -> tuple[list[Rival], bool]:
        start = region.start()
        waiting, seen, found = [(start.deficit, 0, start)], {start.choice}, []
        while waiting:
            current = heapq.heappop(waiting)[2]
            found.append(Rival(current.deficit, current.dag))
            for choice, scores, turned in region.steps(current):
                if choice in seen or len(seen) > _MOST_SEARCHES:
                    continue
                seen.add(choice)
                if rival := region.best_with(choice, scores, current.order, turned):
                    heapq.heappush(waiting, (rival.deficit, len(seen), rival))
        return found, len(seen) <= _MOST_SEARCHES


class _Found(NamedTuple):
    deficit: float
    dag: Parents
    choice: Choice
    scores: tuple[int, ...]  # of the targets' families
    order: np.ndarray  # of the region's nodes, by their places in it


class _Region:
    """The nodes near a query, with the targets last. A node keeps or drops its parents outside."""

    def __init__(self, rivals: Rivals, targets: Sequence[int], observed: Sequence[int]) -> None:
        self.rivals, self.targets = rivals, list(targets)
        nearby = _nearby(rivals.pdag, targets, observed)
        self.nodes = [*sorted(nearby.difference(targets)), *targets]
        self.places = {node: place for place, node in enumerate(self.nodes)}
        # With the region first, turning an edge inside it turns none outside.
        self.dag = rivals.pdag.member_parents(early=nearby)
        # The places that must come before a node's children: its own, or those that lead to it.
        self.before: dict[int, frozenset[int]] = {}
        for node, own in self.dag.items():
            places = [self.places[node]] if node in nearby else self._places(own)
            self.before[node] = frozenset(places)
        may_have = np.zeros((len(self.nodes), rivals.pool.nodes), bool)
        may_have[:, self.nodes] = True
        for row, node in zip(may_have, self.nodes, strict=True):
            row[list(self.dag[node])] = True
        self.lists = rivals.pool.sets_among(self.nodes, may_have)
        others = self.lists[: -len(targets)]
        self.sets = [own for ranking in others for own, _ in ranking]
        self.rankings = self._rankings(others)
        self._streams = count()

    def start(self) -> _Found:
        order = np.array([self.places[node] for node in self.dag if node in self.places])
        choice = tuple(self.dag[target] for target in self.targets)
        scores = tuple(self._best_within(turn, own) for turn, own in enumerate(choice))
        return _Found(0.0, self.dag, choice, scores, order)

    @cached_property
    def best_total(self) -> int:
        rankings, order = self._rankings(self.lists), self.start().order
        return int(rankings.scores[self._improve(rankings, order, order.copy())].sum())

    def steps(self, current: _Found) -> Iterator[tuple[Choice, tuple[int, ...], list[int]]]:
        """Each choice that differs by one parent, its families' scores, and the arc's ends."""
        for turn, target in enumerate(self.targets):
            descendants = descendants_of(current.dag, [target])
            for other, score in self._toggled(target, current.choice[turn]):
                own = tuple(sorted({other}.symmetric_difference(current.choice[turn])))
                # Such a parent changes no order, so those who use the DAG can add it themselves.
                is_idle = other in own and other not in descendants and score < current.scores[turn]
                if not is_idle and self._best_within(turn, own) - score <= self.rivals.window:
                    yield (
                        (*current.choice[:turn], own, *current.choice[turn + 1 :]),
                        (*current.scores[:turn], score, *current.scores[turn + 1 :]),
                        [self.places[other], self.places[target]],
                    )

    def best_with(
        self, choice: Choice, scores: tuple[int, ...], order: np.ndarray, turned: list[int]
    ) -> _Found | None:
        """The best DAG that makes this choice, unless it falls outside the window."""
        forced = self._rankings(
            [[own, ((), RULED_OUT)] for own in zip(choice, scores, strict=True)]
        )
        rankings, order = self.rankings.followed_by(forced), order.copy()
        chosen = self._improve(rankings, order, np.array(turned * _KICKS))
        deficit = self.best_total - int(rankings.scores[chosen].sum())
        if deficit > self.rivals.window:
            return None
        sets = [*(self.sets[number] for number in chosen[: -len(choice)].tolist()), *choice]
        dag = self.dag | dict(zip(self.nodes, sets, strict=True))
        return _Found(deficit / self.rivals.scores.unit, dag, choice, scores, order)

    def _toggled(self, target: int, parents: tuple[int, ...]) -> Iterator[tuple[int, int]]:
        """Each node that may join or leave the parents, with the score of the family then."""
        pool, scores = self.rivals.pool, self.rivals.scores
        cells, size = math.prod(scores.sizes[[*parents, target]].tolist()), len(parents)
        if size > self.rivals.most_parents or cells > scores.most_cells:
            return
        is_extra = np.zeros(pool.nodes, bool)
        is_extra[self.nodes] = size < self.rivals.most_parents
        is_extra &= pool.allowed[:, target] & (scores.sizes <= scores.most_cells / cells)
        is_extra[[*parents, target]] = False
        is_extra[scores.sizes == 1] = False
        family = np.array([[*parents, target]])
        (alone,), widened = scores.of_groups(scores.parts[0], family, is_extra[None])
        every, child = (1 << size) - 1, 1 << size
        for bit, parent in enumerate(parents):
            if parent in self.places and not pool.required[parent, target]:
                fit = alone[child | every ^ 1 << bit] - alone[every ^ 1 << bit]
                yield parent, int(fit) - scores.arc_cost * (size - 1)
        fits = widened[:, child | every] - widened[:, every] - scores.arc_cost * (size + 1)
        yield from zip(np.flatnonzero(is_extra).tolist(), fits.tolist(), strict=True)

    def _best_within(self, turn: int, parents: tuple[int, ...]) -> int:
        ranking, among = self.lists[turn - len(self.targets)], set(parents)
        return next(score for own, score in ranking if among.issuperset(own))

    def _improve(self, rankings: Rankings, order: np.ndarray, kicks: np.ndarray) -> np.ndarray:
        how = self.rivals.seed, next(self._streams), self.rivals.scores.backend
        return improve_order(rankings, order, kicks, *how)

    def _rankings(self, lists: Sequence[Sequence[ScoredSet]]) -> Rankings:
        return Rankings.of([[(self._places(own), score) for own, score in r] for r in lists])

    def _places(self, parents: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(chain.from_iterable(map(self.before.__getitem__, parents)))))


def descendants_of(dag: Parents, nodes: Sequence[int]) -> set[int]:
    """Including `nodes`. The DAG need not be in a causal order."""
    found, size = set(nodes), 0
    while len(found) > size:
        size = len(found)
        found.update(node for node, own in dag.items() if not found.isdisjoint(own))
    return found


def _nearby(pdag: Pdag, targets: Sequence[int], observed: Sequence[int]) -> set[int]:
    queue = list(dict.fromkeys([*targets, *observed]))
    most = max(_MOST_NEARBY, len(set(queue).union(*(pdag.adjacent[node] for node in queue))))
    for node in queue:
        if len(queue) < most:
            queue += sorted(pdag.adjacent[node].difference(queue))
    return set(queue[:most])
