"""Every member's value from one joint distribution, by inverse probability weighting."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..inference.coded_query import CodedQuery, CodedTerm
from ..inference.members import Member

_MOST_CELLS, _MOST_AXES = 2**14, 14


def weighted_variables(
    query: CodedQuery, members: Sequence[Member], sizes: Mapping[str, int]
) -> list[str] | None:
    """Those whose joint distribution gives every member's value, or None when it is too large."""
    names = {name for term in query for name in (*term.observed, *term.do)}
    names.update(name for m in members for _, parents in m.parent_sets for name in parents)
    is_small = len(names) <= _MOST_AXES and math.prod(sizes[n] for n in names) <= _MOST_CELLS
    return sorted(names) if is_small else None


def weighted_values(
    query: CodedQuery, members: Sequence[Member], names: Sequence[str], joint: np.ndarray
) -> np.ndarray | None:
    """`joint` has an axis for each name. None when some intervention leaves its support."""
    values = np.zeros(len(members))
    for term in query:
        own = _term_values(term, members, names, joint)
        if own is None:
            return None
        if term.divides and not own.all():
            return None
        values = values / own if term.divides else values + term.sign * own
    return values


def _term_values(
    term: CodedTerm, members: Sequence[Member], names: Sequence[str], joint: np.ndarray
) -> np.ndarray | None:
    cells = np.indices(joint.shape).reshape(len(names), -1)
    is_treated = np.ones(joint.size, bool)
    for target, state in term.do.items():
        is_treated &= cells[names.index(target)] == state
    masses, cells = joint.ravel()[is_treated], cells[:, is_treated]
    states = dict(zip(names, cells, strict=True))

    weights = {}
    for target, parents in {(t, m.dag[t]) for m in members for t in term.do}:
        family = np.einsum(joint, range(len(names)), [names.index(n) for n in (*parents, target)])
        at = tuple(states[parent] for parent in parents)
        treated = family[(*at, term.do[target])]
        weights[target, parents] = family.sum(-1)[at] / np.where(treated > 0, treated, np.inf)
    reached = np.array([math.prod(weights[t, m.dag[t]] for t in term.do) * masses for m in members])
    if np.abs(reached.sum(1) - 1).max() > 1e-9:
        return None

    for name, allowed in term.given.items():
        reached *= allowed[states[name]]
    payoff = math.prod(allowed[states[name]] for name, allowed in term.also.items())
    totals = reached.sum(1)
    return reached @ (payoff * term.payoff[states[term.outcome]]) / totals if totals.all() else None
