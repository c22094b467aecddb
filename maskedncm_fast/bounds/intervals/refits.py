"""Resamples that need a whole answer of their own: a new graph, a new network, or both."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._core.errors import InputError, QueryError, QuietWarningLog
from ..._core.run import Run
from ...graphs.graph import Graph
from ...inference.coded_query import value_range
from ...inference.members import DagClass, Member
from ...inference.query import Query
from ..attention.method import train_together
from ..config import ExactConfig
from ..methods import Solver
from ..result import Bounds
from ..study import Problem, Study
from ..support import judged_members, worst_case
from .limits import student_stretch
from .members import run_resamples
from .plan import Resampler
from .resamples import Resamples

SIGNS = ("positive", "negative", "zero", "either")
_ROUNDING = 1e-9
_NETWORKS_AT_ONCE = 128  # about one for each multiprocessor of a large GPU
_NEARLY_INFINITE = 1e200  # stands for an unbounded ratio, since quantiles subtract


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
    fills_unseen: bool  # whether to take the method's values, rather than the worst case

    @property
    def trains_together(self) -> bool:
        is_on_gpu = self.run.device != "cpu" and self.run.backend == "native"
        return is_on_gpu and self.solver.method == "attention"

    @property
    def batch(self) -> int:
        if self.trains_together:
            return _NETWORKS_AT_ONCE
        return 1 if self.solver.trains_network else 5

    def __call__(self, numbers: range) -> list[Refit]:
        grouped, learn = self.resampler.grouped, self.resampler.learn
        resampled, refits, studies = grouped.resample(numbers), [], {}
        for column, number in enumerate(numbers):
            counts = grouped.as_counts(resampled, column)
            learned = learn(counts.bags[0]) if learn else None
            refits.append(Refit(learned, None, None))
            # Training has noise of its own, which a new seed brings into the interval.
            run = replace(self.run, seed=(self.run.seed + number + 1) % 2**63, progress=False)
            study = Study(DagClass(learned or self.graph), counts, run)
            with suppress(QueryError):
                study.dag_class.check(self.query)
                studies[column] = study.for_batch([self.query]) if self.trains_together else study
        if self.trains_together:
            train_together(list(studies.values()), self.solver.config, self.solver.search)
        for column, study in studies.items():
            with suppress(QueryError):
                refits[column] = Refit(refits[column].graph, *self._answer(study))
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
        unit = 1.0 if self.query.is_ratio else problem.coded[0].unit
        sign = sign_of((low - baseline) / unit, (high - baseline) / unit)
        if not self.fills_unseen:
            low, high = worst_case(problem, judged_members(problem, solution))
        return (low, high), sign


def refitted(
    resamples: Resamples,
    result: Bounds,
    members: Sequence[Member],
    problem: Problem,
    solver: Solver,
    resampler: Resampler,
    executor: Any,
) -> tuple[Resamples, tuple[float, float]]:
    """`resamples` with the refits' ranges in place of its own, and the limits that they give."""
    is_neural, run = solver.trains_network, problem.study.run
    if resamples.retrained is False:
        solver = Solver("exact", "auto", ExactConfig())
    sent = replace(resampler, rows=None)
    job = Refits(sent, result.graph, problem.query, solver, run, problem.samples, is_neural)
    refits = [refit for own in run_resamples(job, problem, resampler, executor) for refit in own]
    ranges = np.array([refit.range for refit in refits if refit.range])
    if failed := len(refits) - len(ranges):
        reason = (
            f"In {failed} of {len(refits)} resamples the query has no answer, because its "
            "conditions have probability zero or it divides by zero."
        )
        if len(ranges) < len(refits) / 2:
            raise InputError(f"{reason} Remove the conditions, or rule that out with `knowledge`.")
        problem.warnings.add(f"{reason} The interval leaves those out, and may be too narrow.")
    if resamples.retrained is False:
        # The network's range moves as far as that of the counts does.
        counted = [problem.counted(member).value for member in members]
        ranges += result.lower - min(counted), result.upper - max(counted)
    resamples = replace(resamples, ranges=ranges)
    if graphs := [refit.graph for refit in refits if refit.graph]:
        edges, signs = edge_recurrence(result.graph, graphs), sign_recurrence(refits)
        resamples = replace(resamples, edges=edges, signs=signs)
    return resamples, _percentiles(result, problem, resamples, resampler.grouped.groups)


def _percentiles(
    result: Bounds, problem: Problem, resamples: Resamples, groups: int
) -> tuple[float, float]:
    """Each end is passed by half of the resamples that `confidence` lets go."""
    tail, limits = (1 - resamples.confidence) / 2, []
    stretch = student_stretch(tail, max(groups - 1, 1))
    for end, outward, values in zip(
        (result.lower, result.upper), (-1, 1), resamples.ranges.T, strict=True
    ):
        gaps = np.minimum(outward * (values - end), _NEARLY_INFINITE)
        gap = max(float(np.quantile(gaps, 1 - tail, method="weibull")), 0)
        # Too few resamples to reach that far out are extended as a normal tail would be.
        reached = max(tail, 1 / (len(values) + 1))
        gap *= stretch * NormalDist().inv_cdf(tail) / NormalDist().inv_cdf(min(reached, 0.25))
        limits.append(end + outward * (np.inf if gap > _NEARLY_INFINITE**0.5 else gap))
    least, most = value_range(problem.coded)
    return max(limits[0], least), min(limits[1], most)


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
