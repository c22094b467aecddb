"""`confidence=`: an interval for the whole range, from the ranges of resamples."""

from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from ..._core.errors import InputError
from ..._core.progress import progress_bar
from ..._core.tasks import run_tasks
from ...inference.coded_query import value_range
from ...inference.mechanisms import Dag
from ...inference.members import Member
from ...inference.query import Term
from ...inference.sampling import ancestral_order
from ..conclusion import MOST_UNSUPPORTED
from ..config import ExactConfig
from ..methods import METHODS, Solver
from ..result import Bounds
from ..study import Problem
from .plan import Resampler
from .refits import Refits, edge_recurrence, sign_recurrence
from .resamples import Resamples
from .values import CountedValues

_FEW_GROUPS = 200  # below which Student's t differs from the normal
_FEW_CLUSTERS = 20
_WEAK_EDGES = "The interval may be too narrow: resamples also miss an edge too weak for these rows."


def with_interval(
    result: Bounds, problem: Problem, solver: Solver, resampler: Resampler, executor: Any
) -> Bounds:
    solver = replace(solver, method=result.method)
    plan, is_neural = resampler.plan, solver.trains_network
    retrains = is_neural and plan.retrain
    resamples = Resamples(
        plan.confidence, np.empty(0), resampler.clusters, retrains if is_neural else None
    )
    if plan.relearn or retrains:
        if is_neural and not retrains:
            solver = Solver("exact", "auto", ExactConfig())
        resamples = _refitted(resamples, result, problem, solver, resampler, executor)
    else:
        resamples = replace(resamples, ranges=_recounted(result, problem, resampler, executor))
    if is_neural and not retrains and _rests_on_guesses(result, problem):
        problem.warnings.add(
            "The network was not retrained, so the interval holds only the counts' sampling error, "
            "and none for what the network guesses. Pass retrain=True to include that."
        )
    if (resampler.clusters or _FEW_CLUSTERS) < _FEW_CLUSTERS:
        problem.warnings.add(
            f"The interval rests on only {resampler.clusters} clusters. With under "
            f"{_FEW_CLUSTERS}, it may be too narrow."
        )
    if result.learned and not plan.relearn:
        problem.warnings.add(
            "The interval takes the learned graph as true, and can miss by far if an edge is "
            "wrong. Pass relearn=True to allow for some of that."
        )
    if np.ptp(resamples.ranges, axis=0).max() < 1e-12 and not _is_always_zero(result, problem):
        problem.warnings.add(
            "Every resample gives the same answer, so the interval shows no sampling error. "
            "Resampling cannot allow for an outcome that the rows never show."
        )
    interval = _interval(result, problem, resamples, resampler.grouped.groups)
    notes = (*result.notes, _WEAK_EDGES) if plan.relearn else result.notes
    warnings = tuple(problem.warnings)
    return replace(result, interval=interval, resamples=resamples, notes=notes, warnings=warnings)


def _rests_on_guesses(result: Bounds, problem: Problem) -> bool:
    counted = map(problem.counted, _members(result, problem))
    return any(own.unsupported_share > MOST_UNSUPPORTED for own in counted)


def _is_always_zero(result: Bounds, problem: Problem) -> bool:
    """Whether the query is a difference whose terms agree in every member, whatever the data."""

    def reduced(term: Term, dag: Dag) -> Term:
        causes = ancestral_order(dag, term.outcome_names, dict(term.do))
        return replace(term, do=tuple(setting for setting in term.do if setting[0] in causes))

    terms = problem.query.terms
    return len(terms) == 2 and all(
        reduced(terms[0], member.dag) == reduced(terms[1], member.dag)
        for member in _members(result, problem)
    )


def _recounted(result: Bounds, problem: Problem, resampler: Resampler, executor: Any) -> np.ndarray:
    members, is_neural = _members(result, problem), METHODS[result.method].trains_network
    dags, backend = [member.dag for member in members], problem.study.run.backend
    job = CountedValues(resampler.grouped, problem.coded, dags, is_neural, problem.samples, backend)
    values = np.concatenate(_run(job, problem, resampler, executor))
    if is_neural:
        # Each of the network's values moves as far as the counts' value does.
        pairs = zip(result.possible_effects, members, strict=True)
        values += [[own.value - problem.counted(member).value] for own, member in pairs]
    return np.column_stack([values[:, :, 0].min(axis=1), values[:, :, 1].max(axis=1)])


def _refitted(
    resamples: Resamples,
    result: Bounds,
    problem: Problem,
    solver: Solver,
    resampler: Resampler,
    executor: Any,
) -> Resamples:
    is_neural, run = METHODS[result.method].trains_network, problem.study.run
    job = Refits(resampler, result.graph, problem.query, solver, run, problem.samples, is_neural)
    refits = [refit for batch in _run(job, problem, resampler, executor) for refit in batch]
    ranges = np.array([refit.range for refit in refits if refit.range])
    if failed := len(refits) - len(ranges):
        reason = (
            f"In {failed} of {len(refits)} resamples the query has no answer, because its "
            "conditions have probability zero or it divides by zero."
        )
        if len(ranges) < len(refits) / 2:
            raise InputError(f"{reason} Remove the conditions, or rule that out with `knowledge`.")
        problem.warnings.add(f"{reason} The interval leaves those out, and may be too narrow.")
    if is_neural and not resamples.retrained:
        counted = [problem.counted(member).value for member in _members(result, problem)]
        ranges += result.lower - min(counted), result.upper - max(counted)
    resamples = replace(resamples, ranges=ranges)
    if graphs := [refit.graph for refit in refits if refit.graph]:
        edges, signs = edge_recurrence(result.graph, graphs), sign_recurrence(refits)
        return replace(resamples, edges=edges, signs=signs)
    return resamples


def _members(result: Bounds, problem: Problem) -> list[Member]:
    """The member behind each possible effect."""
    dag_class, choices = problem.study.dag_class, [e.parent_sets for e in result.possible_effects]
    listed = {m.parent_sets: m for m in dag_class.members(problem.query, len(choices)) or ()}
    return [listed.get(own) or dag_class.member_with(problem.query, dict(own)) for own in choices]


def _run(
    job: CountedValues | Refits, problem: Problem, resampler: Resampler, executor: Any
) -> list[Any]:
    count, size, done = resampler.plan.resamples, job.batch, []
    batches = [range(start, min(start + size, count)) for start in range(0, count, size)]
    with progress_bar("Resampling", count, problem.study.run.progress, "resample") as bar:
        results = run_tasks(executor, type(job).__call__, batches, job)
        for batch, result in zip(batches, results, strict=True):
            done.append(result)
            bar.update(len(batch))
    return done


def _interval(
    result: Bounds, problem: Problem, resamples: Resamples, groups: int
) -> tuple[float, float]:
    """Each end is passed by half of the resamples that `confidence` lets go."""
    tail, (lows, highs) = (1 - resamples.confidence) / 2, resamples.ranges.T
    below = result.lower - np.quantile(lows, tail, method="weibull")
    above = np.quantile(highs, 1 - tail, method="weibull") - result.upper
    deviations, stretch = -NormalDist().inv_cdf(tail), 1.0
    if not resamples.relearned:
        # A far percentile of a few hundred is noisy, so the normal interval is a floor under it.
        below = max(below, deviations * lows.std(ddof=1))
        above = max(above, deviations * highs.std(ddof=1))
    if 1 < groups < _FEW_GROUPS:
        from scipy.special import stdtrit  # only now, as it is slow to import

        stretch = -stdtrit(groups - 1, tail) / deviations
    # Values that were sampled carry that error too.
    noise = deviations * result.standard_error
    below, above = (float(np.hypot(stretch * max(gap, 0), noise)) for gap in (below, above))
    least, most = value_range(problem.coded)
    return max(result.lower - below, least), min(result.upper + above, most)
