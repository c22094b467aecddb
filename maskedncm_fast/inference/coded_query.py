"""A query in terms of the data's codes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._core.errors import QueryError
from .._core.files import tidy
from .query import Condition, Query, Term
from .states import state_code, state_numbers, states_meeting


@dataclass(frozen=True, eq=False)
class CodedTerm:
    """sign * E[payoff[outcome] * (every `also` holds) | do, every `given` holds]."""

    text: str
    sign: int
    do: dict[str, int]
    outcome: str
    payoff: np.ndarray
    payoff_range: tuple[float, float]
    also: dict[str, np.ndarray]  # for each further outcome, which states count
    given: dict[str, np.ndarray]
    divides: bool = False  # whether it is the denominator of a ratio, whose `sign` is -1 too

    @property
    def observed(self) -> list[str]:
        return [self.outcome, *self.also, *self.given]

    @property
    def unit(self) -> float:
        """What rounding errors are judged against: 1, unless all the outcome's values are less."""
        return min(max(map(abs, self.payoff_range)), 1) or 1


CodedQuery = tuple[CodedTerm, ...]


def code_query(query: Query, states: Mapping[str, pd.Index]) -> CodedQuery:
    if query.is_counterfactual:
        raise QueryError(
            f"{query} is a counterfactual, which one DAG's tables do not decide. Ask `bound` for "
            "its range."
        )
    first, *rest = (_code_term(term, states) for term in query.terms)
    return first, *(replace(term, sign=-1, divides=query.is_ratio) for term in rest)


def is_ratio(query: CodedQuery) -> bool:
    return query[-1].divides


def combined_range(query: CodedQuery, ranges: Sequence[ArrayLike]) -> np.ndarray:
    """The query's [..., (low, high)], when each term can lie anywhere in its own such range.

    A ratio has an infinite end where its denominator can reach zero.
    """
    is_positive = all(term.payoff_range[0] >= 0 for term in query)
    return combine_ranges([ranges[0], ranges[-1]][: len(query)], is_ratio(query), is_positive)


def combine_ranges(ranges: Sequence[ArrayLike], divides: bool, is_positive: bool) -> np.ndarray:
    """One range, or the difference or the ratio of two. `is_positive` if neither can be below 0."""
    first, second = np.asarray(ranges[0], float), np.asarray(ranges[-1], float)
    if len(ranges) == 1:
        return first
    if not divides:
        return first - second[..., ::-1]
    low, high = second[..., 0], second[..., 1]
    # The sign of a zero says from which side the denominator comes to it.
    ends = np.stack([np.where(low == 0, 0.0, low), np.where((high == 0) & (low < 0), -0.0, high)])
    with np.errstate(divide="ignore", invalid="ignore"):
        corners = np.concatenate([first[..., 0] / ends, first[..., 1] / ends])
    corners[np.isnan(corners)] = 0  # zero over a denominator that only approaches zero
    is_free = (low < 0) & (high > 0) | (low == 0) & (high == 0) & (first == 0).any(axis=-1)
    least = np.where(is_free, -np.inf, corners.min(axis=0))
    most = np.where(is_free, np.inf, corners.max(axis=0))
    if is_positive:
        least = np.maximum(least, 0)
    return np.stack([least, most], axis=-1)


def value_range(query: CodedQuery) -> tuple[float, float]:
    """The least and the most that the query can be, whatever the data."""
    low, high = combined_range(query, [term.payoff_range for term in query]).tolist()
    return low, high


def _code_term(term: Term, states: Mapping[str, pd.Index]) -> CodedTerm:
    outcome = min(term.outcome_names)
    if isinstance(term.outcome, str):
        also, payoff = {}, state_numbers(outcome, states[outcome], "An expectation")
        payoff_range = float(payoff.min()), float(payoff.max())
    else:
        also = _allowed_states(term.outcome, states)
        payoff, payoff_range = also.pop(outcome).astype(float), (0.0, 1.0)
    do = {
        n: state_code(n, _as_labelled(state, states[n]), states[n]) for n, state in sorted(term.do)
    }
    given = _allowed_states(term.given, states)
    return CodedTerm(str(term), 1, do, outcome, payoff, payoff_range, also, given)


def _allowed_states(
    conditions: tuple[Condition, ...], states: Mapping[str, pd.Index]
) -> dict[str, np.ndarray]:
    allowed: dict[str, np.ndarray] = {}
    for condition in sorted(conditions, key=lambda condition: condition.name):
        name = condition.name
        values = tuple(_as_labelled(state, states[name]) for state in condition.values)
        met = states_meeting(replace(condition, values=values), states[name])
        allowed[name] = met & allowed.get(name, True)
        if not allowed[name].any():
            asked = " and ".join(str(other) for other in conditions if other.name == name)
            raise QueryError(
                f"No state of {name!r} in the data meets {asked}. To allow any of several states, "
                f"write {name} in {{a, b}}."
            )
    return allowed


def _as_labelled(state: Any, labels: pd.Index) -> Any:
    """The one label that looks like `state`, though an accent, space or apostrophe differs."""
    if not isinstance(state, str) or (state.isascii() and "'" not in state):
        return state
    alike = [label for label in labels if isinstance(label, str) and _look(label) == _look(state)]
    return alike[0] if len(alike) == 1 else state


def _look(text: str) -> str:
    return tidy(text).replace("\u2019", "'")
