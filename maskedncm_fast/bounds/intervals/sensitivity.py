"""How far single rows can move a term that is read from count tables.

Resampling shows no error for an event that never occurs, or for a table row of one observation.
Both are allowed for through the term's derivative by each entry of a table.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from ...data.discrete.counts import Counts
from ...inference.coded_query import CodedTerm
from ...inference.elimination import Factor, marginal
from ...inference.evaluation import needed_families
from ...inference.mechanisms import CountMechanisms, Dag, Family
from ...inference.sampling import ancestral_order

_NEGLIGIBLE = 0.3  # of a standard error, for the most that one row could move the term
_PLENTY = 10  # observations in every cell of a table, with which resampling shows its whole error
_PARTS = ("parts",)  # an axis: with the outcome counted, and with the conditions alone


class Sensitivity(NamedTuple):
    rise: float
    fall: float
    hidden_variance: float


class _Family(NamedTuple):
    """Its table under the treatment, as [values of the parents that are not set, states]."""

    scope: list[str]
    table: np.ndarray
    sizes: np.ndarray  # how many observations of equal weight each row is worth
    thinnest: float  # the least size of a row with a rare state, or infinity


class Sensitivities:
    """Of one term, in any DAG. `squares` counts squared sampling weights, where there are any."""

    def __init__(self, term: CodedTerm, tables: CountMechanisms, squares: Counts | None) -> None:
        self._term, self._tables, self._squares = term, tables, squares
        self._families: dict[Family, _Family] = {}

    def in_dag(self, dag: Dag, value: float, standard_error: float) -> Sensitivity:
        (least, most), rows = self._term.payoff_range, self._tables.counts.total + 1
        rise, fall, hidden = (most - value) / rows, (value - least) / rows, 0.0
        needed = needed_families((self._term,), dag)
        if max(map(self._tables.cells, needed), default=0) > self._tables.most_cells:
            return Sensitivity(rise, fall, hidden)
        for family in map(self._family, _moved_by_treatment(self._term, dag)):
            if (most - least) / family.thinnest <= _NEGLIGIBLE * standard_error:
                continue
            if (slopes := self._slopes(family, map(self._family, needed), value)) is None:
                continue
            slopes, table, sizes = (
                x[family.sizes > 0] for x in (slopes, family.table, family.sizes)
            )
            # The new row falls on each row of the table as often as the intervention leads there.
            if not (reach := np.ptp(slopes, axis=1)).any():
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

    def _family(self, family: Family) -> _Family:
        if family not in self._families:
            names, do, tables = [*family[1], family[0]], self._term.do, self._tables

            def treated(cells: np.ndarray) -> np.ndarray:
                grid = cells.reshape([tables.sizes[name] for name in names])
                rows = tuple(do.get(parent, slice(None)) for parent in family[1])
                return grid[rows].reshape(-1, grid.shape[-1])

            table = treated(tables.table(family))
            sizes = treated(tables.counts.dense(names, tables.backend)).sum(axis=1)
            if self._squares is not None:
                squares = treated(self._squares.dense(names, tables.backend)).sum(axis=1)
                sizes = sizes**2 / np.maximum(squares, 1e-300)
            is_thin = (sizes > 0) & (sizes * table.min(axis=1) < _PLENTY)
            scope, thinnest = [n for n in names if n not in do], sizes[is_thin].min(initial=np.inf)
            self._families[family] = _Family(scope, table, sizes, float(thinnest))
        return self._families[family]

    def _slopes(
        self, family: _Family, needed: Iterable[_Family], value: float
    ) -> np.ndarray | None:
        """The term's derivative by each entry of a table, or None when that costs too much."""
        term, sizes = self._term, self._tables.sizes
        factors: list[Factor] = [(family.scope, np.ones(family.table.shape))]
        factors += [(own.scope, own.table) for own in needed if own is not family]
        factors += [((name,), mask) for name, mask in term.given.items()]
        for name, payoff in [(term.outcome, term.payoff), *term.also.items()]:
            factors.append(((_PARTS, name), np.stack([payoff, np.ones(len(payoff))])))
        keep: dict[Hashable, int] = {_PARTS: 2}
        keep |= {name: sizes[name] for name in family.scope}
        if (masses := marginal(factors, sizes, keep, self._tables.backend)) is None:
            return None
        paid, met = masses.reshape(2, *family.table.shape)
        return np.asarray((paid - value * met) / (met * family.table).sum())


def _moved_by_treatment(term: CodedTerm, dag: Dag) -> list[Family]:
    """The observed variables, and those between them and a treatment."""
    moved = set(term.do)
    for name in ancestral_order(dag, term.observed, term.do):
        if name not in moved and not moved.isdisjoint(dag[name]):
            moved.add(name)
    return [(name, dag[name]) for name in sorted(moved.union(term.observed).difference(term.do))]
