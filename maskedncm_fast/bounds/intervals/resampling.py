"""`confidence=`: an interval for the whole range. It joins the intervals of the members."""

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from ..._core.digits import readable_range
from ...inference.members import Member
from ..methods import METHODS, Solver
from ..result import Bounds
from ..study import Problem
from ..support import fixed_value
from .members import member_intervals
from .plan import Resampler
from .refits import refitted
from .resamples import Basis, Resamples

_FEW_CLUSTERS = 20
_WEAK_EDGES = "The interval may be too narrow: resamples also miss an edge too weak for these rows."


def with_interval(
    result: Bounds, problem: Problem, solver: Solver, resampler: Resampler, executor: Any
) -> Bounds:
    """`solver` is the one that was asked for, which may be "auto"."""
    plan, members = resampler.plan, _members(result, problem)
    found = member_intervals(problem, members, resampler, solver.trains_network, executor)
    intervals = [interval for interval, _ in found]
    draws, ends = np.array([own.draws for own in intervals]), [own.ends for own in intervals]
    resamples = Resamples(
        plan.confidence,
        np.column_stack([draws[:, :, 0].min(axis=0), draws[:, :, 1].max(axis=0)]),
        resampler.clusters,
        plan.retrain if METHODS[result.method].trains_network else None,
        basis=max((basis for _, basis in found), key=get_args(Basis).index),
        estimate=(float(np.min(ends)), float(np.max(ends))),
    )
    low, high = min(own.low for own in intervals), max(own.high for own in intervals)
    if max(low - result.lower, result.upper - high) > (high - low) / 4 > 0:
        problem.warnings.add(
            f"The rows alone give the interval {readable_range((low, high))}, which was widened to "
            "hold the method's own answer. Trust the interval rather than that answer."
        )
    if plan.relearn or resamples.retrained:
        ran = replace(solver, method=result.method)
        resamples, limits = refitted(resamples, result, members, problem, ran, resampler, executor)
        low, high = min(low, limits[0]), max(high, limits[1])
    if low == high and any(fixed_value(problem, member) is None for member in members):
        problem.warnings.add(
            "Every resample gives the same answer, so the interval shows no sampling error. "
            "Resampling cannot allow for an outcome that the rows never show."
        )
    if (resampler.clusters or _FEW_CLUSTERS) < _FEW_CLUSTERS:
        problem.warnings.add(
            f"The interval rests on only {resampler.clusters} clusters. With under "
            f"{_FEW_CLUSTERS}, it may be too narrow."
        )
    return replace(
        result,
        interval=(min(low, result.lower), max(high, result.upper)),
        resamples=resamples,
        notes=(*result.notes, _WEAK_EDGES) if plan.relearn and not result.learned else result.notes,
        warnings=tuple(problem.warnings),
    )


def _members(result: Bounds, problem: Problem) -> list[Member]:
    """The member behind each possible effect."""
    dag_class, choices = problem.study.dag_class, [e.parent_sets for e in result.possible_effects]
    listed = {m.parent_sets: m for m in dag_class.members(problem.query, len(choices)) or ()}
    return [listed.get(own) or dag_class.member_with(problem.query, dict(own)) for own in choices]
