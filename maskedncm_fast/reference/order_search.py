"""Stepwise choice of each variable's parents, and the search over causal orders that rests on it.

csrc/cpu/order_search.cpp describes the arguments.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

_TIE = 1e-9


def select_parents(
    gram: Tensor,
    first: Tensor,
    outputs: Tensor,
    penalty: float,
    child: int,
    lowest: Tensor,
    highest: Tensor,
    levels: Tensor,
) -> float:
    """Improve one row of `levels`, within one row of each bound, and return its score."""
    problem = _Problem(gram, first.tolist(), outputs.tolist(), penalty)
    others = frozenset(range(len(outputs))) - {child}
    start = _Family(problem, child, lowest.tolist(), highest.tolist(), others, levels.tolist(), 0)
    family = start.settled(start.levels)
    levels.copy_(levels.new_tensor(family.levels))
    return family.score


def place_variable(
    gram: Tensor,
    first: Tensor,
    outputs: Tensor,
    penalty: float,
    variable: int,
    lowest: Tensor,
    highest: Tensor,
    order: Tensor,
    levels: Tensor,
    scores: Tensor,
) -> float:
    """Move `variable` to its best place, updating `order`, `levels` and `scores`."""
    problem = _Problem(gram, first.tolist(), outputs.tolist(), penalty)
    low, high, now, own, before = (x.tolist() for x in (lowest, highest, levels, scores, order))
    families = [
        _Family(problem, v, low[v], high[v], frozenset(before[:place]), now[v], own[v])
        for place, v in enumerate(before)
    ]
    home = target = before.index(variable)
    best, changed = 0.0, []
    for places in (range(home - 1, -1, -1), range(home + 1, len(before))):
        mover, passed = families[home], []
        for place in places:
            other = before[place]
            if low[variable][other] if place < home else low[other][variable]:
                break
            if place < home:
                mover = mover.without(other)
                passed.append(families[place].offered(variable))
            else:
                mover = mover.offered(other)
                passed.append(families[place].without(variable))
            change = sum(family.score - own[family.child] for family in (*passed, mover))
            if change < best - _TIE:
                best, target, changed = change, place, [*passed, mover]
    before.insert(target, before.pop(home))
    order.copy_(order.new_tensor(before))
    for family in changed:
        levels[family.child], scores[family.child] = levels.new_tensor(family.levels), family.score
    return -best


@dataclass(frozen=True)
class _Problem:
    gram: Tensor
    first: list[int]
    outputs: list[int]
    penalty: float

    def features(self, v: int, level: int) -> range:
        ends = self.first[v], self.first[v] + self.outputs[v], self.first[v + 1]
        return range(self.first[v], ends[level])

    def score(self, child: int, levels: list[int]) -> float:
        used = [f for v, level in enumerate(levels) if level for f in self.features(v, level)]
        index = torch.tensor([*used, *self.features(child, 1)], device=self.gram.device)
        block = self.gram.index_select(0, index).index_select(1, index)
        residual_scales = torch.linalg.cholesky_ex(block).L.diagonal()[len(used) :]
        return float(residual_scales.log().sum()) + self.penalty * len(used) * self.outputs[child]


@dataclass(frozen=True)
class _Family:
    """A variable's parents, chosen among those that are `open` to it."""

    problem: _Problem
    child: int
    lowest: list[int]
    highest: list[int]
    open: frozenset[int]
    levels: list[int]
    score: float

    def best_change(self, parents: Iterable[int]) -> "_Family":
        best = self
        for parent in parents:
            for level in range(self.lowest[parent], self.highest[parent] + 1):
                if level != self.levels[parent]:
                    levels = self._with_level(parent, level)
                    score = self.problem.score(self.child, levels)
                    if score < best.score - _TIE:
                        best = replace(self, levels=levels, score=score)
        return best

    def settled(self, levels: list[int]) -> "_Family":
        """From `levels`, the best single change again and again until none helps."""
        family = replace(self, levels=levels, score=self.problem.score(self.child, levels))
        previous = math.inf
        while family.score < previous:
            previous, family = family.score, family.best_change(sorted(self.open))
        return family

    def offered(self, parent: int) -> "_Family":
        family = replace(self, open=self.open | {parent}).best_change([parent])
        return family.settled(family.levels) if family.levels[parent] else family

    def without(self, parent: int) -> "_Family":
        family = replace(self, open=self.open - {parent})
        return family.settled(self._with_level(parent, 0)) if self.levels[parent] else family

    def _with_level(self, parent: int, level: int) -> list[int]:
        return [*self.levels[:parent], level, *self.levels[parent + 1 :]]
