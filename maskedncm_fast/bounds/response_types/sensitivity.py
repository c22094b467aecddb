"""How much confounding the data need, and how much it takes to lose an effect's sign."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..._core.errors import InputError, warn
from ...inference.query_text import as_query
from ...kernels.choice import choose_run
from ..result import Bounds
from .assumptions import Assumptions
from .config import ResponseTypesConfig
from .members import MixedClass
from .premises import Premises
from .question import Question
from .result import MemberRange, ResponseTypeBounds

_GREATEST_FACTOR = 1e6  # which counts as no limit
_ACCEPTED_DEVIANCE = 5.41  # the most that the test of fit accepts for certain


def tipping_point(result: Bounds) -> float:
    question = _question_behind(result)
    null = float(question.query.is_ratio)

    def loses_sign(factor: float) -> bool:
        members = _members(question, factor)
        return min(own.lower for own in members) <= null <= max(own.upper for own in members)

    factor = _least_factor(loses_sign, least_fitting_factor(question, _ACCEPTED_DEVIANCE), 1e-7)
    if 1 < factor < math.inf and (least := least_fitting_factor(question)) > 1.002:
        warn(
            f"No model with `confounding` under {least:.3g} gives exactly these counts. Where "
            "chance is the reason, ranges come out too narrow, so the true tipping point may be "
            f"much lower. {instrument_advice(question)}".strip()
        )
    return factor


def instrument_advice(question: Question) -> str:
    """Names the arrows whose absence lets the counts restrict `confounding`, if there are any."""
    arrows = {
        f"{parent} -> {name}"
        for diagram in filter(None, question.diagrams)
        for name in diagram.district([str(question.treatment)]).names
        for parent in diagram.parents.get(str(question.treatment), ())
        if name in question.query.observed and parent not in (name, *diagram.parents[name])
    }
    advice = (
        f"To adjust for the treatment's causes in the usual way, add {', '.join(sorted(arrows))}."
    )
    return advice if arrows else ""


def least_fitting_factor(question: Question, allowance: float = 1e-6) -> float:
    """The least `confounding` whose deviance is within `allowance` of that with no limit."""
    most = _deviance(question, _GREATEST_FACTOR) + allowance
    return _least_factor(lambda factor: _deviance(question, factor) <= most, 1.0, 1e-3)


def _deviance(question: Question, factor: float) -> float:
    return min(own.deviance for own in _members(question, factor))


def _members(question: Question, factor: float) -> list[MemberRange]:
    assumptions = replace(question.assumptions, confounding=factor)
    return replace(question, assumptions=assumptions).member_ranges(is_thorough=False)


def _least_factor(holds: Callable[[float], bool], low: float, precision: float) -> float:
    """By bisection, for something that stays true as the factor grows."""
    if holds(low):
        return low
    if not holds(high := _GREATEST_FACTOR):
        return math.inf
    while high / low > 1 + precision:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def _question_behind(result: Bounds) -> Question:
    query, mixed = as_query(result.query), MixedClass(result.graph)
    if len(query.terms) != 2:
        raise InputError(
            f"A tipping point is where an effect loses its sign, and {query} has none. Ask for a "
            "difference or a ratio of two terms."
        )
    run = choose_run(
        "auto" if result.backend == "native" else "reference", "cpu", result.seed, False
    )
    if isinstance(result, ResponseTypeBounds):
        assert isinstance(result.config, ResponseTypesConfig)
        evidence = result.counts, replace(result.assumptions, confounding=1.0), result.experiments
        question = Question(mixed, query, *evidence, result.config, run, result.efficiency)
    else:
        counts: Any = getattr(result.lower_model.mechanisms, "counts", None)
        question = Question(
            mixed, query, counts, Assumptions((), 1.0), (), ResponseTypesConfig(), run
        )
    premises = Premises(mixed, question.assumptions)
    counted = [set(bag.names) for bag in question.counts.bags] if question.counts else []
    if not all(any(own.issuperset(bag) for own in counted) for bag in premises.bags([query])):
        raise InputError(
            "This result did not count the treatment together with all that a hidden cause would "
            "involve. Bound again with confounding=1, and ask that result for its tipping point."
        )
    return question
