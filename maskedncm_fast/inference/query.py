"""Queries as the user states them, in names and labels."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._core.errors import QueryError

BARE_WORD = re.compile(r"""[^\s,|(){}\[\]=<>!'"]+""")
_TYPESET = re.compile("[\u2018-\u201d\u2200-\u22ff]")


@dataclass(frozen=True)
class World:
    """The brackets of a counterfactual. With no settings, it is the world as it is.

    A variable is set to a state, or to the value that it has in another `World`.
    """

    settings: tuple[tuple[str, Any], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.settings)

    def every_setting(self) -> Iterator[tuple[str, Any]]:
        """Its own, and those of the worlds that it refers to."""
        for name, state in self.settings:
            yield name, state
            if isinstance(state, World):
                yield from state.every_setting()

    def check(self, name: str) -> None:
        """Refuse settings that make no sense for the variable `name`."""
        targets = [target for target, _ in self.settings]
        if name in targets:
            raise QueryError(f"{self.of(name)} sets {name!r} itself. Take it out of the brackets.")
        if twice := [target for target in targets if targets.count(target) > 1]:
            raise QueryError(f"{self.of(name)} sets {twice[0]!r} twice. Give it one state.")

    def of(self, name: str) -> str:
        """The variable `name` in this world, as it is written."""
        settings = ", ".join(
            f"{_quoted(target)}={to.of(target) if isinstance(to, World) else _state_text(to)}"
            for target, to in self.settings
        )
        return f"{_quoted(name)}[{settings}]" if self else _quoted(name)


@dataclass(frozen=True)
class Condition:
    """`name relation values`, where the relation is "in", "not in", "<", "<=", ">" or ">="."""

    name: str
    relation: str
    values: tuple[Any, ...]
    world: World = World()

    def __str__(self) -> str:
        name, values = self.world.of(self.name), ", ".join(map(_state_text, self.values))
        if not self.relation.endswith("in"):
            return f"{name} {self.relation} {values}"
        if len(self.values) == 1:
            return f"{name}{'=' if self.relation == 'in' else '!='}{values}"
        return f"{name} {self.relation} {{{values}}}"


@dataclass(frozen=True)
class Term:
    """P(outcome | do(...), given), or E[name | do(...), given] when `outcome` is a name."""

    outcome: tuple[Condition, ...] | str
    do: tuple[tuple[str, Any], ...]
    given: tuple[Condition, ...] = ()
    outcome_world: World = World()  # of an expectation

    def __post_init__(self) -> None:
        if not self.outcome:
            raise QueryError("The query has no outcome. Name one, as in P(y=1 | do(x=0)).")
        if self.worlds:
            if self.do:
                raise QueryError(
                    f"{self} has both do(...) and a counterfactual. Put every setting in the "
                    "brackets of the variables that it applies to, as in y[x=1, z=0]."
                )
            return
        targets = [name for name, _ in self.do]
        for name in targets:
            if targets.count(name) > 1:
                raise QueryError(f"The query intervenes on {name!r} twice. Give it one state.")
            if name in self.outcome_names:
                raise QueryError(
                    f"{name!r} is both an outcome and intervened on, so its value is simply the "
                    "one that it was set to. Take it out of the outcomes or out of do(...)."
                )
        for condition in self.given:
            if condition.name in targets or condition.name in self.outcome_names:
                role = "intervened on" if condition.name in targets else "an outcome"
                raise QueryError(
                    f"{condition.name!r} is both a condition and {role}. Remove the condition."
                )

    @property
    def worlds(self) -> list[World]:
        """Those of its counterfactual variables."""
        conditions = self.given if isinstance(self.outcome, str) else self.outcome + self.given
        return [world for world in (self.outcome_world, *(c.world for c in conditions)) if world]

    @property
    def targets(self) -> list[str]:
        """The variables that are set, by do(...) or in some world."""
        in_brackets = [name for world in self.worlds for name, _ in world.every_setting()]
        return [name for name, _ in self.do] + in_brackets

    @property
    def outcome_names(self) -> list[str]:
        outcome = self.outcome
        return [outcome] if isinstance(outcome, str) else [c.name for c in outcome]

    @property
    def observed_names(self) -> list[str]:
        return [*self.outcome_names, *(condition.name for condition in self.given)]

    def __str__(self) -> str:
        settings = ", ".join(f"{_quoted(name)}={_state_text(state)}" for name, state in self.do)
        after = ", ".join([*([f"do({settings})"] if self.do else []), *map(str, self.given)])
        after = f" | {after}" if after else ""
        if isinstance(self.outcome, str):
            return f"E[{self.outcome_world.of(self.outcome)}{after}]"
        return f"P({', '.join(map(str, self.outcome))}{after})"


@dataclass(frozen=True, init=False, repr=False)
class Query:
    """`Query({"y": 1}, do={"x": 0})` is P(y=1 | do(x=0)).

    A list or set of states means any of them. A name alone as `outcome` is its expectation. One
    query minus another is their difference, and one over another their ratio. Both are computed
    within each DAG.
    """

    terms: tuple[Term, ...]  # one, or two to subtract or divide
    is_ratio: bool = False

    def __init__(
        self,
        outcome: Mapping[Any, Any] | str | int,
        *,
        do: Mapping[Any, Any] | None = None,
        given: Mapping[Any, Any] | None = None,
    ) -> None:
        term = Term(
            str(outcome) if isinstance(outcome, str | int) else _conditions("outcome", outcome),
            settings_of(do),
            _conditions("given", {} if given is None else given),
        )
        object.__setattr__(self, "terms", (term,))

    @staticmethod
    def of_terms(*terms: Term, is_ratio: bool = False) -> Query:
        if len(terms) > 2:
            raise QueryError(
                "A query is one term, a difference of two, or a ratio of two. Split this one up."
            )
        query = object.__new__(Query)
        vars(query).update(terms=terms, is_ratio=is_ratio)  # as the class is frozen
        return query

    @cached_property
    def targets(self) -> tuple[str, ...]:
        """The variables that are intervened on."""
        return tuple(sorted({name for term in self.terms for name in term.targets}))

    @cached_property
    def is_counterfactual(self) -> bool:
        """Whether it has a variable such as y[x=1]."""
        return any(term.worlds for term in self.terms)

    @cached_property
    def observed(self) -> tuple[str, ...]:
        """The outcomes and the conditions."""
        return tuple(sorted({name for term in self.terms for name in term.observed_names}))

    def __sub__(self, other: Query) -> Query:
        if not isinstance(other, Query):
            return NotImplemented
        return Query.of_terms(*self.terms, *other.terms)

    def __truediv__(self, other: Query) -> Query:
        if not isinstance(other, Query):
            return NotImplemented
        return Query.of_terms(*self.terms, *other.terms, is_ratio=True)

    def __str__(self) -> str:
        return (" / " if self.is_ratio else " - ").join(map(str, self.terms))

    def __repr__(self) -> str:
        return f"<Query {self}>"


def settings_of(do: Any) -> tuple[tuple[str, Any], ...]:
    """An intervention as (name, state) pairs."""
    settings = _conditions("do", {} if do is None else do)
    for setting in settings:
        if len(setting.values) > 1:
            raise QueryError(f"`do` gives {setting.name!r} several states. Set it to one.")
    return tuple((setting.name, setting.values[0]) for setting in settings)


def _conditions(role: str, states: Any) -> tuple[Condition, ...]:
    if not isinstance(states, Mapping):
        raise QueryError(f"`{role}` maps names to states, as in {{'x': 1}}; it is not {states!r}.")
    conditions = []
    for name, state in states.items():
        is_several = isinstance(state, Iterable) and not isinstance(state, str | bytes)
        is_several = is_several and getattr(state, "ndim", 1) > 0
        values = [_plain_state(value) for value in (state if is_several else [state])]
        if not values:
            raise QueryError(f"`{role}` gives {name!r} no states. List one or more.")
        conditions.append(Condition(str(name), "in", tuple(sorted(values, key=str))))
    return tuple(conditions)


def _plain_state(state: Any) -> Any:
    if isinstance(state, np.floating):
        return float(str(state))  # a float32 0.1 is 0.1, and not 0.10000000149
    if hasattr(state, "item") and getattr(state, "ndim", None) == 0:
        return state if isinstance(state, np.datetime64) else state.item()
    if not isinstance(state, Hashable):
        raise QueryError(f"{state!r} cannot be a state. Give a label, or a list of labels.")
    return state


def bare_value(word: str) -> Any:
    """What a state means without quotes: a number, if it is written as Python would write it."""
    for number in (int, float):
        try:
            if str(number(word)) == word and word[-1].isdigit():
                return number(word)
        except ValueError:
            continue
    return word


def _quoted(text: str, always: bool = False) -> str:
    # Outside quotes the parser would take a sign such as \u2264 for the plain one.
    if not always and BARE_WORD.fullmatch(text) and not _TYPESET.search(text):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _state_text(state: Any) -> str:
    return _quoted(str(state), always=isinstance(state, str) and bare_value(state) != state)
