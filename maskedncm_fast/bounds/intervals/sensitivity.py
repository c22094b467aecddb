"""How far single rows can move a term that is read from count tables.

Resampling shows no error for an event that never occurs, or for a table row of one observation.
Both are allowed for through the term's derivative by each entry of a table.
"""

from typing import NamedTuple

import numpy as np

from ...data.discrete.counts import Counts
from ...inference.coded_query import CodedTerm
from ...inference.elimination import Factor, marginal
from ...inference.evaluation import needed_families
from ...inference.mechanisms import CountMechanisms, Dag, Family
from ...inference.sampling import ancestral_order

_NEGLIGIBLE = 0.1  # of a standard error
_PARTS = ("parts",)  # an axis: with the outcome counted, and with the conditions alone


class Sensitivity(NamedTuple):
    rise: float
    fall: float
    hidden_variance: float


def sensitivity(
    term: CodedTerm,
    dag: Dag,
    tables: CountMechanisms,
    squares: Counts | None,
    value: float,
    standard_error: float,
) -> Sensitivity:
    """`squares` counts squared sampling weights, where there are any."""
    (least, most), rows = term.payoff_range, tables.counts.total + 1
    rise, fall, hidden = (most - value) / rows, (value - least) / rows, 0.0
    families = needed_families((term,), dag)
    if max(map(tables.cells, families), default=0) > tables.most_cells:
        return Sensitivity(rise, fall, hidden)
    for family in _moved_by_treatment(term, dag):
        sizes = _row_sizes(family, term, tables, squares)
        if not (seen := sizes > 0).any():
            continue
        if (most - least) / sizes[seen].min() < _NEGLIGIBLE * standard_error:
            continue
        if (slopes := _slopes(family, families, term, tables, value)) is None:
            continue
        slopes, sizes = slopes[seen], sizes[seen]
        table = _under_treatment(tables.table(family), family, term, tables)[seen]
        # The new row falls on each row of the table as often as the intervention leads there.
        reach = np.ptp(slopes, axis=1)
        if not reach.any():
            continue
        reach /= reach.sum()
        moves = (slopes - (slopes * table).sum(axis=1, keepdims=True)) / (sizes[:, None] + 1)
        rise = max(rise, float(reach @ moves.max(axis=1)))
        fall = max(fall, -float(reach @ moves.min(axis=1)))
        # Resamples miss all the variance of one observation, a quarter for two, and soon none.
        pooled = reach @ table
        variances = (slopes - (slopes @ pooled)[:, None]) ** 2 @ pooled
        hidden += float(variances @ np.maximum(sizes, 1) ** -2.5)
    return Sensitivity(rise, fall, hidden)


def _moved_by_treatment(term: CodedTerm, dag: Dag) -> list[Family]:
    """The observed variables, and those between them and a treatment."""
    moved = set(term.do)
    for name in ancestral_order(dag, term.observed, term.do):
        if name not in moved and not moved.isdisjoint(dag[name]):
            moved.add(name)
    return [(name, dag[name]) for name in sorted(moved.union(term.observed).difference(term.do))]


def _under_treatment(
    table: np.ndarray, family: Family, term: CodedTerm, tables: CountMechanisms
) -> np.ndarray:
    """[values of the parents that are not set, states]"""
    child, parents = family
    grid = table.reshape([tables.sizes[name] for name in (*parents, child)])
    rows = tuple(term.do.get(parent, slice(None)) for parent in parents)
    return grid[rows].reshape(-1, tables.sizes[child])


def _row_sizes(
    family: Family, term: CodedTerm, tables: CountMechanisms, squares: Counts | None
) -> np.ndarray:
    """How many observations of equal weight each row of the table is worth."""

    def totals(counts: Counts) -> np.ndarray:
        cells = counts.dense([*family[1], family[0]], tables.backend)
        return _under_treatment(cells, family, term, tables).sum(axis=1)

    sizes = totals(tables.counts)
    return sizes if squares is None else sizes**2 / np.maximum(totals(squares), 1e-300)


def _slopes(
    family: Family, families: list[Family], term: CodedTerm, tables: CountMechanisms, value: float
) -> np.ndarray | None:
    """The term's derivative by each entry of a table, or None when that costs too much."""

    def scope(own: Family) -> list[str]:
        return [*(parent for parent in own[1] if parent not in term.do), own[0]]

    table = _under_treatment(tables.table(family), family, term, tables)
    factors: list[Factor] = [(scope(family), np.ones(table.shape))]
    factors += [
        (scope(own), _under_treatment(tables.table(own), own, term, tables))
        for own in families
        if own != family
    ]
    factors += [((name,), mask) for name, mask in term.given.items()]
    for name, payoff in [(term.outcome, term.payoff), *term.also.items()]:
        factors.append(((_PARTS, name), np.stack([payoff, np.ones(len(payoff))])))
    keep = {_PARTS: 2, **{name: tables.sizes[name] for name in scope(family)}}
    if (masses := marginal(factors, tables.sizes, keep, tables.backend)) is None:
        return None
    paid, met = masses.reshape(2, *table.shape)
    return (paid - value * met) / (met * table).sum()
