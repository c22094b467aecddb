"""Bounds each candidate treatment's best contrast on one outcome."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._core.errors import QueryError, WarningLog, listing
from .._core.progress import progress_bar
from ..inference.coded_query import code_query
from ..inference.continuous import outcome_uses
from ..inference.query import Query, Term
from ..inference.query_text import as_query
from .all_treatments import AllTreatments, possible_causes
from .class_choice import ChosenClass, choose_class
from .contrasts import Contrast, ContrastBounds, best_contrast, quick_contrast, treated
from .options import BoundOptions
from .preparation import open_study
from .result import Bounds
from .screening import ROWS_PRINTED, Screening, effects_table
from .study import Study


def screen_treatments(
    data: Any, graph: Any, outcome: Any, named: list[str] | None, options: BoundOptions
) -> Screening:
    chosen = choose_class(data, graph, options, _outcome_names(outcome))
    term, warnings = _outcome_term(chosen, outcome), WarningLog()
    solver = replace(options.solver, gives_way=options.method in ("auto", "exact"))
    candidates = named or sorted(set(chosen.dag_class.graph.nodes) - set(term.observed_names))
    candidates, causes, refused = _sort_out(chosen, term, candidates, is_asked_for=bool(named))
    if refused:
        warnings.add(f"{listing(refused)} may cause a condition of {term}, and were left out.")
    study, absent = _open(data, chosen, options, term, candidates, causes, named)
    candidates, causes = ([n for n in own if n not in absent] for own in (candidates, causes))
    warnings += study.warnings
    study = replace(study, run=replace(study.run, progress=False))
    study = _sharing_misfit(study, term, causes, warnings)
    causes = [name for name in causes if study.counts.sizes[name] > 1]
    contrasts = _trailing_contrasts(study, term, causes, options)
    queries = {name: contrast.query for name, contrast in contrasts.items()}
    leading = [name for name in causes if name not in contrasts]
    with progress_bar("Screening", 2 * len(leading), options.run.progress) as bar:
        for name in leading:
            queries[name] = best_contrast(study, term, name, solver)
            bar.update()
        study = _allowing_for_choice(study.for_batch(queries.values()), causes)
        bounds = ContrastBounds(study, {name: queries[name] for name in causes}, solver)
        for name in leading:
            contrasts[name] = Contrast.of(queries[name], bounds.find(name, options.executor))
            bar.update()
    _pass_on_warnings({name: bounds[name] for name in leading}, warnings)
    unit = code_query(Query.of_terms(term), study.counts.states)[0].unit if causes else 1
    table = effects_table({name: contrasts.get(name) for name in candidates}, unit)
    graph = study.dag_class.graph  # which experiments may narrow
    if study.premises and study.premises.has_hidden_causes:
        graph = study.premises.mixed.graph
    confidence = options.resampling.confidence if options.resampling else None
    # Once every result is worked out, the ranking need not keep the study and its rows.
    results = dict(bounds) if leading == causes else bounds
    return Screening(str(term), table, results, graph, study.learned, tuple(warnings), confidence)


def _open(
    data: Any,
    chosen: ChosenClass,
    options: BoundOptions,
    outcome: Term,
    candidates: Sequence[str],
    causes: Sequence[str],
    named: Sequence[str] | None,
) -> tuple[Study, Collection[str]]:
    """The study, and the nodes that turn out to be hidden because the table lacks them."""
    # In a given graph with no hidden cause, the outcome needs all that any treatment does.
    is_plain = chosen.premises.are_plain and not chosen.is_learned
    asked = [] if is_plain else [treated(outcome, name, None) for name in causes]
    alone, idle = Query.of_terms(outcome), set(candidates).difference(causes)
    study = open_study(data, chosen, options, [alone, *asked], candidates=idle)
    if not (
        study.premises and (absent := study.premises.mixed.hidden - chosen.premises.mixed.hidden)
    ):
        return study, ()
    if named:
        study.premises.check(treated(outcome, min(absent.intersection(named) or named), None))
    asked = [treated(outcome, name, None) for name in causes if name not in absent]
    chosen = replace(chosen, premises=study.premises, warnings=tuple(study.warnings))
    return open_study(data, chosen, options, asked or [alone], candidates=idle), absent


def _sharing_misfit(
    study: Study, outcome: Term, causes: Sequence[str], warnings: WarningLog
) -> Study:
    """What the data say against the graph around the outcome counts for every treatment."""
    observed = Query.of_terms(outcome).observed
    if not (misfit := study.misfits.get(((), observed))):
        return study
    warnings.add(misfit)
    misfits = dict(study.misfits)
    for name in causes:
        misfits.setdefault(((name,), observed), misfit)
    return replace(study, misfits=misfits)


def _trailing_contrasts(
    study: Study, outcome: Term, causes: Sequence[str], options: BoundOptions
) -> dict[str, Contrast]:
    """The contrasts that rank too low to be printed, from one pass that they all share."""
    solver = options.solver
    is_plain = solver.method == "exact" and solver.search != "policy" and not study.resampler
    if not is_plain or (study.premises and not study.premises.are_plain):
        return {}
    if len(causes) <= ROWS_PRINTED or study.learned:
        return {}
    coded = code_query(Query.of_terms(outcome), study.counts.states)[0]
    if (shared := AllTreatments.of(study, coded)) is None:
        return {}
    found = {}
    for name in causes:
        if (values := shared.values(name, solver.config.most_parent_sets)) is not None:
            found[name] = quick_contrast(study, outcome, name, values, coded.unit)
    ranked = sorted(found, key=lambda name: (max(found[name].lower, 0), found[name].upper))
    return {name: found[name] for name in ranked[:-ROWS_PRINTED]}


def _allowing_for_choice(study: Study, causes: Sequence[str]) -> Study:
    """The best of many contrasts is partly the luckiest, so they share the chance of a miss."""
    contrasts = sum(math.comb(study.counts.sizes[name], 2) for name in causes)
    if study.resampler is None or contrasts < 2:
        return study
    plan = study.resampler.plan
    plan = replace(plan, confidence=1 - (1 - plan.confidence) / contrasts)
    return replace(study, resampler=replace(study.resampler, plan=plan))


def _pass_on_warnings(bounds: Mapping[str, Bounds], warnings: WarningLog) -> None:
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


def _sort_out(
    chosen: ChosenClass, outcome: Term, candidates: list[str], is_asked_for: bool
) -> tuple[list[str], list[str], list[str]]:
    """The treatments to list, those that may cause the outcome, and those that cannot be asked."""
    dag_class = chosen.premises.mixed.whole

    def causes_of(names: Sequence[str]) -> set[str]:
        causes = possible_causes(dag_class.pdag, set(dag_class.numbers(list(names))))
        return set(dag_class.pdag.names_of(causes))

    selecting = causes_of([condition.name for condition in outcome.given])
    for name in candidates if is_asked_for else ():
        query = chosen.checked(treated(outcome, name, None))
        if name in selecting:
            raise QueryError(
                f"The outcome is conditioned on {dag_class.caused_conditions(query)[0][1]!r}, "
                f"which {name!r} may cause. Each of its states would then select another group, "
                "so their contrast cannot be ranked as an effect. Remove the condition, or ask "
                "`bound` for that contrast."
            )
    if not (listed := [name for name in candidates if name not in selecting]):
        raise QueryError(f"No variable is left to screen for {outcome}. Remove its conditions.")
    causes = causes_of(outcome.outcome_names)
    if rivals := chosen.rivals:  # an edge that the learned graph lacks may be merely faint
        outcomes = {rivals.pdag.index[name] for name in outcome.outcome_names}
        causes |= {name for name in listed if outcomes & rivals.may_cause(rivals.pdag.index[name])}
    refused = [name for name in candidates if name in selecting]
    return listed, [name for name in listed if name in causes], refused
