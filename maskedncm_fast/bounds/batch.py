"""Many queries about one table and one class, which share their counts and their network."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from .._core.errors import InputError, warn
from .._core.progress import progress_bar
from .._core.tasks import run_tasks
from ..inference.continuous import outcome_uses
from ..inference.query import Query
from ..inference.query_text import as_query
from .answer import answer
from .class_choice import ChosenClass, choose_class
from .methods import Solver
from .options import BoundOptions
from .preparation import needed_variables, open_study
from .result import Bounds
from .study import Batch, NetworkNeededError, Study

Outcome = Bounds | InputError
_MOST_PER_TASK = 32


def each_bound(
    data: Any,
    graph: Any,
    queries: Sequence[Any],
    options: BoundOptions,
    raises: bool,
    first: int = 0,
) -> Iterator[Outcome]:
    """The outcomes from query `first` on. They are the same wherever a run starts."""
    parsed = list(queries)
    for number, query in enumerate(queries):
        with suppress(InputError):  # which is blamed on its query below
            parsed[number] = as_query(query)
    outcomes_asked = outcome_uses(query for query in parsed if isinstance(query, Query))
    chosen = choose_class(data, graph, options, outcomes_asked)
    asked: list[Query | InputError] = []
    for number, query in enumerate(parsed):
        try:
            asked.append(chosen.checked(query))
        except InputError as error:
            if raises and number >= first:
                raise _blamed(error, number) from None
            asked.append(error)
    if first >= len(asked):
        return

    studies = _studies(
        data, chosen, options, [query for query in asked if isinstance(query, Query)]
    )
    places = [studies[query] if isinstance(query, Query) else query for query in asked]
    outcomes = (
        outcome
        for place, run in groupby(zip(places[first:], asked[first:], strict=True), lambda p: p[0])
        for outcome in _outcomes(options, place, [query for _, query in run])
    )
    with progress_bar("Bounding", len(asked) - first, options.run.progress, "query") as bar:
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


def _studies(
    data: Any, chosen: ChosenClass, options: BoundOptions, queries: list[Query]
) -> dict[Query, Study | InputError]:
    """Each query's study. They share one, unless they drop other rows or need other states."""
    # With no column required, one that is unusable fails only the queries that need it.
    shared = open_study(data, chosen, options, queries, required=(), uses={})
    with_gaps = frozenset(shared.counts.unusable if options.missing == "drop" else ())
    continuous = {*shared.counts.unusable, *shared.finer_counts}
    groups: dict[tuple[frozenset[str], frozenset[tuple[str, bool]]], list[Query]] = {}
    for query in queries:
        gaps = with_gaps and with_gaps & needed_variables(chosen.premises, options, query)
        uses = outcome_uses([query] if continuous else [])
        outcomes = frozenset((n, use.has_mean) for n, use in uses.items() if n in continuous)
        groups.setdefault((gaps, outcomes), []).append(query)

    studies: dict[Query, Study | InputError] = {}
    for (gaps, outcomes), own in groups.items():
        uses = {name: outcome_uses(own)[name] for name, _ in outcomes}
        try:
            required = {*gaps, *uses}
            study = open_study(data, chosen, options, own, required, uses) if required else shared
            studies |= dict.fromkeys(own, study.for_batch(dict.fromkeys(own)))
        except InputError as error:
            studies |= dict.fromkeys(own, error)
    return studies


def _outcomes(
    options: BoundOptions, study: Study | InputError, queries: list[Any]
) -> Iterator[Outcome]:
    if isinstance(study, InputError):
        yield from [study] * len(queries)
        return
    executor, solver = options.executor, options.solver
    if executor is None:
        yield from (_attempt(study, solver, query) for query in queries)
        return
    # The shared network is trained here, once, and the workers leave it the queries that need it.
    # They leave those whose interval needs the rows too.
    resampler = study.resampler and replace(study.resampler, rows=None)
    sent = replace(study, batch=Batch((), is_remote=True), resampler=resampler)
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
