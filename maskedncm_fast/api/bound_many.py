"""Bound many queries about one table and one class."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal

from .._core.errors import DataError, InputError, check_choice, suggestion, warn
from .._core.progress import progress_bar
from .._core.tasks import run_tasks
from ..bounds.methods import Solver
from ..bounds.result import Bounds
from ..bounds.study import Batch, NetworkNeededError, Study
from ..inference.query import Query
from .bound import bound
from .bounding_job import BoundingJob, answer

Outcome = Bounds | InputError
_MOST_PER_TASK = 32


def bound_many(
    data: Any,
    graph: Any,
    queries: Iterable[Query | str],
    *,
    executor: Any = None,
    errors: Literal["raise", "return"] = "raise",
    **options: Any,
) -> list[Any]:
    """One result for each query, in order, from one pass over the table.

    The queries share their counts, their elimination work and one attention network.

    Args:
        executor: A `concurrent.futures` executor or a Dask client to share the queries out over.
            Its workers are sent counts, not rows.
        errors: With "return", a bad query's place in the list holds its `InputError`.
        options: Any of `bound`'s.
    """
    check_choice("errors", errors, ("raise", "return"))
    if isinstance(queries, str | Query) or not isinstance(queries, Iterable):
        raise InputError("`queries` is a list of queries. For one query, call `bound`.")
    options["executor"] = executor
    outcomes = list(each_bound(data, graph, list(queries), options, errors == "raise"))
    warn_once([outcome.warnings for outcome in outcomes if isinstance(outcome, Bounds)])
    return outcomes


def each_bound(
    data: Any,
    graph: Any,
    queries: Sequence[Any],
    options: dict[str, Any],
    raises: bool,
    first: int = 0,
) -> Iterator[Outcome]:
    """The outcomes from query `first` on. They are the same wherever a run starts."""
    defaults = bound.__kwdefaults__ or {}
    for name in options.keys() - defaults.keys():
        raise InputError(f"`bound_many` has no option {name!r}. {suggestion(name, defaults)}")
    job = BoundingJob(data, graph, {**defaults, **options})
    asked: list[Query | InputError] = []
    for number, query in enumerate(queries):
        try:
            asked.append(job.checked(query))
        except InputError as error:
            if raises and number >= first:
                raise _blamed(error, number) from None
            asked.append(error)
    if first >= len(asked):
        return

    studies = _studies(job, [query for query in asked if isinstance(query, Query)])
    places = [studies[query] if isinstance(query, Query) else query for query in asked]
    outcomes = (
        outcome
        for place, run in groupby(zip(places[first:], asked[first:], strict=True), lambda p: p[0])
        for outcome in _outcomes(job, place, [query for _, query in run])
    )
    with progress_bar("Bounding", len(asked) - first, job.run.progress, "query") as bar:
        for number, outcome in enumerate(outcomes, first):
            if raises and isinstance(outcome, InputError):
                raise _blamed(outcome, number) from None
            yield outcome
            bar.update()


def warn_once(warnings: Sequence[Sequence[str]]) -> None:
    """One warning for all the results, since hundreds would hide each other."""
    if doubtful := [own for own in warnings if own]:
        warn(
            f"{len(doubtful):,} of {len(warnings):,} results have `warnings`. The first says: "
            f"{doubtful[0][-1]}"
        )


def _blamed(error: InputError, number: int) -> InputError:
    return type(error)(f"Query {number + 1}: {error}")


def _studies(job: BoundingJob, queries: list[Query]) -> dict[Query, Study | InputError]:
    """Each query's study. They all share one, unless they drop different rows."""
    needs = {query: frozenset(job.needed_variables(query)) for query in queries}
    # With no column required, one that is unusable fails only the queries that need it.
    shared = job.open_study(())
    with_gaps = shared.counts.unusable if job.reading["missing"] == "drop" else ()
    gaps = {query: own.intersection(with_gaps) for query, own in needs.items()}
    studies = {
        columns: _opened(job, columns) if columns else shared for columns in set(gaps.values())
    }
    for columns, study in studies.items():
        if isinstance(study, Study):
            study.run = replace(study.run, progress=False)
            study.batch = Batch(tuple(query for query in needs if gaps[query] == columns))
    return {query: studies[columns] for query, columns in gaps.items()}


def _opened(job: BoundingJob, needed: frozenset[str]) -> Study | InputError:
    try:
        return job.open_study(needed)
    except DataError as error:
        return error


def _outcomes(job: BoundingJob, study: Study | InputError, queries: list[Any]) -> Iterator[Outcome]:
    if isinstance(study, InputError):
        yield from [study] * len(queries)
        return
    executor, solver = job.options["executor"], job.solver
    if executor is None:
        yield from (_attempt(study, solver, query) for query in queries)
        return
    # The shared network is trained here, once, and the workers leave it the queries that need it.
    sent = replace(study, batch=Batch((), is_remote=True))
    size = min(-(-len(queries) // 16), _MOST_PER_TASK)
    tasks = [queries[start : start + size] for start in range(0, len(queries), size)]
    for task, found in zip(tasks, run_tasks(executor, _attempts, tasks, sent, solver), strict=True):
        for query, outcome in zip(task, found, strict=True):
            yield _attempt(study, solver, query) if outcome is None else outcome


def _attempt(study: Study, solver: Solver, query: Query) -> Outcome:
    try:
        return answer(study, query, solver)
    except InputError as error:
        return error


def _attempts(study: Study, solver: Solver, queries: list[Query]) -> list[Outcome | None]:
    outcomes: list[Outcome | None] = []
    for query in queries:
        try:
            outcomes.append(_attempt(study, solver, query))
        except NetworkNeededError:
            outcomes.append(None)
    return outcomes
