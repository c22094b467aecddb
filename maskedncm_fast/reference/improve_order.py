from collections.abc import Iterator, Sequence
from itertools import accumulate, count

import numpy as np

from .random import random_bits

_LONGEST_WALK = 8
_KICKS_PER_SCATTER = 4

# A node's parent sets with their scores, best first. The last set is empty.
Ranking = Sequence[tuple[Sequence[int], int]]


def improve_order(
    rankings: Sequence[Ranking], order: Sequence[int], kicks: Sequence[int], seed: int, stream: int
) -> tuple[list[int], list[int]]:
    """An order whose best parent sets score no less in all, and the rank of each node's set.

    A move puts one node at its best place. A kick scatters a few adjacent nodes, or forces better
    sets on them. It then moves the nodes that this disturbs until none gains, and is undone if the
    total fell. One starts at each node of `kicks`.
    """
    search = _Search(rankings, list(order), _words(seed, stream))
    search.waiting = dict.fromkeys(order)
    search.settle()
    for node in kicks:
        search.kick(node)
    return search.order, search.chosen


def _words(seed: int, stream: int) -> Iterator[int]:
    for start in count(0, 1024):
        yield from random_bits(seed, stream, np.arange(start, start + 1024)).tolist()


class _Search:
    def __init__(self, rankings: Sequence[Ranking], order: list[int], words: Iterator[int]) -> None:
        self.rankings, self.order, self.words = rankings, order, words
        self.masks = [[sum(1 << p for p in own) for own, _ in ranking] for ranking in rankings]
        self.known: dict[tuple[int, int], int] = {}
        self.chosen = self.choices()
        self.waiting: dict[int, None] = {}

    def draw(self, choices: Sequence[int]) -> int:
        return choices[next(self.words) % len(choices)]

    def best(self, node: int, allowed: int) -> int:
        """The rank of the node's best set among the nodes in the bit mask `allowed`."""
        if (node, allowed) not in self.known:
            if len(self.known) > 2**18:
                self.known.clear()
            fitting = (rank for rank, mask in enumerate(self.masks[node]) if not mask & ~allowed)
            self.known[node, allowed] = next(fitting)
        return self.known[node, allowed]

    def score(self, node: int, allowed: int) -> int:
        return self.rankings[node][self.best(node, allowed)][1]

    def choices(self) -> list[int]:
        before = dict(zip(self.order, _prefixes(self.order), strict=False))
        return [self.best(node, before[node]) for node in range(len(self.order))]

    def total(self) -> int:
        return sum(own[rank][1] for own, rank in zip(self.rankings, self.chosen, strict=True))

    def kick(self, node: int) -> None:
        before, total = (self.order, self.chosen), self.total()
        parents = [own[rank][0] for own, rank in zip(self.rankings, self.chosen, strict=True)]
        scatters = self.draw(range(_KICKS_PER_SCATTER)) == 0
        for _ in range(1 + self.draw(range(_LONGEST_WALK))):
            if scatters:
                self.move(node, self.draw(range(len(self.order))))
            else:
                self.force_better_set(node)
            around = [*parents[node], *(child for child, own in enumerate(parents) if node in own)]
            if not around:
                break
            node = self.draw(around)
        self.settle()
        if self.total() < total:
            self.order, self.chosen = before

    def force_better_set(self, node: int) -> None:
        """Its members go just before the node, with their ancestors so they keep their parents."""
        if self.chosen[node] == 0:
            return
        pulled = set(self.rankings[node][self.draw(range(self.chosen[node]))][0])
        later = self.order[self.order.index(node) + 1 :]
        for other in reversed(later):
            if other in pulled:
                pulled.update(self.rankings[other][self.chosen[other]][0])
        for other in later:
            if other in pulled:
                self.move(other, self.order.index(node))

    def settle(self) -> None:
        while self.waiting:
            node = next(iter(self.waiting))
            del self.waiting[node]
            self.move(node)

    def move(self, node: int, forced: int | None = None) -> None:
        """To the place `forced`, or else to one of its best."""
        others = [other for other in self.order if other != node]
        prefixes = _prefixes(others)
        losses = (
            self.score(other, before) - self.score(other, before | 1 << node)
            for other, before in zip(others, prefixes, strict=False)
        )
        totals = [
            loss + self.score(node, before)
            for loss, before in zip(accumulate(losses, initial=0), prefixes, strict=True)
        ]
        best = max(totals)
        best_places = [at for at, total in enumerate(totals) if total == best]
        place = self.draw(best_places) if forced is None else forced
        disturbs = forced is not None or best > totals[self.order.index(node)]
        self.order = [*others[:place], node, *others[place:]]
        earlier, self.chosen = self.chosen, self.choices()
        for other in [*sorted(others), node] if disturbs else ():
            if earlier[other] != self.chosen[other]:
                old, new = (self.rankings[other][own[other]][0] for own in (earlier, self.chosen))
                self.waiting |= dict.fromkeys([other, *old, *new])


def _prefixes(order: Sequence[int]) -> list[int]:
    return list(accumulate((1 << node for node in order), initial=0))
