"""Plackett-Luce distributions over causal orders."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ...graphs.pdag import Pdag


@dataclass(frozen=True)
class Draw:
    """An order, with its log-probability and the gradients that REINFORCE needs."""

    order: list[int]
    log_probability: float
    gradient: np.ndarray  # of the log-probability, by the scores
    entropy_gradient: np.ndarray  # of the summed entropies of the choices met on the way


class OrderPolicy:
    """Draws orders of the undirected components around `nodes`. Higher scores come earlier.

    With `only_members`, each choice is confined to the nodes that maximum cardinality search could
    visit next. The orders are then exactly those that orient the components as some member does.
    Without it, any order that agrees with the arrows can be drawn.
    """

    def __init__(self, pdag: Pdag, nodes: Collection[int], only_members: bool) -> None:
        self.scores = np.zeros(len(pdag.names))
        self._only_members = only_members
        self.components = pdag.undirected_components(nodes)
        self._adjacent = {n: pdag.adjacent[n] & own for own in self.components for n in own}
        self._parents = {n: pdag.parents[n] & own for own in self.components for n in own}

    def draw(self, rng: np.random.Generator | None, until: Collection[int] | None = None) -> Draw:
        """One order, or the greedy likeliest without `rng`. It may end once `until` are placed."""
        scores = self.scores.tolist()
        gradient, entropy_gradient = [0.0] * len(scores), [0.0] * len(scores)
        order, log_probability = [], 0.0
        for component in self.components:
            awaited = set(component) if until is None else component.intersection(until)
            search = _Search(component, self._adjacent, self._parents, self._only_members)
            while awaited:
                candidates = search.candidates()
                chosen = candidates[0]
                if len(candidates) > 1:
                    logs = _log_softmax([scores[node] for node in candidates])
                    shares = [math.exp(log) for log in logs]
                    pick = logs.index(max(logs)) if rng is None else _pick(shares, rng.random())
                    entropy = -sum(share * log for share, log in zip(shares, logs, strict=True))
                    for node, share, log in zip(candidates, shares, logs, strict=True):
                        gradient[node] -= share
                        entropy_gradient[node] -= share * (log + entropy)
                    chosen = candidates[pick]
                    gradient[chosen] += 1
                    log_probability += logs[pick]
                order.append(chosen)
                awaited.discard(chosen)
                search.visit(chosen)
        return Draw(order, log_probability, np.array(gradient), np.array(entropy_gradient))


class _Search:
    """The state of maximum cardinality search in one component."""

    def __init__(
        self,
        nodes: set[int],
        adjacent: dict[int, set[int]],
        parents: dict[int, set[int]],
        is_confined: bool,
    ) -> None:
        self._adjacent, self._parents, self._is_confined = adjacent, parents, is_confined
        self._visited_neighbours = dict.fromkeys(nodes, 0)  # of each node not yet visited
        self._levels = [set(nodes)]  # the same nodes, by that count

    def candidates(self) -> list[int]:
        while not self._levels[-1]:
            self._levels.pop()
        left = self._visited_neighbours.keys()
        return [node for node in sorted(self._levels[-1]) if left.isdisjoint(self._parents[node])]

    def visit(self, node: int) -> None:
        self._levels[self._visited_neighbours.pop(node)].remove(node)
        self._levels.append(set())
        for other in self._adjacent[node] if self._is_confined else ():
            if (count := self._visited_neighbours.get(other)) is not None:
                self._levels[count].remove(other)
                self._levels[count + 1].add(other)
                self._visited_neighbours[other] = count + 1


def _log_softmax(scores: list[float]) -> list[float]:
    top = max(scores)
    normaliser = top + math.log(sum(math.exp(score - top) for score in scores))
    return [score - normaliser for score in scores]


def _pick(shares: list[float], uniform: float) -> int:
    for index, share in enumerate(shares):
        if (uniform := uniform - share) < 0:
            return index
    return len(shares) - 1
