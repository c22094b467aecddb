"""What a diagram alone says about a query: its networks, and which of their groups are known."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from ...inference.coded_query import code_query
from ...inference.query import Condition, Query, Term, World
from .diagram import Diagram
from .worlds import Event, Network, Wiring, Worlds


class Events(NamedTuple):
    """A term: the expectation of the product of `outcomes`, where all of `given` hold."""

    outcomes: list[Event]
    given: list[Event]
    is_mean: bool = False  # and not a probability


def written_events(term: Term) -> tuple[list[tuple[Condition | str, World]], ...]:
    """The outcomes and the conditions, each with its world. do(...) is the world of them all."""
    shared = World(term.do)
    given: list = [(condition, condition.world or shared) for condition in term.given]
    if isinstance(term.outcome, str):
        return [(term.outcome, term.outcome_world or shared)], given
    return [(condition, condition.world or shared) for condition in term.outcome], given


def code_events(query: Query, states: Mapping[str, pd.Index]) -> list[Events]:
    def code(name: str, state: object) -> World | int:
        if isinstance(state, World):
            return World(tuple((n, code(n, own)) for n, own in sorted(state.settings)))
        return int(event(Condition(name, "in", (state,)), World()).weights.argmax())

    def event(asked: Condition | str, world: World) -> Event:
        outcome = asked if isinstance(asked, str) else (replace(asked, world=World()),)
        (coded,), coded_world = (
            code_query(Query.of_terms(Term(outcome, ())), states),
            code("", world),
        )
        assert isinstance(coded_world, World)
        return Event(coded.outcome, coded_world, coded.payoff)

    def events(term: Term) -> Events:
        outcomes, given = ([event(*pair) for pair in side] for side in written_events(term))
        return Events(outcomes, given, isinstance(term.outcome, str))

    return [events(term) for term in query.terms]


class Decomposition:
    """Each term is one of the `networks`, over another where it has conditions."""

    def __init__(self, diagram: Diagram, terms: list[Events]) -> None:
        self.diagram, self.worlds = diagram, Worlds(diagram)
        self.networks: list[Network] = []
        self.terms = [self._fraction(term) for term in terms]

    def is_identified(self, group: Wiring) -> bool:
        """Whether the observed distribution decides the group's table."""
        if len(group.copies) == 1 and group.copies[0][0] not in self.diagram.confounded:
            return True
        is_own_hedge = len(self.diagram.hedge(group.names).names) == len(group.names)
        return is_own_hedge and group.one_world(self.diagram) is not None

    def _fraction(self, term: Events) -> tuple[int, int | None]:
        top = self.worlds.network(term.outcomes + term.given)
        if not term.given:
            return self._number(top), None
        bottom = self.worlds.network(term.given)
        # A factor that is the same above and below cancels, so it need not be identified.
        above = top.factors()
        for key, groups in bottom.factors().items():
            if key in above and not all(map(self.is_identified, groups)):
                top, bottom = top.without(groups), bottom.without(groups)
        return self._number(top), self._number(bottom) if bottom.groups else None

    def _number(self, network: Network) -> int:
        for number, other in enumerate(self.networks):
            if (
                other.groups == network.groups
                and other.factors().keys() == network.factors().keys()
            ):
                return number
        self.networks.append(network)
        return len(self.networks) - 1
