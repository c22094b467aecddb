"""`confidence=` under hidden causes: an interval that holds the whole range.

An end of a range is the best of several linear bounds, one for each dual solution of its program.
Where they tie, as with a weak instrument, the best is biased inward and percentiles fail. So the
bounds that the resamples meet are given simultaneous intervals, and the best of those is taken.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ..._core.errors import QueryError
from ..._core.progress import progress_bar
from ...data.discrete.counts import strides_of
from ...data.discrete.grouped_counts import GroupedCounts
from ..intervals.plan import Resampler
from ..intervals.resamples import Resamples
from ..methods import Solver
from ..study import Problem
from .config import Deadline, TooLargeError
from .diagram import Diagram
from .likelihood import likeliest
from .method import question_of
from .multilinear import Points
from .program import Program
from .question import Question
from .ranges import Ranges
from .result import ResponseTypeBounds
from .tables import Tables

_MOST_REFITS = 20  # of the resamples that no model fits, to find their duals
_FEWEST_RESAMPLES = 20
_FEW_CLUSTERS = 20


class _End(NamedTuple):
    """A lower end. An upper end is held as the lower end of minus the query."""

    value: float
    limit: float
    resampled: np.ndarray


def with_interval(
    result: ResponseTypeBounds,
    problem: Problem,
    solver: Solver,
    resampler: Resampler,
    executor: Any,
) -> ResponseTypeBounds:
    question, plan, notes = question_of(problem, solver.config), resampler.plan, list(result.notes)
    deadline, tail = Deadline(question.config.seconds), (1 - plan.confidence) / 2
    drawn = resampler.grouped.resample(range(plan.resamples))
    dense = _counts_beside_resamples(question, resampler.grouped, drawn)
    tables, resampled = (
        question.tables(deadline, False),
        question.resampled_tables(dense, 1 + plan.resamples),
    )
    ends, others = [], []
    for diagram in question.diagrams:
        try:
            own = _ends_by_duals(question, diagram, tables, resampled, tail) if diagram else None
        except QueryError:  # it has no value in this member, which the range leaves out too
            continue
        if own:
            ends.append(own)
        else:
            others.append(diagram)
    if others:
        counts = (resampler.grouped.as_counts(drawn, number) for number in range(plan.resamples))
        questions = (question.about(own) for own in counts)
        with progress_bar("Resampling", plan.resamples, question.run.progress, "resample") as bar:
            ends.append(
                _ends_by_percentiles(question, others, questions, deadline, tail, bar.update)
            )
        notes.append("The interval comes from percentiles, and can fall short where bounds tie.")

    count = min(len(own[0].resampled) for own in ends)
    ranges = np.min([[end.resampled[:count] for end in own] for own in ends], axis=0).T * [1, -1]
    stretch = _student_stretch(resampler.grouped.groups, tail)
    low, high = (
        sign * min(_widened(own[side], stretch, question) for own in ends)
        for side, sign in enumerate((1, -1))
    )
    least, most = question.value_range
    interval = max(min(float(low), result.lower), least), min(max(float(high), result.upper), most)
    if count < plan.resamples:
        problem.warnings.add(
            f"There was time for only {count} resamples. Raise `seconds` in a ResponseTypesConfig."
        )
    if (resampler.clusters or _FEW_CLUSTERS) < _FEW_CLUSTERS:
        problem.warnings.add(
            f"The interval rests on only {resampler.clusters} clusters, and may be too narrow."
        )
    is_stuck = np.isfinite(ranges).all() and np.ptp(ranges, axis=0).max() < 1e-12
    is_null = len(question.terms) == 2 and result.lower == result.upper == problem.query.is_ratio
    if is_stuck and not is_null and interval != question.value_range:
        problem.warnings.add(
            "Every resample gives the same answer, so the interval shows no sampling error. "
            "Resampling cannot allow for an outcome that the rows never show."
        )
    if result.learned:
        problem.warnings.add(
            "The interval takes the learned graph as true, and can miss if it is not."
        )
    return replace(
        result,
        interval=interval,
        resamples=Resamples(plan.confidence, ranges, resampler.clusters, None),
        notes=tuple(notes),
        warnings=tuple(problem.warnings),
    )


def _counts_beside_resamples(
    question: Question, grouped: GroupedCounts, drawn: list[np.ndarray]
) -> Callable[[tuple[str, ...]], np.ndarray]:
    def dense(names: tuple[str, ...]) -> np.ndarray:
        """The real counts first."""
        pairs = zip(grouped.bags, drawn, strict=True)
        bag, counts = next(pair for pair in pairs if set(names).issubset(pair[0].names))
        sizes = [question.counts.sizes[name] for name in names]
        cells = strides_of(sizes) @ bag.codes[[bag.names.index(n) for n in names]].astype(np.int64)
        places = cells[:, None] + np.arange(counts.shape[1]) * math.prod(sizes)
        resampled = np.bincount(places.ravel(), counts.ravel(), counts.shape[1] * math.prod(sizes))
        return np.concatenate([question.counts.dense(names, question.run.backend), resampled])

    return dense


def _ends_by_duals(
    question: Question, diagram: Diagram, tables: Tables, resampled: Tables, tail: float
) -> list[_End] | None:
    """None unless both ends are attained in programs whose columns do not depend on the data."""
    with suppress(TooLargeError):
        ranges = question.ranges(diagram, tables)
        relaxations = ranges.relaxations
        if ranges.whole is None or any(
            p.space.restrictions.treatment for p in relaxations.exact.programs
        ):
            return None
        models = ranges.ends(ranges.whole).models
        if len(models) < 2 or any(points is None for points in models):
            return None
        networks = relaxations.parts.networks
        polynomials = [relaxations.polynomial(own, relaxations.free, resampled) for own in networks]
        ends = []
        for side, (points, sign) in enumerate(zip(models, (1, -1), strict=True)):
            assert points is not None
            value = sign * ranges.values(points, relaxations.polynomials)[0, side]
            # What the known tables do to the value, while the free ones are held still.
            held = sign * ranges.values(points, polynomials)[:, side]
            if not np.isfinite([value, *held]).all():
                return None
            gains, errors = _dual_bounds(ranges, points, sign, resampled)
            ends.append(_best_limit(value, gains, errors + (held[1:] - held[0]), tail))
        return ends
    return None


def _dual_bounds(
    ranges: Ranges, points: Points, sign: int, resampled: Tables
) -> tuple[np.ndarray, np.ndarray]:
    """For each set of duals met: its bound less the optimum, and its change in each resample."""
    plan, deadline = ranges.relaxations.exact, ranges.relaxations.budget.deadline
    coefficients, count = sign * ranges.slopes(points), resampled.resamples
    gains, duals, shifts = np.zeros(count), [np.zeros((count, 1))], [np.zeros((count, 1))]
    for place, (block, program) in enumerate(zip(plan.blocks, plan.programs, strict=True)):
        weights, fit = (
            plan.linear_form(coefficients, points, place)[1][0],
            ranges.relaxations.fits[block.part],
        )
        assert fit is not None
        table, cells = resampled.counted(block.part), fit.rows[0].cells
        targets = table.values.reshape(count, -1)[:, cells]
        targets = np.where(np.isnan(targets), targets[0], targets)
        own = _duals(program, weights, targets, table.counts.reshape(count, -1)[:, cells], deadline)
        distinct, numbers = np.unique(own.round(9), axis=0, return_inverse=True)
        costs = program.costs(weights)
        bounds = distinct @ targets[0] + [program.dual_bound(costs, dual) for dual in distinct]
        gains += bounds[numbers.ravel()] - weights @ points[place]
        duals.append(distinct[numbers.ravel()])
        shifts.append(targets - targets[0])
    distinct, first = np.unique(np.hstack(duals), axis=0, return_index=True)
    return gains[first], distinct @ np.hstack(shifts)[1:].T


def _duals(
    program: Program,
    weights: np.ndarray,
    targets: np.ndarray,
    counts: np.ndarray,
    deadline: Deadline,
) -> np.ndarray:
    duals = program.duals_for(weights, np.vstack([program.targets, targets[1:]]), deadline)
    unmet = np.flatnonzero(np.isnan(duals[:, 0]))[:_MOST_REFITS]
    if len(unmet):
        fitted = np.array(
            [likeliest(program, own, deadline, 1e-4).targets for own in counts[unmet]]
        )
        duals[unmet] = program.duals_for(weights, fitted, deadline)
    deadline.check()
    if np.isnan(duals[0, 0]):
        raise TooLargeError
    return np.where(np.isnan(duals), duals[0], duals)


def _best_limit(value: float, gains: np.ndarray, errors: np.ndarray, tail: float) -> _End:
    """`errors` is [bounds, resamples]."""
    spreads = np.sqrt((errors**2).mean(axis=1))
    studentised = errors / np.where(spreads > 1e-9, spreads, np.inf)[:, None]
    least, most = (-NormalDist().inv_cdf(own) for own in (tail, tail / len(gains)))
    critical = most  # Bonferroni's, where the resamples are too few for so far a percentile
    if tail * errors.shape[1] >= 5 - 1e-6:
        # Either sign, since a skewed count errs on the side that its resamples do not.
        largest = np.array([studentised.max(axis=0), -studentised.min(axis=0)])
        critical = max(least, np.quantile(largest, 1 - tail, axis=1).max())
    resampled = value + (gains[:, None] + errors).max(axis=0)
    return _End(value, value + float((gains - critical * spreads).max()), resampled)


def _ends_by_percentiles(
    question: Question,
    diagrams: list[Diagram | None],
    resamples: Iterator[Question],
    deadline: Deadline,
    tail: float,
    advance: Callable[[], Any],
) -> list[_End]:
    """The widest of the percentile, the reflected and the normal ends."""

    def lower_ends(own: Question, members: list[Diagram | None]) -> np.ndarray:
        tables = own.tables(Deadline(question.config.seconds / _FEWEST_RESAMPLES), False)
        try:
            found = [own.member_range(diagram, tables) for diagram in members]
        except QueryError:  # the resample has lost every row that meets a condition
            return np.multiply(question.value_range, [1, -1])
        return np.min([(member.lower, -member.upper) for member in found], axis=0)

    values, drawn = lower_ends(question, diagrams), list[np.ndarray]()
    for resample in resamples:
        if len(drawn) >= _FEWEST_RESAMPLES and deadline.has_passed:
            break
        drawn.append(lower_ends(resample, diagrams))
        advance()
    ends = []
    for value, own in zip(values, np.array(drawn).T, strict=True):
        reach = math.inf
        if np.isfinite([value, *own]).all():
            reach = np.abs(np.quantile(own - value, [tail, 1 - tail], method="weibull")).max()
            reach = max(reach, -NormalDist().inv_cdf(tail) * np.sqrt(np.mean((own - value) ** 2)))
        ends.append(_End(float(value), float(value - reach), own))
    return ends


def _student_stretch(groups: int, tail: float) -> float:
    if not 1 < groups < 200:
        return 1.0
    from scipy.special import stdtrit  # only now, as it is slow to import

    return float(stdtrit(groups - 1, tail) / NormalDist().inv_cdf(tail))


def _widened(end: _End, stretch: float, question: Question) -> float:
    if not math.isfinite(end.limit):
        return -math.inf
    reach = stretch * max(end.value - end.limit, 0)
    if question.query.is_ratio and question.value_range[0] >= 0 and end.value:
        # A ratio's error is nearer to normal on the log scale.
        return end.value * math.exp(min(-reach / end.value, 700))
    return end.value - reach
