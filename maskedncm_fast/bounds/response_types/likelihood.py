"""The likeliest distribution over a district's types, and a test of how well it fits."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .config import Deadline, TooLargeError
from .program import Program

REJECTED_BELOW = 0.01
MOST_DENSE_ROWS = 1500
_MOST_STEPS = 500
_STIFFNESS = 1e3  # of the rows that make each stratum's types sum to one
# Resampling ends at this many deviances above the real one, as in Besag and Clifford's test.
_EXCEEDANCES, _MOST_DRAWS = 5, 499


class Likeliest(NamedTuple):
    targets: np.ndarray  # of the program's rows
    tables: np.ndarray  # of the wirings that it was asked for


def likeliest(
    program: Program, counts: np.ndarray, deadline: Deadline, precision: float = 1e-9
) -> Likeliest:
    """Maximises counts @ log(rows), by Wang's constrained Newton method over generated columns.

    The likelihood is concave, so the answer is the global one. It is within `precision` a row.
    """
    from scipy.optimize import nnls  # only now, as it is slow to import

    space, seen = program.space, np.flatnonzero(counts)
    if len(seen) + space.strata > MOST_DENSE_ROWS:
        raise TooLargeError
    weights, roots = counts[seen] / counts.sum(), np.sqrt(counts[seen] / counts.sum())
    # Each stratum starts from an even mixture of its types, under which anything can happen.
    even, strata = 1 / (space.heads * space.choices), np.arange(space.strata)
    columns = even * program.columns(np.arange(space.pieces).reshape(space.strata, -1)).toarray()
    types, mixture = program.types[:0], np.ones(space.strata)
    for _ in range(_MOST_STEPS):
        fitted = mixture @ columns[:, seen]
        slopes = np.zeros(len(counts))
        slopes[seen] = weights / fitted
        costs = -(program.rows @ slopes)
        if -space.least_costs(costs).min(axis=1).sum() - 1 < precision:
            break
        deadline.check()
        owners = np.concatenate([strata, space.stratum_of(types)])
        present = -np.bincount(owners, mixture * (columns @ slopes))
        new = space.cheapest(costs, present - precision / space.strata, max(len(seen), 16))
        types, owners = np.vstack([types, new]), np.concatenate([owners, space.stratum_of(new)])
        columns = np.vstack([columns, program.columns(new).toarray()])
        mixture = np.concatenate([mixture, np.zeros(len(new))])

        ratios = columns[:, seen] / fitted
        system = np.vstack([(ratios * roots).T, _STIFFNESS * (owners == strata[:, None])])
        sides = np.concatenate([2 * roots, np.full(space.strata, _STIFFNESS)])
        try:
            goal = nnls(system, sides, maxiter=100 * len(mixture))[0]
        except RuntimeError:  # it ran out of iterations
            raise TooLargeError from None
        change = goal / np.bincount(owners, goal)[owners] - mixture
        if not (length := _step_length(weights, change @ ratios)):
            break
        mixture = mixture + length * change
        kept = (mixture > 0) | (np.arange(len(mixture)) < space.strata)
        types, columns, mixture = types[kept[space.strata :]], columns[kept], mixture[kept]
    evenly, singly = np.split(mixture, [space.strata])
    shares = program.shares(types, singly) + even * evenly.repeat(space.pieces // space.strata)
    return Likeliest(mixture @ columns, program.tables(shares))


def _step_length(weights: np.ndarray, change: np.ndarray) -> float:
    """Armijo's rule, for a relative change in each row."""
    slope, length = weights @ change, 1.0
    while slope > 0 and length > 1e-9:
        # A row that fell to nearly zero would take many steps to come back.
        is_safe = change.min() * length > -0.99
        if is_safe and weights @ np.log1p(length * change) > length * slope / 3:
            return length
        length /= 2
    return 0.0


def deviance(counts: np.ndarray, raw: np.ndarray, fitted: np.ndarray) -> float:
    seen = counts > 0
    with np.errstate(divide="ignore"):
        return max(2 * float(counts[seen] @ np.log(raw[seen] / fitted[seen])), 0.0)


def least_p_value(observed: float) -> float:
    """On one face of the model, half of all samples fit and the rest follow chi-squared.

    Edges and equality constraints make large deviances likelier still.
    """
    return math.erfc(math.sqrt(observed / 2)) / 2


def greatest_p_value(observed: float, cells: int) -> float:
    """As if the model had one table, and every cell were a degree of freedom."""
    from scipy.special import chdtrc  # only now, as it is slow to import

    return float(chdtrc(cells, observed))


def p_value(observed: float, cells: int, draw: Callable[[], float], deadline: Deadline) -> float:
    """`draw` gives the deviance of a sample from the fitted model. Clear cases need none."""
    if (least := least_p_value(observed)) >= REJECTED_BELOW:
        return least
    # Sparse cells inflate a deviance by up to a fifth.
    greatest = greatest_p_value(observed / 1.25, cells)
    if greatest < REJECTED_BELOW / 100:
        return greatest
    above = 0
    try:
        for number in range(1, _MOST_DRAWS + 1):
            deadline.check()
            above += draw() >= observed
            if above == _EXCEEDANCES:
                return above / number
    except TooLargeError:
        return greatest
    return (above + 1) / (_MOST_DRAWS + 1)
