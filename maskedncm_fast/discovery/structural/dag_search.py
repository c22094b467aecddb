"""The search over causal orders under the full score of each family."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .constraints import reachable
from .families import Families, Family
from .misfit import Misfit
from .mixed_fit import MixedFit
from .ordering import Ordering, precedes, search_lines
from .problem import Problem

_TIE = 1e-7
# Losses per row past which a variable is carried no further, and, for each variable, past which a
# second start is not followed.
_TOO_STEEP, _HOPELESS = 0.3, 0.1
_WALKS, _STEPS = 6, 4
_WIDENINGS, _WORTH_A_TRY = 3, 0.7


class OrderedDag:
    """An order, and each variable's best parents among the neighbours that precede it."""

    def __init__(
        self, scores: Families, order: Iterable[int], pairs: np.ndarray, curved: bool
    ) -> None:
        self._scores, self._curved = scores, curved
        self._constraints = scores.problem.constraints
        self.order = [int(v) for v in order]
        self._neighbours = [set(np.flatnonzero(row).tolist()) for row in pairs | pairs.T]
        self._causes = [set(np.flatnonzero(own).tolist()) for own in self._constraints.allowed.T]
        self.families = [self._fit(v, self._earlier(v)) for v in range(len(self.order))]

    @property
    def loss(self) -> float:
        return sum(family.loss for family in self.families)

    def levels(self) -> np.ndarray:
        levels = np.zeros((len(self.order),) * 2, dtype=np.int8)
        for child, family in enumerate(self.families):
            levels[child, list(family.parents)], levels[child, list(family.curved)] = 1, 2
        return levels

    def arcs(self) -> np.ndarray:
        return self.levels().T > 0

    def descend(self, tick: Callable[[], object], waiting: Iterable[int] | None = None) -> None:
        """Move each variable to its best place, and again whenever a move disturbs it."""
        queue = dict.fromkeys(self.order if waiting is None else waiting)
        while queue:
            mover = next(iter(queue))
            for v, family in self._place(mover).items():
                if family.parents != self.families[v].parents:
                    queue |= dict.fromkeys([v, *sorted(family.parents | self.families[v].parents)])
                self.families[v] = family
                for parent in family.parents:
                    self._connect(parent, v)
            del queue[mover]
            tick()

    def widen(self, pairs: Iterable[tuple[int, int]]) -> list[int]:
        """Make the pairs neighbours. Returns the variables of those that were not."""
        fresh = [v for a, b in pairs if self._connect(a, b) for v in (a, b)]
        for v in dict.fromkeys(fresh):
            self.families[v] = min(self.families[v], self._fit(v, self._earlier(v)), key=_loss)
        return fresh

    def prune(self) -> None:
        """Least squares chose the parents, and can be misled by a few extreme rows."""
        for child, family in enumerate(self.families):
            for parent in sorted(family.parents):
                if not self._constraints.required[parent, child]:
                    family = min(family, self._fit(child, family.parents - {parent}), key=_loss)
            self.families[child] = family

    def expose_colliders(self) -> None:
        """Turn an arc u -> v that could point either way, if u may hide a cause shared with w.

        The sign of that is a v which explains w only beside u. The order must allow v -> u <-> w.
        """
        for u, v in np.argwhere(self.arcs()).tolist():
            if self._is_free_to_turn(u, v, self._scores.penalty):
                shared = [
                    (w, f.parents) for w, f in enumerate(self.families) if {u, v} <= f.parents
                ]
                if any(v not in self._fit(w, parents - {u}).parents for w, parents in shared):
                    self._turn(u, v)

    def cross_plateaus(self, random: np.random.Generator, tick: Callable[[], object]) -> None:
        """Turn a few arcs that could point either way, and descend from there."""
        for _ in range(_WALKS):
            order, families, loss = self.order.copy(), self.families.copy(), self.loss
            turned: list[int] = []
            for _ in range(_STEPS):
                arcs = random.permutation(np.argwhere(self.arcs())).tolist()
                free = ((u, v) for u, v in arcs if self._is_free_to_turn(u, v, self._scores.price))
                if not (arc := next(free, None)):
                    break
                self._turn(*arc)
                turned += arc
            if not turned:
                return
            self.descend(tick, turned)
            if self.loss > loss + _TIE:
                self.order, self.families = order, families

    def _is_free_to_turn(self, u: int, v: int, slack: float) -> bool:
        """Whether the ends of u -> v share their other parents, and turning it costs little."""
        cause, effect = self.families[u], self.families[v]
        if effect.parents != cause.parents | {u} or self._constraints.required[u, v]:
            return False
        turned = self._fit(u, cause.parents | {v}).loss + self._fit(v, cause.parents).loss
        return turned < cause.loss + effect.loss + slack

    def _turn(self, u: int, v: int) -> None:
        shared = self.families[u].parents
        self.families[u], self.families[v] = self._fit(u, shared | {v}), self._fit(v, shared)
        self.order.remove(v)
        self.order.insert(self.order.index(u), v)

    def _connect(self, a: int, b: int) -> bool:
        is_new = b not in self._neighbours[a]
        self._neighbours[a].add(b)
        self._neighbours[b].add(a)
        return is_new

    def _earlier(self, variable: int) -> set[int]:
        return self._neighbours[variable].intersection(self.order[: self.order.index(variable)])

    def _fit(self, child: int, candidates: Iterable[int]) -> Family:
        return self._scores.best(child, self._causes[child].intersection(candidates), self._curved)

    def _place(self, mover: int) -> dict[int, Family]:
        """Move one variable to its best place. Returns the families that this calls for."""
        home, required = self.order.index(mover), self._constraints.required
        best, target, best_changes = -_TIE, home, {}
        for places in (range(home - 1, -1, -1), range(home + 1, len(self.order))):
            changes, open_to_mover = {mover: self.families[mover]}, self._earlier(mover)
            for place in places:
                other = self.order[place]
                if required[other, mover] or required[mover, other]:
                    break
                if other not in self._neighbours[mover] and other not in open_to_mover:
                    continue
                changes[other] = self.families[other]
                candidates = {mover: open_to_mover, other: self._earlier(other)}
                # The two swap places. Where that turns an arc, each may need the other's parents.
                first, second = (mover, other) if place < home else (other, mover)
                candidates[first].discard(second)
                if second in changes[first].parents:
                    candidates[second] |= changes[first].parents - {second}
                    candidates[first] |= changes[second].parents
                    changes[first] = self._fit(first, candidates[first])
                candidates[second].add(first)
                changes[second] = min(
                    changes[second], self._fit(second, candidates[second]), key=_loss
                )
                change = sum(family.loss - self.families[v].loss for v, family in changes.items())
                if change < best:
                    best, target, best_changes = change - _TIE, place, dict(changes)
                elif change > _TOO_STEEP:
                    break
        self.order.insert(target, self.order.pop(home))
        return best_changes


def _loss(model: Family | OrderedDag) -> float:
    return model.loss


def straight_dag(
    families: Families, random: np.random.Generator, tick: Callable[[], object]
) -> OrderedDag:
    """The best linear DAG: its class by least squares, and its arrows by the noises' shapes."""
    lines = search_lines(families.problem.straight_least_squares, random, tick)
    dag = OrderedDag(families, lines.order, lines.levels > 0, curved=False)
    dag.descend(tick)
    return dag


def needs_curves(problem: Problem, dag: OrderedDag) -> bool:
    """Whether a linear DAG's residual follows the curves of a variable that could be its cause."""
    blocks, arcs = problem.blocks, dag.arcs()
    fit = MixedFit.of(problem, dag.levels(), np.zeros_like(arcs))
    slopes = blocks.gram @ fit.residuals.T / np.sqrt(fit.noise.diagonal())
    gains = blocks.arc_norms(slopes * blocks.is_curved[:, None]) ** 2 / 2
    return bool((gains > problem.arc_prices[2].T)[~reachable(arcs).T].any())


def needs_more_than_lines(families: Families, dag: OrderedDag) -> bool:
    """Whether a family of a linear DAG gains an arc's price from curves, products or a scale."""
    gains = (own.loss - families.best(v, own.parents).loss for v, own in enumerate(dag.families))
    return any(gain > families.price for gain in gains)


def curved_start(
    problem: Problem, trained: np.ndarray, tick: Callable[[], object]
) -> tuple[list[int], np.ndarray]:
    """An order and its arcs, by least squares on curves."""
    curves = Ordering.of(problem.least_squares, trained)
    if problem.config.order_search:
        curves.descend(problem.least_squares, tick)
    return curves.order.tolist(), curves.levels.T > 0


def best_dag(
    families: Families,
    misfit: Misfit,
    starts: Sequence[tuple[list[int], np.ndarray]],
    may_move: bool,
    random: np.random.Generator,
    tick: Callable[[], object],
) -> OrderedDag:
    """From each of the `starts`, which are orders with their arcs.

    The full score is too slow for all pairs. It begins with those that the starts join, and takes
    in those that its own residuals leave dependent.
    """
    problem = families.problem
    pairs = np.any([arcs for _, arcs in starts], axis=0) | problem.constraints.required
    dags = sorted((OrderedDag(families, order, pairs, True) for order, _ in starts), key=_loss)
    dag = dags[0]
    for other in dags if may_move else ():
        if other.loss < dag.loss + _HOPELESS * len(problem):
            other.descend(tick)
            dag = min(dag, other, key=_loss)
    for _ in range(_WIDENINGS):
        excess = misfit.excess([family.parents for family in dag.families]) * precedes(dag.order)
        strongest = enumerate(excess.argmax(axis=0).tolist())
        if not (fresh := dag.widen((a, b) for b, a in strongest if excess[a, b] > _WORTH_A_TRY)):
            break
        dag.descend(tick, fresh if may_move else ())
    if may_move:
        dag.cross_plateaus(random, tick)
    dag.prune()
    if problem.config.order_search and problem.constraints.linkable.any():
        dag.expose_colliders()
    return dag
