"""`method="response_types"`: each member's range, and what the result should say about them."""

from collections.abc import Sequence
from dataclasses import replace

from ..._core.digits import readable
from ..._core.errors import InputError, listing
from ...data.discrete.scales import has_knots
from ...inference.continuous import refuse_continuous_causes
from ..study import Problem, Search
from .clusters import design_effect
from .config import ResponseTypesConfig
from .likelihood import REJECTED_BELOW
from .question import Question
from .result import MemberRange, ResponseTypeBounds
from .sensitivity import instrument_advice, least_fitting_factor

_RULED_OUT_BELOW = 1e-4  # the p-value at which experiments remove a member from the class
_MOST_UNSUPPORTED = 0.01
_NEAREST = "The range is that of the nearest table that fits, so it may be narrow and still wrong."


def question_of(problem: Problem, config: ResponseTypesConfig) -> Question:
    study = problem.study
    assert study.premises
    evidence = study.counts, study.premises.assumptions, study.experiments
    return Question(
        study.premises.mixed, problem.query, *evidence, config, study.run, study.efficiency
    )


def solve(problem: Problem, config: ResponseTypesConfig, search: Search) -> ResponseTypeBounds:
    study, query, question = problem.study, problem.query, question_of(problem, config)
    assert study.premises
    if study.resampler and study.resampler.plan.relearn:
        raise InputError(f"`relearn` cannot be used, as {study.premises.need_for_types(query)}.")
    study.counts.require(sorted(study.premises.needed_variables(query)))
    refuse_continuous_causes(query, study.premises.mixed.whole, study.counts.states)
    if study.resampler and study.resampler.clusters:
        inflation = design_effect(study.resampler.grouped, question.testable_districts)
        question = replace(question, efficiency=min(question.efficiency, 1 / inflation))
    notes = _notes(question)
    members = question.member_ranges(notes=notes)
    if study.experiments:
        kept = [own for own in members if own.p_value >= _RULED_OUT_BELOW] or members
        if ruled_out := len(members) - len(kept):
            notes.append(f"The experiments rule out {ruled_out} of {len(members)} members.")
        members = kept
    members.sort(key=lambda own: (own.lower, own.upper, own.parent_sets))
    notes += dict.fromkeys(note for own in members for note in own.notes)
    is_fitted = _check_fit(question, members, problem, notes)
    if misfit := study.misfits.get((query.targets, query.observed)):
        problem.warnings.add(misfit)
    reason = study.premises.need_for_types(query) or "the query rests on unseen parent values"
    ends = min(own.lower for own in members), max(own.upper for own in members)
    result = ResponseTypeBounds(
        query=str(query),
        lower=ends[0],
        upper=ends[1],
        complete=True,
        unsupported_mass=max(own.unsupported_mass for own in members),
        worst_case=ends,
        standard_error=0.0,
        possible_effects=(),
        graph=study.premises.mixed.graph,
        rows=round(study.counts.total),
        method="response_types",
        reason=None if study.premises.is_asked_for else reason,
        search="enumerate",
        config=config,
        backend=study.run.backend,
        device="cpu",
        seed=study.run.seed,
        history={},
        notes=(*study.counts.notes, *notes),
        warnings=(),
        fitted=is_fitted and not misfit,
        learned=study.learned,
        knowledge=study.knowledge,
        members=tuple(members),
        tolerance=question.tolerance,
        assumptions=question.assumptions,
        counts=study.counts,
        experiments=study.experiments,
        efficiency=question.efficiency,
    )
    _warn_of_width(result, problem)
    return replace(result, warnings=tuple(problem.warnings))


def _notes(question: Question) -> list[str]:
    states, notes = question.counts.states, question.assumptions.notes(question.counts.states)
    if question.mixed is not question.given:
        others = sorted(question.mixed.groups[-1] - {question.treatment})
        edges = ", ".join(f"{question.treatment} <-> {name}" for name in others)
        notes.append(f"No hidden cause at the treatment mattered, so `confounding` adds {edges}.")
    for name in question.query.observed:
        if has_knots(states[name]):
            notes.append(
                f"The range takes {name!r} to stay between the least and the greatest value seen, "
                f"{readable(states[name][0])} and {readable(states[name][-1])}."
            )
    return notes


def _check_fit(
    question: Question, members: Sequence[MemberRange], problem: Problem, notes: list[str]
) -> bool:
    """Whether some member can have given the data."""
    best = max(members, key=lambda own: own.p_value)
    rejected = sum(own.p_value < REJECTED_BELOW for own in members)
    if 0 < rejected < len(members):
        notes.append(
            f"The data contradict {rejected} of the {len(members)} members, which the range still "
            "includes. `effects` lists them."
        )
    if not best.fits or (worst := min(best.fits, key=lambda fit: fit.p_value)).deviance < 1e-6:
        return True
    figures = f"{listing(worst.variables)} (deviance {worst.deviance:.4f}, p = {best.p_value:.2g})"
    given, is_accepted = question.assumptions.confounding, best.p_value >= REJECTED_BELOW
    least = least_fitting_factor(question) if question.treatment in worst.variables else 1.0
    if given and given * 1.002 < least:
        # Even where chance explains the gap, the fit leaves the range little or no width.
        chance = "Chance alone can explain that. " * is_accepted
        problem.warnings.add(
            f"No model with confounding={given:g} gives the counts of {figures}. The least that "
            f"does is {least:.3g}. {chance}{_NEAREST} {instrument_advice(question)}".strip()
        )
        return False
    if is_accepted:
        notes.append(f"No model gives exactly the counts of {figures}, so the likeliest were used.")
        return True
    problem.warnings.add(
        f"The data contradict {_culprit(question, worst.variables)} at {figures}. {_NEAREST} Look "
        "for a missing arrow or hidden cause there, or drop an assumption."
    )
    return False


def _culprit(question: Question, variables: Sequence[str]) -> str:
    edges = [f"{a} -> {b}" for a, b, _ in question.assumptions.monotone if b in variables]
    suspects = [f"the assumption that {', '.join(edges)} is monotone"] * bool(edges)
    suspects += ["the experiments"] * bool(question.experiments)
    return " or ".join([*suspects, "the graph"])


def _warn_of_width(result: ResponseTypeBounds, problem: Problem) -> None:
    oversized = [part for own in result.members for part in own.oversized]
    is_restricted = bool(result.assumptions or result.experiments)
    if oversized and (is_restricted or not result.sharp):
        unused = ", without any assumption or experiment there" * is_restricted
        problem.warnings.add(
            f"The range is guaranteed, but may be wider than it need be: {oversized[0]} is too "
            f"large for the budget, and was bounded by a simpler rule{unused}. Use fewer states, "
            "or raise `seconds`, `most_cells` or `most_members` in a ResponseTypesConfig."
        )
    if result.unsupported_mass > _MOST_UNSUPPORTED:
        problem.warnings.add(
            f"Up to {result.unsupported_mass:.1%} of the probability passes through parent values "
            "that the data never shows, and the range allows for whatever happens there. More "
            "rows or fewer states would narrow it."
        )
