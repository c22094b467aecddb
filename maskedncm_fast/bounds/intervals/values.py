"""A query's value in many resamples at once. The resample is one more variable to keep."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._core.backend import ChosenBackend
from ..._core.errors import QueryError
from ...data.discrete.counts import strides_of
from ...data.discrete.grouped_counts import GroupedBag, GroupedCounts
from ...inference.coded_query import CodedQuery, CodedTerm
from ...inference.elimination import Factor, marginal
from ...inference.evaluation import estimate, needed_families
from ...inference.mechanisms import CountMechanisms, Dag, Family

_RESAMPLE, _EVENTS = ("resample",), ("events",)
_TRACE = 1e-12  # of the data in each resample, which fills the table rows that it would lack
_MOST_BATCH = 100
_MOST_BATCH_CELLS = 2**21  # of one table over a batch
_MOST_KEPT_CELLS = 2**24  # of all the tables that a batch keeps for its next member


@dataclass(frozen=True, eq=False)
class CountedValues:
    """Called with the numbers of some resamples, it gives [resamples, DAGs, terms, (low, high)].

    The two differ where the data lacks parent values that a term passes through. Where only the
    resample lacks them, it keeps the data's row.
    """

    grouped: GroupedCounts
    query: CodedQuery
    dags: Sequence[Dag]
    samples: int
    backend: ChosenBackend

    @property
    def batch(self) -> int:
        sizes = {name: len(states) for name, states in self.grouped.states.items()}
        cells = max(math.prod(sizes[name] for name in bag.names) for bag in self.grouped.bags)
        return min(max(_MOST_BATCH_CELLS // cells, 1), _MOST_BATCH)

    def __call__(self, numbers: range) -> np.ndarray:
        batch = _ResampledTables(self, numbers)
        ranges = np.zeros((len(self.query), len(numbers), len(self.dags), 2))
        for term, own in zip(self.query, ranges, strict=True):
            known: dict[frozenset[Family], np.ndarray] = {}
            for position, dag in enumerate(self.dags):
                families = needed_families((term,), dag)
                if (key := frozenset(families)) not in known:
                    found = batch.together(term, families)
                    known[key] = batch.one_by_one(term, dag) if found is None else found
                own[:, position] = known[key]
        return np.moveaxis(ranges, 0, 2)


class _ResampledTables:
    def __init__(self, job: CountedValues, numbers: range) -> None:
        self.job, self.size = job, len(numbers)
        self.sizes = {name: len(states) for name, states in job.grouped.states.items()}
        self.resampled = job.grouped.resample(numbers, _TRACE)
        self.holding: dict[str, list[tuple[GroupedBag, np.ndarray]]] = {}
        for bag, counts in zip(job.grouped.bags, self.resampled, strict=True):
            for name in bag.names:
                self.holding.setdefault(name, []).append((bag, counts))
        self.tables: dict[Family, np.ndarray] = {}
        self.kept_cells = 0

    def together(self, term: CodedTerm, families: list[Family]) -> np.ndarray | None:
        """None when the elimination is too large for a whole batch."""
        for child, parents in families:
            if math.prod(self.sizes[name] for name in (*parents, child)) > _MOST_BATCH_CELLS:
                return None
        factors: list[Factor] = []
        for child, parents in families:
            row = tuple(term.do.get(parent, slice(None)) for parent in parents)
            scope = (*(parent for parent in parents if parent not in term.do), child, _RESAMPLE)
            factors.append((scope, self._table((child, parents))[row]))
        # The events that must hold: none, the conditions, or those and the further outcomes.
        for name, mask in (term.given | term.also).items():
            masks = [np.ones(len(mask)), mask | (name in term.also), mask]
            factors.append(((_EVENTS, name), np.stack(masks)))
        events = 3 if term.given or term.also else 1
        keep = {_RESAMPLE: self.size, _EVENTS: events, term.outcome: len(term.payoff)}
        if (masses := marginal(factors, self.sizes, keep, self.job.backend)) is None:
            return None
        totals = masses.sum(axis=2)
        missing = np.where(totals[:, 0] < 1 - 1e-12, 1 - totals[:, 0], 0)[:, None]
        reach = totals[:, min(1, events - 1), None] + missing
        sums = (masses[:, -1] @ term.payoff)[:, None] + missing * term.payoff_range
        # A resample in which nothing meets the conditions says nothing about the value.
        anything = np.tile(term.payoff_range, (self.size, 1))
        return np.clip(np.divide(sums, reach, out=anything, where=reach > 0), *term.payoff_range)

    def one_by_one(self, term: CodedTerm, dag: Dag) -> np.ndarray:
        job, ranges = self.job, np.tile(term.payoff_range, (self.size, 1))
        for column in range(self.size):
            counts = job.grouped.as_counts(self.resampled, column)
            tables = CountMechanisms(counts, job.backend)
            try:
                found = estimate((term,), dag, tables, job.grouped.seed, job.samples)
            except QueryError:
                continue
            ranges[column] = found.worst_case
        return ranges

    def _table(self, family: Family) -> np.ndarray:
        """[*parents, child, resamples]"""
        if family not in self.tables:
            names = (*family[1], family[0])
            sizes = [self.sizes[name] for name in names]
            pairs = min(map(self.holding.__getitem__, names), key=len)
            bag, counts = next(pair for pair in pairs if set(names) <= set(pair[0].names))
            cell = np.array(strides_of(sizes)) @ bag.codes[[bag.names.index(n) for n in names]]
            slots = (cell * self.size)[:, None] + np.arange(self.size)
            table = np.bincount(slots.ravel(), counts.ravel(), math.prod(sizes) * self.size)
            table = table.reshape(*sizes, self.size)
            totals = table.sum(axis=-2, keepdims=True)
            if self.kept_cells > _MOST_KEPT_CELLS:
                self.tables, self.kept_cells = {}, 0
            self.kept_cells += table.size
            self.tables[family] = table / np.where(totals > 0, totals, 1)
        return self.tables[family]
