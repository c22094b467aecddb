"""A learned graph's doubt: the query's range over the graphs that score nearly as well."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._core.errors import QueryError
from ..data.discrete.counts import count_table
from ..data.discrete.grouped_counts import deal_rows
from ..data.discrete.table import Table
from ..discovery.cpdag.rivals import Rivals
from ..inference.evaluation import estimate
from ..inference.mechanisms import CountMechanisms, Dag
from ..inference.members import Member
from .adjustment_sets import Adjustments
from .intervals.adjusted import Adjuster
from .intervals.plan import ResamplingPlan
from .result import Bounds
from .study import Problem
from .support import fixed_value

_CLOSE = 2.0  # nats. A rival this near the best can afford one more arc as well.
_MOST_INTERVALS = 3  # at each end. Those of the rivals in between lie inside, or very nearly.
_THIN = 0.03  # the share of an interval that empty strata may account for


def with_plausible(result: Bounds, problem: Problem, rivals: Rivals, table: Table) -> Bounds:
    """The result with its `plausible` range, and its interval widened to hold the rivals'."""
    if result.method == "response_types":
        problem.warnings.add(
            "These bounds take the learned graph as true, and can miss by far if an edge is wrong. "
            "Give a graph that holds every edge that you cannot rule out."
        )
        return replace(result, warnings=tuple(dict.fromkeys((*result.warnings, *problem.warnings))))
    run, sequences = problem.study.run, _sequences(problem, rivals, table)
    mechanisms = CountMechanisms(count_table(table, sequences, run.backend), run.backend)
    found = []
    for sequence in sequences:
        dag = _complete_dag(sequence)
        with suppress(QueryError):  # a ratio may have no value in a rival
            own = estimate(problem.coded, dag, mechanisms, run.seed, problem.samples, roughly=True)
            found.append((own.value, own.worst_case, dag))
    found.sort(key=lambda own: own[0])
    # Where a stratum lacks an arm, a rival counts for as far as it reaches whatever that arm holds.
    low = min([result.lower, *(ends[1] for _, ends, _ in found)])
    high = max([result.upper, *(ends[0] for _, ends, _ in found)])
    result = replace(result, plausible=(low, high))
    if result.interval and (resampler := problem.study.resampler):
        dags = [dag for *_, dag in found if fixed_value(problem, Member((), dag)) is None]
        del dags[_MOST_INTERVALS:-_MOST_INTERVALS]
        limits = [low, high, *result.interval, *_limits(problem, dags, table, resampler.plan)]
        result = replace(result, interval=(min(limits), max(limits)))
    return replace(result, warnings=tuple(dict.fromkeys((*result.warnings, *problem.warnings))))


def crude_ends(problems: Sequence[Problem], table: Table) -> np.ndarray:
    """[problems, 1, (low, high)]: one treatment's queries, if nothing confounds it."""
    run, sequence = problems[0].study.run, (*problems[0].query.targets, *problems[0].query.observed)
    mechanisms = CountMechanisms(count_table(table, [sequence], run.backend), run.backend)
    found = (estimate(own.coded, _complete_dag(sequence), mechanisms, run.seed) for own in problems)
    return np.array([[own.worst_case] for own in found])


def _complete_dag(sequence: Sequence[str]) -> Dag:
    return {name: tuple(sorted(sequence[:place])) for place, name in enumerate(sequence)}


def _sequences(problem: Problem, rivals: Rivals, table: Table) -> list[tuple[str, ...]]:
    """The variables of a complete DAG for each way in which a rival adjusts for confounding."""
    query, names = problem.query, rivals.pdag.names
    if not query.targets:
        return [tuple(query.observed)]
    adjustments = Adjustments(query, rivals)
    found, is_complete = rivals.find(adjustments.targets, adjustments.observed)
    if not is_complete:
        problem.warnings.add(
            "Too many graphs fit nearly as well to examine them all, so the plausible range may be "
            "too narrow. Rule some out with `knowledge`."
        )
    sequences: dict[tuple[int, ...], None] = {}
    sizes = [len(table.states[name]) for name in names]
    for rival in found:
        shortest = adjustments.shortest(rival.dag)
        sequences[shortest] = None
        for longer in adjustments.longer(rival.dag, shortest) if rival.deficit <= _CLOSE else ():
            strata = math.prod(sizes[node] for node in longer if node not in adjustments.outcomes)
            if strata <= problem.study.counts.total:
                sequences[longer] = None
    return [tuple(names[node] for node in own) for own in sequences]


def _limits(
    problem: Problem, dags: Sequence[Dag], table: Table, plan: ResamplingPlan
) -> list[float]:
    """Both ends of each DAG's interval."""
    codes = {name: table.columns[name] for dag in dags for name in dag}
    rows = deal_rows(table, codes, table.states, problem.study.run.seed)
    strata, models = (Adjuster(rows, plan.resamples, models) for models in (False, True))
    limits = []
    for dag in dags:
        own = strata.interval(problem.coded, dag, plan.confidence)
        if not own.ends[1] - own.ends[0] <= _THIN * own.width < math.inf:
            modelled = models.interval(problem.coded, dag, plan.confidence)
            own = modelled if modelled.width < own.width else own
        limits += [own.low, own.high]
    return limits
