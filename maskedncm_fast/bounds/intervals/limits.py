"""From the sampling error of a query's terms to the limits of the query.

Each term gets limits from a beta law, which stay right when events are few. The limits of a
difference or a ratio are recovered from those, as in Zou and Donner's "Construction of confidence
limits about effect measures: a general approach".
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ...inference.coded_query import CodedQuery, CodedTerm, combined_range, is_ratio

# The part of one more row that a limit allows for. For a binomial count, 0.5 gives the Jeffreys
# interval and 1 the Clopper-Pearson one. This gives very nearly the mid-p interval between them.
_PART_OF_A_ROW = 0.7
_NEARLY_NORMAL = 1e7  # a beta law whose parameters both exceed this
_LEAST_CLUSTERS = 1.5  # below which nothing shows how clusters differ
_LOW, _HIGH = 0, 1


@dataclass(frozen=True, eq=False)
class TermEstimate:
    ends: tuple[float, float]  # apart where some rows' outcomes could be anything
    draws: np.ndarray  # [resamples, (low, high)]
    rise: float  # how far one more row with the highest outcome would move it
    fall: float  # the same, with the lowest
    hidden_variance: float = 0.0  # what the resamples cannot show
    clusters: float | None = None  # how many of equal size its rows are worth


class Interval(NamedTuple):
    low: float
    high: float
    ends: tuple[float, float]  # the estimate, before its sampling error
    draws: np.ndarray  # [resamples, (low, high)]

    @property
    def width(self) -> float:
        return self.high - self.low


class _Side(NamedTuple):
    """One end of a term, and how far beyond it the limit lies."""

    end: float
    gap: float
    normal_gap: float  # what it would be with no skew
    scores: np.ndarray  # the product of two sides' scores is their correlation


def interval_of(query: CodedQuery, estimates: Sequence[TermEstimate], level: float) -> Interval:
    sides = [
        [_side(term, estimate, side, (1 - level) / 2) for side in (_LOW, _HIGH)]
        for term, estimate in zip(query, estimates, strict=True)
    ]
    apart = [(low.end - low.gap, high.end + high.gap) for low, high in sides]
    (first_low, first_high), (second_low, second_high) = sides[0], sides[-1]
    if len(query) == 2 and not is_ratio(query):
        low = first_low.end - second_high.end - _joint_gap(first_low, second_high)
        high = first_high.end - second_low.end + _joint_gap(first_high, second_low)
    elif is_ratio(query) and min(apart[0][0], apart[1][0]) >= 0:
        low, inverse = _least_ratio(first_low, second_high), _least_ratio(second_low, first_high)
        high = 1 / inverse if inverse else math.inf
    else:
        low, high = combined_range(query, apart).tolist()
    lower, upper = combined_range(query, [own.ends for own in estimates]).tolist()
    draws = combined_range(query, [own.draws for own in estimates])
    return Interval(low, high, (lower, upper), draws)


def effective_count(sizes: np.ndarray) -> float:
    """Kish's: how many parts of equal size would give a mean as precise as these do."""
    return float(sizes.sum() ** 2 / (sizes @ sizes)) if sizes.any() else 0.0


def student_stretch(tail: float, freedom: float) -> float:
    """How much further out Student's quantile lies than the normal one."""
    from scipy.special import stdtrit  # only now, as it is slow to import

    return float(stdtrit(freedom, tail)) / NormalDist().inv_cdf(tail)


def _side(term: CodedTerm, estimate: TermEstimate, side: int, tail: float) -> _Side:
    least, most = term.payoff_range
    end, draws = estimate.ends[side], estimate.draws[:, side]
    deviations = (draws - draws.mean()) / math.sqrt(len(draws) - 1)
    variance = float(deviations @ deviations) + estimate.hidden_variance
    steps = [estimate.fall, estimate.rise]
    rooms = [max(end - least, 0), max(most - end, 0)]
    own_variance = variance + _PART_OF_A_ROW * steps[side] ** 2
    freedom = len(draws) - 1.0
    if estimate.clusters is not None:
        if estimate.clusters < _LEAST_CLUSTERS:
            return _Side(end, rooms[side], rooms[side], 0 * deviations)
        freedom = 1 / (1 / freedom + 1 / (estimate.clusters - 1))
        # Events that come in clusters count for less, as in Korn and Graubard's interval.
        if (independent := max(steps[0] * rooms[1], steps[1] * rooms[0])) > 0:
            steps = [step * max(variance / independent, 1) for step in steps]
    outward, inward = min(steps[side], rooms[side]), min(steps[1 - side], rooms[1 - side])
    shift = _PART_OF_A_ROW * outward - (1 - _PART_OF_A_ROW) * inward
    variance += _PART_OF_A_ROW * outward**2 + (1 - _PART_OF_A_ROW) * inward**2
    if not variance or not rooms[side]:
        return _Side(end, 0.0, 0.0, 0 * deviations)
    gap = shift + _beta_gap(rooms[1 - side] + shift, rooms[side] - shift, variance, tail)
    stretch = student_stretch(tail, freedom)
    normal_gap = -NormalDist().inv_cdf(tail) * math.sqrt(own_variance)
    gap, normal_gap = (min(max(own, 0) * stretch, rooms[side]) for own in (gap, normal_gap))
    return _Side(end, gap, normal_gap, deviations / math.sqrt(own_variance or variance))


def _beta_gap(behind: float, ahead: float, variance: float, tail: float) -> float:
    """How far an upper quantile lies above the mean, whose distances to the two ends are given."""
    from scipy.special import betaincinv  # only now, as it is slow to import

    span = behind + ahead
    if (count := behind * ahead / variance - 1) <= 0:
        return (
            ahead if behind > 0 else min(ahead, -NormalDist().inv_cdf(tail) * math.sqrt(variance))
        )
    if min(behind, ahead) / span * count > _NEARLY_NORMAL:
        return -NormalDist().inv_cdf(tail) * math.sqrt(variance)
    # The quantile is measured from the nearer end, which keeps the digits of a rare event.
    if behind < ahead:
        quantile = betaincinv(count * behind / span, count * ahead / span, 1 - tail)
        return span * float(quantile) - behind
    return ahead - span * float(betaincinv(count * ahead / span, count * behind / span, tail))


def _paired(first: _Side, second: _Side) -> tuple[float, float, float]:
    """Their gaps, and their correlation. The skew of an error that both share cancels out."""
    correlation = float(first.scores @ second.scores)
    shared = max(correlation, 0) ** 2
    one, other = (own.gap + shared * (own.normal_gap - own.gap) for own in (first, second))
    return one, other, correlation


def _joint_gap(first: _Side, second: _Side) -> float:
    one, other, correlation = _paired(first, second)
    return math.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0))


def _least_ratio(top: _Side, bottom: _Side) -> float:
    """The r at which the lower limit of top - r * bottom is zero."""
    below, above, correlation = _paired(top, bottom)
    if (constant := top.end**2 - below**2) <= 0:
        return 0.0
    middle = top.end * bottom.end - correlation * below * above
    root = math.sqrt(max(middle**2 - constant * (bottom.end**2 - above**2), 0))
    return constant / (middle + root) if middle + root > 0 else math.inf
