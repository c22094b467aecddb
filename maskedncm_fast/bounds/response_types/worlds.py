"""A query as sums over copies of the variables: one for each world in which a variable differs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...inference.query import World
from .diagram import Diagram

Copy = tuple[str, int]  # a variable, and which of its copies
Source = Copy | int  # where an input comes from: a copy, or a state that is set


class Event(NamedTuple):
    """A weight for each state of a variable in a world, whose settings are codes."""

    name: str
    world: World
    weights: np.ndarray


@dataclass(frozen=True)
class Wiring:
    """Copies that are read from one draw of the hidden causes, in a causal order.

    Its table holds the probability of their states, for each value of the copies `outside` it.
    """

    copies: tuple[Copy, ...]
    inputs: tuple[tuple[Source, ...], ...]  # of each copy, one for each of its parents

    @staticmethod
    def plain(part: Diagram) -> Wiring:
        """One copy of each variable. Its axes are the part's `scope`."""
        inputs = tuple(tuple((parent, 0) for parent in own) for _, own in part.families)
        return Wiring(tuple((name, 0) for name in part.names), inputs)

    @staticmethod
    def joined(wirings: Sequence[Wiring], part: Diagram) -> Wiring:
        pairs = [pair for own in wirings for pair in zip(own.copies, own.inputs, strict=True)]
        pairs.sort(key=lambda pair: part.names.index(pair[0][0]))
        return Wiring(*map(tuple, zip(*pairs, strict=True)))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(name for name, _ in self.copies)

    @cached_property
    def outside(self) -> tuple[Copy, ...]:
        read = {source for own in self.inputs for source in own if isinstance(source, tuple)}
        return tuple(sorted(read.difference(self.copies)))

    @cached_property
    def axes(self) -> tuple[Copy, ...]:
        return self.outside + self.copies

    def shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes[name] for name, _ in self.axes)

    def sources(self, diagram: Diagram, readers: Iterable[str]) -> dict[str, set[Source]]:
        """Where the copies of `readers` take each of their parents from."""
        found: dict[str, set[Source]] = {}
        for (name, _), inputs in zip(self.copies, self.inputs, strict=True):
            if name in readers:
                for parent, source in zip(diagram.parents[name], inputs, strict=True):
                    found.setdefault(parent, set()).add(source)
        return found

    def one_world(self, diagram: Diagram) -> dict[str, Source] | None:
        """Each variable's only source, or None if one of them, member or parent, has several."""
        found = self.sources(diagram, self.names)
        for copy in self.copies:
            found.setdefault(copy[0], set()).add(copy)
        if any(len(own) > 1 for own in found.values()):
            return None
        return {name: own.pop() for name, own in found.items()}


@dataclass(frozen=True, eq=False)
class Network:
    """The sum, over all its copies, of the product of the `weights` and the groups' tables."""

    groups: tuple[Wiring, ...]  # which are independent of each other
    weights: Mapping[Copy, np.ndarray]

    @cached_property
    def payoff_range(self) -> tuple[float, float]:
        ends = [1.0]
        for own in self.weights.values():
            ends = [end * float(weight) for end in ends for weight in (own.min(), own.max())]
            ends = [min(ends), max(ends)]
        return min(ends), max(ends)

    def factors(self) -> dict[frozenset[tuple], list[Wiring]]:
        """The parts that share no copy, each under a key that says all about its value."""
        parts: list[list[Wiring]] = []
        for group in self.groups:
            axes = set(group.axes)
            near = [part for part in parts if any(axes.intersection(g.axes) for g in part)]
            parts = [part for part in parts if part not in near]
            parts.append([*(other for part in near for other in part), group])
        weights = {copy: own.tobytes() for copy, own in self.weights.items()}
        return {frozenset((g, *map(weights.get, g.copies)) for g in part): part for part in parts}

    def without(self, groups: Sequence[Wiring]) -> Network:
        gone = {copy for group in groups for copy in group.copies}
        weights = {copy: own for copy, own in self.weights.items() if copy not in gone}
        return Network(tuple(group for group in self.groups if group not in groups), weights)


class Worlds:
    """Makes networks over one diagram. Copies with the same inputs are one copy in all of them."""

    def __init__(self, diagram: Diagram) -> None:
        self.diagram = diagram
        self._copies: dict[str, dict[tuple[Source, ...], Copy]] = {}

    def network(self, events: Sequence[Event]) -> Network:
        """The expectation of the product of the events' weights."""
        needed = self._worlds_needed(events)
        inputs: dict[Copy, tuple[Source, ...]] = {}
        weights: dict[Copy, np.ndarray] = {}
        copy_in: dict[tuple[str, World], Copy] = {}
        # Where the events leave a copy one state, its children may as well be set to that state.
        pinned: dict[Copy, int] = {}

        def source(name: str, world: World) -> Source:
            home = _home(name, world)
            if isinstance(home, int):
                return home
            return pinned.get(copy_in[name, home], copy_in[name, home])

        for name, parents in self.diagram.families:
            for world in needed.get(name, ()):
                own = tuple(source(parent, world) for parent in parents)
                known = self._copies.setdefault(name, {})
                copy = copy_in[name, world] = known.setdefault(own, (name, len(known)))
                inputs[copy] = own
            for event in events:
                if event.name == name:
                    copy = copy_in[name, event.world]
                    weights[copy] = event.weights * weights.get(copy, 1.0)
                    if len(states := np.flatnonzero(weights[copy])) == 1:
                        pinned[copy] = int(states[0])
        by_name: dict[str, list[Copy]] = {}
        for copy in inputs:
            by_name.setdefault(copy[0], []).append(copy)
        groups = []
        for part in self.diagram.districts(by_name):
            copies = tuple(copy for name in part.names for copy in by_name[name])
            group = Wiring(copies, tuple(inputs[copy] for copy in copies))
            groups.append(self._rejoined(group, pinned) if len(copies) > 1 else group)
        return Network(tuple(groups), weights)

    def _worlds_needed(self, events: Sequence[Event]) -> dict[str, dict[World, None]]:
        needed: dict[str, dict[World, None]] = {}
        waiting = [(event.name, event.world) for event in events]
        for name, world in waiting:
            if world not in needed.setdefault(name, {}):
                needed[name][world] = None
                homes = ((parent, _home(parent, world)) for parent in self.diagram.parents[name])
                waiting += [(parent, home) for parent, home in homes if isinstance(home, World)]
        return needed

    def _rejoined(self, group: Wiring, pinned: Mapping[Copy, int]) -> Wiring:
        """Within a group, an input set to a pinned copy's state is that copy: it is one world."""
        copies = {(copy[0], pinned[copy]): copy for copy in group.copies if copy in pinned}
        inputs = tuple(
            tuple(
                copies.get((parent, source), source) if isinstance(source, int) else source
                for parent, source in zip(self.diagram.parents[name], own, strict=True)
            )
            for (name, _), own in zip(group.copies, group.inputs, strict=True)
        )
        return replace(group, inputs=inputs)


def _home(name: str, world: World) -> World | int:
    """The state that `world` sets the variable to, or the world in which it takes its value."""
    for target, setting in world.settings:
        if target == name:
            return setting if isinstance(setting, int) else _home(name, setting)
    return world
