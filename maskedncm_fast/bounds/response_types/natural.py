"""The range that holds under any graph: a row tells of the worlds that set what it already had."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...data.discrete.counts import JointCounts
from ...inference.coded_query import combine_ranges
from ...inference.query import World
from .decomposition import Events
from .worlds import Event


def payoff_range(term: Events) -> tuple[float, float]:
    """The least and the most that a term can be."""
    weights = term.outcomes[0].weights
    return (float(weights.min()), float(weights.max())) if term.is_mean else (0.0, 1.0)


def natural_range(
    terms: Sequence[Events], sparse: Callable[[list[str]], JointCounts], is_ratio: bool
) -> tuple[float, float]:
    events = [event for term in terms for event in term.outcomes + term.given]
    names = {event.name for event in events}
    names.update(name for event in events for name, _ in event.world.every_setting())
    seen = sparse(sorted(names))
    codes, shares = dict(zip(seen.names, seen.codes, strict=True)), seen.counts / seen.counts.sum()
    payoffs, ranges = [payoff_range(term) for term in terms], []
    for term, payoff in zip(terms, payoffs, strict=True):
        own = _product_range(term.outcomes + term.given, codes) @ shares
        if term.given:
            own = combine_ranges([own, _product_range(term.given, codes) @ shares], True, False)
        ranges.append(np.clip(own, *payoff))
    low, high = combine_ranges(ranges, is_ratio, min(payoffs)[0] >= 0).tolist()
    return low, high


def _product_range(events: Sequence[Event], codes: Mapping[str, np.ndarray]) -> np.ndarray:
    """[(low, high), rows]. Only the first event's weights can be negative."""
    ends = np.ones((2, 1))
    for event in events:
        unseen = np.array([[event.weights.min()], [event.weights.max()]])
        own = np.where(_is_actual(event.world, codes), event.weights[codes[event.name]], unseen)
        corners = (ends[:, None] * own).reshape(4, -1)
        ends = np.stack([corners.min(axis=0), corners.max(axis=0)])
    return ends


def _is_actual(world: World, codes: Mapping[str, np.ndarray]) -> np.ndarray:
    is_actual = np.array(True)
    for name, setting in world.every_setting():
        if not isinstance(setting, World):
            is_actual = is_actual & (codes[name] == setting)
    return is_actual
