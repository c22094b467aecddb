"""`monotone` and `confounding`: checked, and turned into restrictions on a district's types."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..._core.errors import InputError, check_choice, check_real, listing
from ...data.discrete.scales import is_measured
from ...graphs.graph import Graph
from ...inference.query import Query
from ...inference.states import labels_of, number_in

_DIRECTIONS = {"increasing": 1, "decreasing": -1}


@dataclass(frozen=True)
class Assumptions:
    monotone: tuple[tuple[str, str, str], ...] = ()  # (cause, effect, direction)
    confounding: float | None = None

    @staticmethod
    def of(monotone: Any, confounding: Any) -> "Assumptions":
        if confounding is not None:
            confounding = check_real("confounding", confounding, 1)
        edges = [] if monotone is None else monotone
        edges = list(edges) if isinstance(edges, Iterable) else [edges]
        if not all(isinstance(edge, tuple | list) and len(edge) in (2, 3) for edge in edges):
            raise InputError(
                "`monotone` is a list of (cause, effect) pairs, as in [('z', 'x')]. Add "
                f"'decreasing' to a pair to turn it round. It is not {monotone!r}."
            )
        directions: dict[tuple[str, str], str] = {}
        for cause, effect, *rest in edges:
            direction = rest[0] if rest else "increasing"
            check_choice("monotone", direction, _DIRECTIONS)
            if directions.setdefault((str(cause), str(effect)), direction) != direction:
                raise InputError(f"`monotone` gives {cause} -> {effect} both directions. Keep one.")
        return Assumptions(tuple(sorted((*e, own) for e, own in directions.items())), confounding)

    def __bool__(self) -> bool:
        return bool(self.monotone) or self.confounding is not None

    def check_edges(self, graph: Graph, arrows: Iterable[tuple[str, str]]) -> None:
        """`arrows` are those between measured variables that all the members share."""
        absent = sorted({edge[:2] for edge in self.monotone}.difference(arrows))
        if absent:
            cause, effect = absent[0]
            is_open = tuple(sorted(absent[0])) in graph.undirected
            raise InputError(
                f"`monotone` names the edge {cause} -> {effect}, which "
                + (
                    "is undirected in the graph. Draw it as an arrow."
                    if is_open
                    else "is not an arrow between measured variables of the graph. Remove it, or "
                    "add the arrow."
                )
            )

    def treatment(self, query: Query) -> str | None:
        """The one whose confounding is limited."""
        if self.confounding is None:
            return None
        if len(query.targets) != 1:
            raise InputError(
                f"`confounding` is about one treatment, but {query} sets "
                f"{listing(query.targets) or 'none'}. Leave it out, or ask about one."
            )
        if causes := [cause for cause, effect, _ in self.monotone if effect == query.targets[0]]:
            raise InputError(
                f"`confounding` and the monotone edge {causes[0]} -> {query.targets[0]} both "
                "restrict how the treatment is chosen, and cannot be combined. Keep one."
            )
        return query.targets[0]

    def signs(self, states: Mapping[str, pd.Index]) -> dict[tuple[str, str], int]:
        """Whether each effect's code rises or falls with its cause's."""
        return {
            (cause, effect): _DIRECTIONS[own] * _order(cause, states) * _order(effect, states)
            for cause, effect, own in self.monotone
        }

    def notes(self, states: Mapping[str, pd.Index]) -> list[str]:
        """The order of two labels is the alphabet's, which the reader may not expect."""
        names = sorted({name for edge in self.monotone for name in edge[:2]})
        return [
            f"`monotone` orders the states of {name!r} as {' < '.join(map(str, states[name]))}."
            for name in names
            if None in map(number_in, labels_of(states[name]))
        ]

    def __str__(self) -> str:
        parts = [f"{effect} is {own} in {cause}" for cause, effect, own in self.monotone]
        return ", ".join(parts + [f"confounding={self.confounding}"] * bool(self.confounding))


def _order(name: str, states: Mapping[str, pd.Index]) -> int:
    """1 if the states are coded in rising order, and -1 if in falling order."""
    own = states[name]
    numbers = pd.Index([number_in(label) for label in labels_of(own)], dtype=float)
    if not numbers.hasnans and (numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing):
        return 1 if numbers.is_monotonic_increasing else -1
    if len(own) <= 2 or is_measured(own) or (isinstance(own, pd.CategoricalIndex) and own.ordered):
        return 1
    raise InputError(
        f"`monotone` needs an order for the states of {name!r} ({listing(own)}). Make the column "
        "numeric, or an ordered category."
    )
