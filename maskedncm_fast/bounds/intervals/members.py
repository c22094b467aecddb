"""Each member's interval, from the counts or, where they are too thin, from models of the rows."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..._core.progress import progress_bar
from ..._core.tasks import run_tasks
from ...inference.coded_query import CodedTerm
from ...inference.evaluation import estimate, needed_families
from ...inference.mechanisms import Dag
from ...inference.members import Member
from ..study import NetworkNeededError, Problem
from ..support import fixed_value, is_supported
from .adjusted import Adjuster
from .limits import Interval, TermEstimate, effective_count, interval_of
from .plan import Resampler
from .resamples import Basis
from .sensitivity import Sensitivities
from .stages import effective_setting
from .values import CountedValues

# The counts assume nothing, so a model's interval must be clearly narrower to replace theirs.
_CLEARLY_NARROWER = 0.9
_DRAWS_PER_ROW = 10  # where a resample's value is sampled, more would add little
_THIN = 0.03  # the share of an interval that unseen and nearly empty table rows may account for


def member_intervals(
    problem: Problem, members: Sequence[Member], resampler: Resampler, smooths: bool, executor: Any
) -> list[tuple[Interval, Basis]]:
    """Models are tried only if the method `smooths`."""
    level, count = resampler.plan.confidence, resampler.plan.resamples
    adjuster = Adjuster(resampler.rows, count) if resampler.rows else None
    found: dict[Member, tuple[Interval, Basis]] = {}

    def try_models(member: Member, width: float) -> None:
        if adjuster is None:
            raise NetworkNeededError
        modelled = adjuster.interval(problem.coded, member.dag, level)
        if modelled.width < _CLEARLY_NARROWER * width:
            found[member] = modelled, "doubly robust"

    sparse = []
    for member in members:
        if (value := fixed_value(problem, member)) is not None:
            draws = np.full((count, 2), value)
            found[member] = Interval(value, value, (value, value), draws), "counts"
        elif smooths and problem.counted(member).unsupported_share > _THIN:
            sparse.append(member)
    # Tables this sparse can be costly to resample, and their worst case alone may lose to a model.
    shows_bar = problem.study.run.progress if sparse else False
    with progress_bar("Adjusting", len(sparse), shows_bar, "DAG") as bar:
        for member in sparse:
            low, high = problem.counted(member).worst_case
            try_models(member, high - low)
            bar.update()
    left = [member for member in members if member not in found]
    for member, terms in zip(left, _counted(problem, left, resampler, executor), strict=True):
        counted = interval_of(problem.coded, terms, level)
        found[member] = counted, "counts" if is_supported(problem, [member]) else "worst case"
        if smooths and _is_thin(counted, terms):
            try_models(member, counted.width)
    return [found[member] for member in members]


def run_resamples(job: Any, problem: Problem, resampler: Resampler, executor: Any) -> list[Any]:
    """The results of `job` on each `job.batch` resamples."""
    count, size, done = resampler.plan.resamples, job.batch, []
    batches = [range(start, min(start + size, count)) for start in range(0, count, size)]
    with progress_bar("Resampling", count, problem.study.run.progress, "resample") as bar:
        results = run_tasks(executor, type(job).__call__, batches, job)
        for batch, result in zip(batches, results, strict=True):
            done.append(result)
            bar.update(len(batch))
    return done


def _is_thin(interval: Interval, terms: Sequence[TermEstimate]) -> bool:
    low, high = interval.ends
    return high > low + _THIN * interval.width or any(
        own.hidden_variance > _THIN * own.draws[:, 0].var() for own in terms
    )


def _counted(
    problem: Problem, members: Sequence[Member], resampler: Resampler, executor: Any
) -> list[list[TermEstimate]]:
    """For each member, each term as the count tables give it."""
    if not members:
        return []
    dags, tables = [member.dag for member in members], problem.study.frequencies
    samples = min(problem.samples, _DRAWS_PER_ROW * round(tables.counts.total))
    job = CountedValues(resampler.grouped, problem.coded, dags, samples, tables.backend)
    resampled = np.concatenate(run_resamples(job, problem, resampler, executor))
    sensitivities = {term: Sensitivities(term, tables, resampler.squares) for term in problem.coded}
    known: dict[Hashable, TermEstimate] = {}

    def term_estimate(term: CodedTerm, dag: Dag, draws: np.ndarray) -> TermEstimate:
        if (key := (term, frozenset(needed_families((term,), dag)))) not in known:
            own = estimate((term,), dag, tables, problem.study.run.seed, problem.samples)
            error = float(draws[:, 0].std())
            rise, fall, hidden = sensitivities[term].in_dag(dag, own.value, error)
            hidden += own.standard_error**2
            clusters = _clusters_behind(term, dag, resampler)
            known[key] = TermEstimate(own.worst_case, draws, rise, fall, hidden, clusters)
        return known[key]

    return [
        [term_estimate(term, dag, resampled[:, d, t]) for t, term in enumerate(problem.coded)]
        for d, dag in enumerate(dags)
    ]


def _clusters_behind(term: CodedTerm, dag: Dag, resampler: Resampler) -> float | None:
    """An arm or a condition may lie in a few of the clusters, which then count alone."""
    if resampler.clusters is None:
        return None
    grouped, counts = resampler.grouped, [float(resampler.grouped.groups)]
    masks = {
        name: np.arange(len(grouped.states[name])) == state
        for name, state in effective_setting(term, dag).items()
    }
    for name, mask in (masks | term.given).items():
        bag = next(bag for bag in grouped.bags if name in bag.names)
        counts.append(effective_count(1.0 * mask[bag.codes[bag.names.index(name)]] @ bag.counts))
    return min(counts)
