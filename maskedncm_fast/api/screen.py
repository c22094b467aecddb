"""Rank the candidate treatments of one outcome."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from .._core.errors import InputError, QueryError, WarningLog, listing, suggestion
from .._core.progress import progress_bar
from ..bounds.result import Bounds
from ..bounds.screening import Screening, best_contrast, effects_table, treated
from ..bounds.study import Batch
from ..inference.query import Query, Term
from ..inference.query_text import as_query
from .bound import bound
from .bounding_job import BoundingJob, answer
from .learn_cpdag import variable_names


def screen(
    data: Any,
    graph: Any,
    outcome: Query | Mapping[Any, Any] | str,
    *,
    treatments: Iterable[Any] | None = None,
    method: str = "exact",
    **options: Any,
) -> Screening:
    """Rank treatments by the change in `outcome` that holds in every member of the class.

    Each treatment is given the change of state whose least effect is greatest.

    Args:
        graph: As in `bound`. None learns one.
        outcome: An event such as "y=1" or {"y": 1}, a numeric variable's name for its mean, or a
            query without do(...), such as "P(y >= 4 | age=30)".
        treatments: The candidates. By default they are all the other variables.
        options: Any of `bound`'s.
    """
    defaults = bound.__kwdefaults__ or {}
    for name in options.keys() - defaults.keys():
        raise InputError(f"`screen` has no option {name!r}. {suggestion(name, defaults)}")
    named = variable_names(treatments, "treatments")
    job = BoundingJob(data, graph, {**defaults, **options, "method": method})
    term, warnings = _outcome_term(job, outcome), WarningLog()
    candidates = named or sorted(set(job.dag_class.graph.nodes) - set(term.observed_names))
    candidates, causes, refused = _sort_out(job, term, candidates, is_asked_for=bool(named))
    if refused:
        warnings.add(f"{listing(refused)} may cause a condition of {term}, and were left out.")
    asked = [Query.of_terms(term), *(treated(term, name, None) for name in causes)]
    study = job.open_study(set().union(*map(job.needed_variables, asked)))
    warnings += study.warnings
    results: dict[str, tuple[Query, Bounds] | None] = dict.fromkeys(candidates)
    with progress_bar("Screening", 2 * len(causes), job.run.progress) as bar:
        study.run, contrasts = replace(study.run, progress=False), {}
        for name in causes:
            if contrast := best_contrast(study, term, name):
                contrasts[name] = contrast
            bar.update()
        study.batch = Batch(tuple(contrasts.values()))
        for name, contrast in contrasts.items():
            results[name] = contrast, answer(study, contrast, job.solver, job.options["executor"])
            bar.update()
    bounds = {name: result[1] for name, result in results.items() if result}
    own_warnings = {n: [w for w in own.warnings if w not in warnings] for n, own in bounds.items()}
    if doubtful := [name for name, own in own_warnings.items() if own]:
        warnings.add(
            f"The `bounds` of {listing(doubtful)} have `warnings`. The first says: "
            f"{own_warnings[doubtful[0]][0]}"
        )
    if searched := [name for name, own in bounds.items() if not own.complete]:
        warnings.add(
            f"Only some members were examined for {listing(searched)}, so `guaranteed` may be too "
            "high. Pass method='exact' and search='enumerate' to examine them all."
        )
    table, graph = effects_table(results), study.dag_class.graph  # which experiments may narrow
    return Screening(str(term), table, bounds, graph, study.learned, tuple(warnings))


def _outcome_term(job: BoundingJob, outcome: Any) -> Term:
    if isinstance(outcome, Mapping) or outcome in job.dag_class.graph.nodes:
        outcome = Query(outcome)
    elif isinstance(outcome, str) and not outcome.rstrip().endswith((")", "]")):
        is_event = not set(outcome).isdisjoint("=<>{\u2264\u2265\u2260")
        outcome = as_query(f"P({outcome})") if is_event else Query(outcome)
    query = job.checked(outcome)
    if query.targets or len(query.terms) > 1:
        raise QueryError(
            f"The outcome {query} is more than one term without do(...). Give an outcome such as "
            "'y=1': screening sets each treatment itself."
        )
    return query.terms[0]


def _sort_out(
    job: BoundingJob, outcome: Term, candidates: list[str], is_asked_for: bool
) -> tuple[list[str], list[str], list[str]]:
    """The treatments to list, those that may cause the outcome, and those that cannot be asked."""
    pdag, causes, refused = job.dag_class.pdag, [], []
    outcomes = job.dag_class.numbers(outcome.outcome_names)
    for name in candidates:
        try:
            job.checked(treated(outcome, name, None))
        except QueryError:
            if is_asked_for:
                raise
            refused.append(name)
            continue
        if not pdag.possible_descendants(pdag.index[name]).isdisjoint(outcomes):
            causes.append(name)
    if len(refused) == len(candidates):
        raise QueryError(f"No variable is left to screen for {outcome}. Remove its conditions.")
    return [name for name in candidates if name not in refused], causes, refused
