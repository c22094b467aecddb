"""Bounds each candidate treatment's best contrast on one outcome."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from .._core.errors import QueryError, WarningLog, listing
from .._core.progress import progress_bar
from ..inference.continuous import outcome_uses
from ..inference.query import Query, Term
from ..inference.query_text import as_query
from .answer import answer
from .class_choice import ChosenClass, choose_class
from .options import BoundOptions
from .preparation import open_study
from .result import Bounds
from .screening import Screening, best_contrast, effects_table, treated


def screen_treatments(
    data: Any, graph: Any, outcome: Any, named: list[str] | None, options: BoundOptions
) -> Screening:
    chosen = choose_class(data, graph, options, _outcome_names(outcome))
    term, warnings = _outcome_term(chosen, outcome), WarningLog()
    candidates = named or sorted(set(chosen.dag_class.graph.nodes) - set(term.observed_names))
    candidates, causes, refused = _sort_out(chosen, term, candidates, is_asked_for=bool(named))
    if refused:
        warnings.add(f"{listing(refused)} may cause a condition of {term}, and were left out.")
    asked = [Query.of_terms(term), *(treated(term, name, None) for name in causes)]
    study = open_study(data, chosen, options, asked)
    warnings += study.warnings
    study = replace(study, run=replace(study.run, progress=False))
    results: dict[str, tuple[Query, Bounds] | None] = dict.fromkeys(candidates)
    with progress_bar("Screening", 2 * len(causes), options.run.progress) as bar:
        contrasts = {}
        for name in causes:
            if contrast := best_contrast(study, term, name):
                contrasts[name] = contrast
            bar.update()
        study = study.for_batch(contrasts.values())
        for name, contrast in contrasts.items():
            results[name] = contrast, answer(study, contrast, options.solver, options.executor)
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


def _as_outcome(outcome: Any, nodes: Collection[str]) -> Query:
    if isinstance(outcome, Mapping) or outcome in nodes:
        return Query(outcome)
    if isinstance(outcome, str) and not outcome.rstrip().endswith((")", "]")):
        is_event = not set(outcome).isdisjoint("=<>{\u2264\u2265\u2260")
        return as_query(f"P({outcome})") if is_event else Query(outcome)
    return as_query(outcome)


def _outcome_names(outcome: Any) -> set[str]:
    """Those that may be continuous. Until the nodes are known, the text itself may name one."""
    try:
        return {str(outcome), *outcome_uses([_as_outcome(outcome, ())])}
    except QueryError:
        return {str(outcome)}


def _outcome_term(chosen: ChosenClass, outcome: Any) -> Term:
    query = chosen.checked(_as_outcome(outcome, chosen.dag_class.graph.nodes))
    if query.targets or len(query.terms) > 1:
        raise QueryError(
            f"The outcome {query} is more than one term without do(...). Give an outcome such as "
            "'y=1': screening sets each treatment itself."
        )
    return query.terms[0]


def _check_group_is_fixed(chosen: ChosenClass, query: Query) -> None:
    if caused := chosen.dag_class.caused_conditions(query):
        target, condition = caused[0]
        raise QueryError(
            f"The outcome is conditioned on {condition!r}, which {target!r} may cause. Each of its "
            "states would then select another group, so their contrast cannot be ranked as an "
            "effect. Remove the condition, or ask `bound` for that contrast."
        )


def _sort_out(
    chosen: ChosenClass, outcome: Term, candidates: list[str], is_asked_for: bool
) -> tuple[list[str], list[str], list[str]]:
    """The treatments to list, those that may cause the outcome, and those that cannot be asked."""
    pdag, causes, refused = chosen.dag_class.pdag, [], []
    outcomes = chosen.dag_class.numbers(outcome.outcome_names)
    for name in candidates:
        try:
            _check_group_is_fixed(chosen, chosen.checked(treated(outcome, name, None)))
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
