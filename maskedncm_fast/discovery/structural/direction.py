"""Whether the data tell an arc from its reverse."""

from collections.abc import Callable

import numpy as np

from ...graphs.pdag import Pdag
from .families import Families

# The log-likelihood by which an arc must beat its reverse: odds of about 7 to 1.
_LEAST_LEAD = 2.0
# With very many rows, the splines' small flaws would pass that. So also this much a row.
_LEAST_LEAD_A_ROW = 0.002


def beats_reverse(
    families: Families, levels: np.ndarray, cause: int, effect: int, curved: bool
) -> bool:
    """Both ends get the other parents of either, so that only the arc's direction differs."""
    problem = families.problem
    if problem.discrete[effect]:
        # Its cause could as well be an effect whose shape differs from class to class.
        return False
    given = sorted({*np.flatnonzero(levels[cause] | levels[effect]).tolist()} - {cause})
    first, second, turned_first, turned_second = (
        families.fit(child, parents, forced=True, curved=curved)
        for a, b in ((cause, effect), (effect, cause))
        for child, parents in ((a, given), (b, [*given, a]))
    )
    lead = turned_first.loss + turned_second.loss - first.loss - second.loss
    return lead > max(_LEAST_LEAD / problem.sampled_rows, _LEAST_LEAD_A_ROW)


def is_fragile(families: Families, levels: np.ndarray, cause: int, effect: int) -> bool:
    """Whether the pair is of a kind in which the wrong direction often fits better.

    The spread of a count grows with its mean, which an ordered logit cannot follow, while the
    reverse model can. Error in measuring a long-tailed cause swamps its small values and not its
    large ones, and the reverse model takes that for a curve or for uneven noise.
    """
    first, second = families.outcomes[cause], families.outcomes[effect]
    if first.is_ordered:
        return True
    if not (first.is_skewed and second.is_skewed):
        return False
    parents = np.flatnonzero(levels[effect]).tolist()
    line, best = (families.fit(effect, parents, forced=True, curved=c) for c in (False, True))
    return line.loss - best.loss > families.penalty


def judge_directions(
    families: Families,
    levels: np.ndarray,
    links: np.ndarray,
    curved: bool,
    tick: Callable[[], object],
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """The arcs that nothing directs, as a symmetric matrix, and those that a fragile fit does."""
    arcs = [(a, b) for a, b in np.argwhere(levels.T).tolist()]
    known = [(a, b) for a, b in arcs if not families.problem.constraints.allowed[b, a]]
    count = len(levels)
    for ends in np.argwhere(np.triu(links)).tolist():
        hidden = [(count, end) for end in ends]
        arcs, known, count = arcs + hidden, known + hidden, count + 1
    names = [str(node) for node in range(count)]
    pattern = Pdag(names, [(names[a], names[b]) for a, b in arcs]).equivalence_class()
    for a, b in known:
        if b in pattern.neighbours[a]:
            pattern.orient(a, b)
    pattern.close()
    open_arcs = [(a, b) for a, b in arcs if b in pattern.neighbours[a] and max(a, b) < len(levels)]
    for a, b in arcs:
        if b in pattern.neighbours[a] and beats_reverse(families, levels, a, b, curved):
            pattern.assume(a, b)
        tick()
    unoriented = np.zeros_like(links)
    for a, b in pattern.undirected_edges():
        unoriented[a, b] = unoriented[b, a] = True
    by_shape = [arc for arc in open_arcs if not unoriented[arc]]
    return unoriented, [arc for arc in by_shape if is_fragile(families, levels, *arc)]
