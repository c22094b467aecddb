"""Counts the members of a class, and draws them exactly uniformly.

Parts without arrows use clique picking, from Wienöbst, Bannach and Liśkiewicz, "Polynomial-Time
Algorithms for Counting and Sampling Markov Equivalent DAGs". Extra arrows make counting #P-hard,
so those parts try each possible source, remember the results, and give up past a limit.
"""

import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from math import factorial, prod
from typing import NamedTuple

from .._core.errors import GraphError
from .pdag import Arc, Pdag

MOST_SOURCES = 50_000

# Nodes joined by undirected edges. In a closed graph, each part is oriented independently.
NodeSet = frozenset[int]


class UncountableError(GraphError):
    """A class with extra arrows would take too long to count."""


class _Opening(NamedTuple):
    """The members of a part that start with one clique, in an order with no forbidden prefix."""

    clique: NodeSet
    forbidden: list[NodeSet]  # nested, smallest first; those orders belong to another clique
    rest: list[NodeSet]


class Members:
    """The members of a graph that is closed under Meek's rules."""

    def __init__(self, pdag: Pdag) -> None:
        self._pdag = pdag
        self._parts = self._split(range(len(pdag.names)))
        self._openings: dict[NodeSet, list[_Opening]] = {}
        self._totals: dict[NodeSet, list[int]] = {}  # running counts over each part's openings
        self._sources_tried = 0
        self._count_parts()
        self.count = prod(self._totals[part][-1] for part in self._parts)

    def draw(self, generator: random.Random) -> Pdag:
        """One member. Counts are whole numbers of any size, so every member is equally likely."""
        member = self._pdag.copy()
        waiting = list(self._parts)
        while waiting:
            part = waiting.pop()
            totals = self._totals[part]
            opening = self._openings[part][bisect_right(totals, generator.randrange(totals[-1]))]
            order = sorted(opening.clique)
            generator.shuffle(order)
            while any(prefix.issuperset(order[: len(prefix)]) for prefix in opening.forbidden):
                generator.shuffle(order)
            waves = [{node} for node in order] + list(self._waves(part, opening.clique))
            for a, b in self._forward_edges(waves):
                if b in member.neighbours[a]:
                    member.orient(a, b)
            waiting += opening.rest
        return member

    def _count_parts(self) -> None:
        waiting = list(self._parts)
        while waiting:
            part = waiting[-1]
            if part not in self._openings:
                self._openings[part] = list(self._find_openings(part))
                waiting += {inner for opening in self._openings[part] for inner in opening.rest}
            elif waiting.pop() not in self._totals:
                self._totals[part] = list(accumulate(map(self._size, self._openings[part])))

    def _size(self, opening: _Opening) -> int:
        sizes = [*map(len, opening.forbidden), len(opening.clique)]
        orders: list[int] = []  # of each prefix, with no forbidden prefix of its own
        for size in sizes:
            shorter = zip(sizes, orders, strict=False)
            orders.append(factorial(size) - sum(ways * factorial(size - s) for s, ways in shorter))
        return orders[-1] * prod(self._totals[inner][-1] for inner in opening.rest)

    def _find_openings(self, part: NodeSet) -> Iterator[_Opening]:
        parents = self._pdag.parents
        sources = [node for node in sorted(part) if parents[node].isdisjoint(part)]
        if len(sources) < len(part):
            self._spend(len(sources), part)
            starts: Iterable[tuple[NodeSet, list[NodeSet]]] = [
                (frozenset([s]), []) for s in sources
            ]
        elif sum(len(self._pdag.neighbours[node] & part) for node in part) == 2 * len(part) - 2:
            yield from (_Opening(frozenset([root]), [], []) for root in sources)  # a tree
            return
        else:
            starts = self._cliques(part)
        for clique, forbidden in starts:
            waves = list(self._waves(part, clique))
            edges = self._forward_edges(waves) if len(sources) < len(part) else ()
            if not any(b in parents[a] for a, b in edges):
                rest = [inner for wave in waves if len(wave) > 1 for inner in self._split(wave)]
                yield _Opening(clique, forbidden, rest)

    def _spend(self, sources: int, part: NodeSet) -> None:
        self._sources_tried += sources
        if self._sources_tried > MOST_SOURCES:
            names = self._pdag.names_of(next(p for p in self._parts if part <= p))
            raise UncountableError(
                f"The members cannot be counted: the {len(names)} nodes joined to {names[0]!r} mix "
                f"arrows with undirected edges in more than {MOST_SOURCES:,} ways. Orient more of "
                "those edges, or use the whole class, graph.cpdag(), which can always be counted."
            )

    def _waves(self, part: NodeSet, first: NodeSet) -> Iterator[set[int]]:
        """The rest of `part` once `first` is placed. Edges between waves can only point forward.

        Each wave is the nodes with the most neighbours already placed.
        """
        placed_neighbours = dict.fromkeys(part - first, 0)
        by_count: defaultdict[int, set[int]] = defaultdict(set)
        wave = set(first)
        while placed_neighbours:
            for node in wave:
                for other in self._pdag.adjacent[node] & placed_neighbours.keys():
                    by_count[placed_neighbours[other]].discard(other)
                    placed_neighbours[other] += 1
                    by_count[placed_neighbours[other]].add(other)
            wave = by_count.pop(max(count for count, nodes in by_count.items() if nodes))
            for node in wave:
                del placed_neighbours[node]
            yield wave

    def _forward_edges(self, waves: list[set[int]]) -> Iterator[Arc]:
        earlier: set[int] = set()
        for wave in waves:
            yield from ((a, b) for b in wave for a in self._pdag.adjacent[b] & earlier)
            earlier |= wave

    def _cliques(self, part: NodeSet) -> Iterator[tuple[NodeSet, list[NodeSet]]]:
        """Each maximal clique, with the separators inside it on its way up a clique tree."""
        placed_neighbours: dict[int, set[int]] = {node: set() for node in sorted(part)}
        cliques: list[set[int]] = []
        links: list[tuple[int, NodeSet]] = []  # each clique's parent, and what the two share
        home: dict[int, int] = {}
        while placed_neighbours:
            node = max(placed_neighbours, key=lambda other: len(placed_neighbours[other]))
            before = placed_neighbours.pop(node)
            if not cliques or before != cliques[-1]:
                links.append(
                    (max((home[other] for other in before), default=-1), frozenset(before))
                )
                cliques.append(before)
            cliques[-1].add(node)
            home[node] = len(cliques) - 1
            for other in self._pdag.adjacent[node] & placed_neighbours.keys():
                placed_neighbours[other].add(node)
        for index, clique in enumerate(cliques):
            inside = set()
            while not clique.isdisjoint(separator := links[index][1]):
                if separator <= clique:
                    inside.add(separator)
                index = links[index][0]
            yield frozenset(clique), sorted(inside, key=len)

    def _split(self, nodes: Iterable[int]) -> list[NodeSet]:
        """The parts of two nodes or more."""
        left, parts = set(nodes), []
        for root in sorted(left):
            if root in left:
                left.remove(root)
                part = [root]
                for node in part:
                    joined = self._pdag.neighbours[node] & left
                    left -= joined
                    part += joined
                parts.append(frozenset(part))
        return [part for part in parts if len(part) > 1]
