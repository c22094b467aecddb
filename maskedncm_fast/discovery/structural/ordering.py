"""Finds a causal order, with the parents that explain each variable if nothing is hidden."""

from collections.abc import Callable

import numpy as np

from .constraints import reachable
from .direction import reversible_arcs, weigh_direction
from .problem import Problem

_RESTARTS = 8


def order_by_weight(weights: np.ndarray, required: np.ndarray) -> np.ndarray:
    """Take arcs by falling weight, skipping those that would close a cycle."""
    reach = reachable(required)
    for flat in np.argsort(-weights, axis=None, kind="stable").tolist():
        cause, effect = divmod(flat, len(weights))
        if not (reach[effect, cause] or reach[cause, effect]):
            reach[reach[:, cause]] |= reach[effect]
    return np.argsort(reach.sum(axis=0), kind="stable")


def precedes(order: np.ndarray) -> np.ndarray:
    place = np.argsort(order)
    return place[:, None] < place


def parents_in(problem: Problem, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each variable's levels and score, given all that precede it."""
    chosen = [
        problem.least_squares.select_parents(v, earlier)
        for v, earlier in enumerate(precedes(order).T)
    ]
    return np.array([levels for levels, _ in chosen]), np.array([score for _, score in chosen])


def search_order(
    problem: Problem, start: np.ndarray, random: np.random.Generator, tick: Callable[[], object]
) -> tuple[np.ndarray, np.ndarray]:
    """The best order found from `start`, and its levels."""
    order, levels, score = _descend(problem, start, tick)
    # Turning a linear arc often changes nothing, and the search stalls on such plateaus.
    for _ in range(_RESTARTS if (levels == 1).sum() > max((levels == 2).sum(), 1) else 0):
        shuffled = order_by_weight(random.random(levels.shape), problem.constraints.required)
        other = _descend(problem, shuffled, tick)
        if other[2] < score - 1e-9:
            order, levels, score = other
    for variable in order[problem.discrete[order]]:
        order, levels = _bring_forward(problem, order, levels, variable, tick)
    return _turn_arcs(problem, order, levels, tick)


def _descend(
    problem: Problem, start: np.ndarray, tick: Callable[[], object]
) -> tuple[np.ndarray, np.ndarray, float]:
    """Move each variable to its best place until none moves."""
    order = start.astype(np.int64)
    levels, scores = parents_in(problem, order)
    variable = at_rest = 0
    while at_rest < len(order):
        gain = problem.least_squares.place_variable(variable, order, levels, scores)
        at_rest = 1 if gain > 0 else at_rest + 1
        variable = (variable + 1) % len(order)
        tick()
    return order, levels, float(scores.sum())


def _bring_forward(
    problem: Problem, order: np.ndarray, levels: np.ndarray, mover: int, tick: Callable[[], object]
) -> tuple[np.ndarray, np.ndarray]:
    """Move a discrete variable earlier if the graph then needs fewer edges or curves.

    The score favours putting it after its effects, whose clumps then look like curves.
    """

    def size(levels: np.ndarray) -> tuple[int, int]:
        return int((levels > 0).sum()), int(levels.sum())

    best, order, moved = (order, levels), order.copy(), levels.copy()
    for place in range(order.tolist().index(mover) - 1, -1, -1):
        passed = int(order[place])
        order[place : place + 2] = mover, passed
        earlier, was_parent = precedes(order).T, moved[mover, passed]
        for variable in (mover, passed):
            moved[variable] = problem.least_squares.select_parents(variable, earlier[variable])[0]
        # An edge that vanishes when turned acts through curves, and is real.
        if problem.lowest[mover, passed] or (was_parent and not moved[passed, mover]):
            break
        if size(moved) < size(best[1]):
            best = order.copy(), moved.copy()
        tick()
    return best


def _turn_arcs(
    problem: Problem, order: np.ndarray, levels: np.ndarray, tick: Callable[[], object]
) -> tuple[np.ndarray, np.ndarray]:
    """Correct the search where noise is not Gaussian, which can make a wrong arc fit better."""
    weighed: set[tuple[int, int, bytes]] = set()
    while True:
        for cause, effect in reversible_arcs(problem, levels):
            case = cause, effect, levels[[cause, effect]].tobytes()
            if case in weighed:
                continue
            weighed.add(case)
            tick()
            verdict, turned = weigh_direction(problem, levels, cause, effect)
            if verdict < 0:
                levels = turned
                order = order_by_weight(precedes(order).astype(float), levels.T > 0)
                break
        else:
            return order, levels
