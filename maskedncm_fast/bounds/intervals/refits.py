"""Resamples that need a whole answer of their own: a new graph, a new network, or both."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from ..._core.errors import QueryError, QuietWarningLog
from ..._core.run import Run
from ...graphs.graph import Graph
from ...inference.members import DagClass
from ...inference.query import Query
from ..conclusion import counted_range
from ..methods import Solver
from ..study import Problem, Study
from .plan import Resampler

SIGNS = ("positive", "negative", "zero", "either")
_ROUNDING = 1e-9


class Refit(NamedTuple):
    graph: Graph | None  # where it was relearned
    range: tuple[float, float] | None  # None when the resample cannot answer the query
    sign: str | None


@dataclass(frozen=True, eq=False)
class Refits:
    """Called with the numbers of some resamples, it answers the query in each."""

    resampler: Resampler
    graph: Graph
    query: Query
    solver: Solver
    run: Run
    samples: int
    fills_unseen: bool  # as in `CountedValues`

    @property
    def batch(self) -> int:
        return 1 if self.solver.trains_network else 5

    def __call__(self, numbers: range) -> list[Refit]:
        grouped, learn = self.resampler.grouped, self.resampler.learn
        resampled, refits = grouped.resample(numbers), []
        for column, number in enumerate(numbers):
            counts = grouped.as_counts(resampled, column)
            learned = learn(counts.bags[0]) if learn else None
            # Training has noise of its own, which a new seed brings into the interval.
            run = replace(self.run, seed=(self.run.seed + number + 1) % 2**63, progress=False)
            study = Study(DagClass(learned or self.graph), counts, run)
            try:
                study.dag_class.check(self.query)
                refits.append(Refit(learned, *self._answer(study)))
            except QueryError:
                refits.append(Refit(learned, None, None))
        return refits

    def _answer(self, study: Study) -> tuple[tuple[float, float], str]:
        problem = Problem(study, self.query, self.samples)
        problem.warnings = QuietWarningLog()  # only the real table's warnings count
        solution = self.solver.solve(problem)
        values = [found.value for found in solution.member_values]
        low, high = min(values), max(values)
        baseline = 1.0 if self.query.is_ratio else 0.0
        if len(self.query.terms) == 1:
            untreated = Query.of_terms(replace(self.query.terms[0], do=()))
            member = next(study.dag_class.each_member(untreated))
            baseline = Problem(study, untreated, self.samples).counted(member).value
        sign = sign_of(low - baseline, high - baseline)
        if not self.fills_unseen:
            ends = [end for own in counted_range(problem, solution) for end in own.worst_case]
            low, high = min(ends), max(ends)
        return (low, high), sign


def sign_of(lower: float, upper: float) -> str:
    """A range that holds zero and something else is "either"."""
    if lower > _ROUNDING or upper < -_ROUNDING:
        return "positive" if lower > _ROUNDING else "negative"
    return "zero" if max(-lower, upper) <= _ROUNDING else "either"


def sign_recurrence(refits: Sequence[Refit]) -> dict[str, float]:
    tally = Counter(refit.sign for refit in refits if refit.sign)
    return {sign: tally[sign] / tally.total() for sign in SIGNS}


def edge_recurrence(graph: Graph, graphs: Sequence[Graph]) -> pd.DataFrame:
    """A row for each pair that `graph` or any of `graphs` joins, turned as `graph` has it."""
    kinds = dict.fromkeys(graph.directed, "directed")
    kinds |= dict.fromkeys(graph.undirected, "undirected")
    arcs = Counter(arc for own in graphs for arc in own.directed)
    edges = Counter(edge for own in graphs for edge in own.undirected)
    pairs = {(min(pair), max(pair)) for pair in (*kinds, *arcs, *edges)}
    rows = []
    for pair in pairs:
        a, b = pair[::-1] if pair[::-1] in kinds else pair
        ways = arcs[a, b], arcs[b, a], edges[pair]
        shares = (count / len(graphs) for count in (sum(ways), *ways))
        rows.append((a, b, kinds.get((a, b), "absent"), *shares))
    columns = ["source", "target", "kind", "recurrence", "forward", "backward", "undirected"]
    table = pd.DataFrame(sorted(rows), columns=columns)
    return table.sort_values("recurrence", ascending=False, kind="stable", ignore_index=True)
