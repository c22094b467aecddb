"""A query in terms of the data's codes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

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

    @property
    def observed(self) -> list[str]:
        return [self.outcome, *self.also, *self.given]


CodedQuery = tuple[CodedTerm, ...]


def code_query(query: Query, states: Mapping[str, pd.Index]) -> CodedQuery:
    return tuple(_code_term(t, sign, states) for t, sign in zip(query.terms, (1, -1), strict=False))


def _code_term(term: Term, sign: int, states: Mapping[str, pd.Index]) -> CodedTerm:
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
    return CodedTerm(str(term), sign, do, outcome, payoff, payoff_range, also, given)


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
