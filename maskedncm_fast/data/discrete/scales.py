"""Gives a continuous outcome states, from whose counts a query comes out exactly in its own units.

For a threshold, the states are the intervals between the thresholds that are asked about. For a
mean they are a few of the outcome's values, called knots. Each row's weight is shared between the
two knots around its value so that their weighted mean is that value. Every sum of the outcome is
then kept, and any method that reads counts can estimate it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .encoding import code_type

_KNOTS, _INTERVALS = "knots of a measurement", "intervals of a measurement"  # names of the states
_MOST_KNOTS = 16  # which add about 2% to the variance of a normal outcome
_SUMMARY_SIZE = 2048


@dataclass(frozen=True)
class OutcomeUse:
    """What is asked of an outcome. A cut parts the values above it from the rest."""

    has_mean: bool = False
    cuts: frozenset[float] = frozenset()

    def __or__(self, other: "OutcomeUse") -> "OutcomeUse":
        return OutcomeUse(self.has_mean or other.has_mean, self.cuts | other.cuts)


def has_knots(states: pd.Index) -> bool:
    return bool(states.name == _KNOTS)


def is_measured(states: pd.Index) -> bool:
    """Whether these states stand for a continuous outcome."""
    return states.name in (_KNOTS, _INTERVALS)


def cuts_of(states: pd.Index) -> np.ndarray:
    """The cuts that no state of a continuous outcome straddles."""
    if not has_knots(states):
        return np.asarray(states.right[:-1])
    knots = states.to_numpy()
    return np.asarray(knots[:-1][np.nextafter(knots[:-1], np.inf) == knots[1:]])


def summary_of(values: np.ndarray) -> np.ndarray:
    """Evenly spaced order statistics, with the least and the greatest among them."""
    places = np.linspace(0, len(values) - 1, min(len(values), _SUMMARY_SIZE))
    return np.asarray(np.sort(values)[places.round().astype(int)])


def states_for(use: OutcomeUse, values: np.ndarray) -> pd.Index:
    cuts = np.array(sorted(use.cuts), float)
    if not use.has_mean:
        return pd.IntervalIndex.from_breaks([-np.inf, *cuts, np.inf], name=_INTERVALS)
    # With a knot on either side of a cut, no weight is shared across it.
    knots = np.concatenate([_knots(summary_of(values)), cuts, np.nextafter(cuts, np.inf)])
    return pd.Index(np.unique(knots), name=_KNOTS)


def _knots(values: np.ndarray) -> np.ndarray:
    """The quartiles, and then a knot wherever sharing adds the most variance."""
    knots = np.unique(np.quantile(values, np.linspace(0, 1, 5), method="nearest"))
    while 1 < len(knots) < _MOST_KNOTS:
        below = _knot_below(values, knots)
        added = (values - knots[below]) * (knots[below + 1] - values)
        if not added.any():
            break
        inside = values[(below == np.bincount(below, added).argmax()) & (added > 0)]
        knots = np.union1d(knots, inside[abs(inside - inside.mean()).argmin()])
    return knots


def _knot_below(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.searchsorted(knots[1:-1], values)


def codes_for(values: np.ndarray, states: pd.Index) -> np.ndarray:
    """Each value's interval, or the lower of its two knots."""
    if has_knots(states):
        return _knot_below(values, states.to_numpy()).astype(code_type(len(states)))
    cuts = cuts_of(states)
    with np.errstate(over="ignore"):
        if (values.astype(np.float32) == values).all():
            # A float32 1.1 widens to more than 1.1, yet it is the number that the user typed.
            for narrow in cuts.astype(np.float32):
                values = np.where(values == float(narrow), float(str(narrow)), values)
    return np.searchsorted(cuts, values).astype(code_type(len(states)))


def upper_shares(
    measurements: Mapping[str, np.ndarray],
    codes: Mapping[str, np.ndarray],
    states: Mapping[str, pd.Index],
) -> dict[str, np.ndarray]:
    """For each outcome with several knots, the share of each row that belongs to the next code."""
    shares = {}
    for name, values in measurements.items():
        if name in codes and len(knots := states[name].to_numpy()) > 1:
            shares[name] = (values - knots[codes[name]]) / np.diff(knots)[codes[name]]
    return shares


def share_between_knots(
    codes: Mapping[str, np.ndarray], weights: np.ndarray | None, shares: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """The rows twice over for each outcome in `shares`: at its lower knot, and at its upper one."""
    split = dict(codes)
    for done, (outcome, share) in enumerate(shares.items()):
        share = np.tile(share, 2**done)
        upper = share if weights is None else share * weights
        weights = np.concatenate([(1 if weights is None else weights) - upper, upper])
        split = {n: np.concatenate([own, own + (n == outcome)]) for n, own in split.items()}
    return split, weights
