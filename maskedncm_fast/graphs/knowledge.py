"""Background knowledge: arcs that must or must not be there, and tiers in time."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

import networkx as nx

from .._core.container import Saveable
from .._core.errors import GraphError, check_whole, suggestion
from .._core.files import read_text
from .convert import as_graph
from .formats import blaming
from .formats.tetrad_knowledge import parse_knowledge
from .graph import Edge, Graph
from .pdag import Arc, Pdag


class KnowledgeError(GraphError):
    """Background knowledge is malformed, or contradicts itself or the graph."""


@dataclass(frozen=True, init=False)
class Knowledge(Saveable):
    """What is known about direct causes. A `*` in a name matches any text.

    Args:
        required: Pairs (cause, effect) that are arcs.
        forbidden: Pairs (cause, effect) that are not. The opposite arc stays possible.
        tiers: Lists of names, earliest first. No arc leads to an earlier tier, and a variable in no
            tier is free.
        forbidden_within: Positions, from 0, of the tiers whose variables share no arc.
        next_tier_only: Positions of the tiers whose arcs skip no tier.
    """

    required: tuple[Edge, ...]
    forbidden: tuple[Edge, ...]
    tiers: tuple[tuple[str, ...], ...]
    forbidden_within: tuple[int, ...]
    next_tier_only: tuple[int, ...]

    def __init__(
        self,
        *,
        required: Iterable[Any] = (),
        forbidden: Iterable[Any] = (),
        tiers: Iterable[Any] = (),
        forbidden_within: Iterable[int] = (),
        next_tier_only: Iterable[int] = (),
    ) -> None:
        listed = tuple(
            tuple(sorted(set(map(str, _items("Each tier", tier, "['a', 'b']")))))
            for tier in _items("`tiers`", tiers, "[['a'], ['b', 'c']]")
        )
        values = (
            _arcs("required", required),
            _arcs("forbidden", forbidden),
            listed,
            _positions("forbidden_within", forbidden_within, len(listed)),
            _positions("next_tier_only", next_tier_only, len(listed)),
        )
        for field, value in zip(fields(self), values, strict=True):
            object.__setattr__(self, field.name, value)
        names = {name for group in (*self.required, *self.forbidden, *listed) for name in group}
        if not any("*" in name for name in names):
            Rules(self, sorted(names))

    def apply(self, graph: Any) -> Graph:
        """The class of exactly those members of `graph` that agree with this knowledge."""
        given = as_graph(graph)
        return given._with(Rules(self, given.nodes).orient(given._as_class()))

    def to_dict(self) -> dict[str, Any]:
        """The constructor's arguments, as plain JSON types."""
        return {
            field.name: [list(x) if isinstance(x, tuple) else x for x in getattr(self, field.name)]
            for field in fields(self)
        }


def read_knowledge(path: Any, *, encoding: str | None = None) -> Knowledge:
    """Read a Tetrad knowledge file, by its name or from an open file."""
    text = read_text(path, GraphError, encoding)
    with blaming(path):
        return Knowledge(**parse_knowledge(text, KnowledgeError))


def as_knowledge(knowledge: Any) -> Knowledge | None:
    """What a job's `knowledge` argument means."""
    if knowledge is None or isinstance(knowledge, Knowledge):
        return knowledge
    if isinstance(knowledge, str) and "\n" in knowledge:
        return Knowledge(**parse_knowledge(knowledge, KnowledgeError))
    if isinstance(knowledge, str | os.PathLike) or hasattr(knowledge, "read"):
        return read_knowledge(knowledge)
    raise KnowledgeError(
        f"`knowledge` cannot be a {type(knowledge).__name__}. Give a Knowledge, as in "
        "Knowledge(required=[('a', 'b')]), or the path of a Tetrad knowledge file."
    )


class Rules:
    """Knowledge about a given set of variables, checked not to contradict itself."""

    def __init__(self, knowledge: Knowledge, names: Sequence[str]) -> None:
        self._knowledge, self._names = knowledge, dict.fromkeys(names)
        self.required = sorted(self._matching_arcs(knowledge.required))
        self._forbidden = self._matching_arcs(knowledge.forbidden)
        self._tier: dict[str, int] = {}
        for position, tier in enumerate(knowledge.tiers):
            for name in (match for pattern in tier for match in self._matching(pattern)):
                if self._tier.setdefault(name, position) != position:
                    raise KnowledgeError(f"The knowledge puts {name!r} in two tiers. Keep one.")
        for a, b in self.required:
            if reason := self.objection(a, b):
                raise KnowledgeError(
                    f"The knowledge contradicts itself: {a} -> {b} is required, but {reason}. "
                    "Remove one of the two."
                )
        if not nx.is_directed_acyclic_graph(arcs := nx.DiGraph(self.required)):
            cycle = [a for a, _ in nx.find_cycle(arcs)]
            raise KnowledgeError(
                "The knowledge contradicts itself: it requires the cycle "
                f"{' -> '.join([*cycle, cycle[0]])}. Remove one of those arcs."
            )

    def objection(self, a: str, b: str) -> str | None:
        """Why a -> b cannot be an arc, or None when it can."""
        if (a, b) in self._forbidden:
            return f"{a} -> {b} is forbidden"
        if a not in self._tier or b not in self._tier:
            return None
        own, other = self._tier[a], self._tier[b]
        if own > other:
            return f"{b} is in an earlier tier than {a}"
        if own == other and own in self._knowledge.forbidden_within:
            return f"arcs are forbidden within the tier of {a} and {b}"
        if other > own + 1 and own in self._knowledge.next_tier_only:
            return f"{a} can cause only the next tier, which {b} is not in"
        return None

    def orient(self, whole: Pdag) -> Pdag:
        """A copy of a closed graph that keeps only the members which agree."""
        oriented = whole.copy()
        assumed: dict[Arc, str] = {}
        for (a, b), reason in self._demands(whole).items():
            if a in oriented.children[b]:
                raise _contradiction(whole, assumed, (a, b), reason)
            if b in oriented.neighbours[a]:
                oriented.assume(a, b)
                assumed[a, b] = reason
        return oriented

    def _demands(self, pdag: Pdag) -> dict[Arc, str]:
        """The direction that the knowledge gives each edge, where it gives one, and why."""
        demands = {}
        for a, b in self.required:
            if pdag.index[b] not in pdag.adjacent[pdag.index[a]]:
                raise KnowledgeError(
                    f"The knowledge contradicts the graph: {a} -> {b} is required, but the graph "
                    "has no edge between them. Add the edge, drop the requirement, or learn the "
                    "graph with this knowledge."
                )
            demands[pdag.index[a], pdag.index[b]] = f"{a} -> {b} is required"
        for a, b in sorted(pdag.named_arcs() + pdag.named_undirected()):
            forward, backward = self.objection(a, b), self.objection(b, a)
            if forward and backward:
                raise KnowledgeError(
                    f"The knowledge contradicts the graph, which joins {a} and {b}: {forward}, and "
                    f"{backward}. Remove the edge, or learn the graph with this knowledge."
                )
            if reason := forward or backward:
                tail, head = (b, a) if forward else (a, b)
                demands.setdefault((pdag.index[tail], pdag.index[head]), reason)
        return demands

    def _matching_arcs(self, arcs: Iterable[Edge]) -> set[Edge]:
        ends = (product(self._matching(a), self._matching(b)) for a, b in arcs)
        return {(a, b) for pairs in ends for a, b in pairs if a != b}

    def _matching(self, pattern: str) -> list[str]:
        if pattern in self._names:
            return [pattern]
        stars_only = pattern.replace("[", "[[]").replace("?", "[?]")
        if matches := [name for name in self._names if fnmatchcase(name, stars_only)]:
            return matches
        hint = suggestion(pattern, self._names)
        raise KnowledgeError(f"The knowledge names {pattern!r}, which is not a variable. {hint}")


def _contradiction(whole: Pdag, assumed: dict[Arc, str], arc: Arc, reason: str) -> KnowledgeError:
    """Names the statements that rule `arc` out, leaving out each that is not needed for that."""
    needed = dict(assumed)
    for spare in assumed if len(assumed) <= 200 else ():
        trial = whole.copy()
        for a, b in needed.keys() - {spare}:
            if b in trial.neighbours[a]:
                trial.assume(a, b)
        if arc[0] in trial.children[arc[1]]:
            del needed[spare]
    because = f" in which {' and '.join(list(needed.values())[:12])}" if needed else ""
    return KnowledgeError(
        f"The knowledge contradicts the graph: {reason}, but every member{because} has "
        f"{whole.names[arc[1]]} -> {whole.names[arc[0]]}. Knowledge chooses among the members, and "
        "adds no collider. Remove a statement, or learn the graph with this knowledge."
    )


def _items(what: str, items: Any, example: str) -> list[Any]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise KnowledgeError(f"{what} is a list such as {example}, not {items!r}.")
    return list(items)


def _arcs(option: str, arcs: Any) -> tuple[Edge, ...]:
    checked: set[Edge] = set()
    for arc in _items(f"`{option}`", arcs, "[('a', 'b')]"):
        ends = [str(end) for end in _items(f"Each arc in `{option}`", arc, "('a', 'b')")]
        is_loop = len(set(ends)) == 1 and "*" not in ends[0]
        if len(ends) != 2 or isinstance(arc, set | frozenset) or (is_loop and option == "required"):
            raise KnowledgeError(f"`{option}` holds {arc!r}. Give two variables, the cause first.")
        checked.add((ends[0], ends[1]))
    return tuple(sorted(checked))


def _positions(option: str, positions: Any, tiers: int) -> tuple[int, ...]:
    checked = sorted({check_whole(option, p) for p in _items(f"`{option}`", positions, "[0]")})
    if checked and checked[-1] >= tiers:
        raise KnowledgeError(
            f"`{option}` holds {checked[-1]}, but there are {tiers} tiers. Count them from 0."
        )
    return tuple(checked)
