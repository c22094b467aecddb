"""One DAG over measured variables, with the groups of them that share a hidden cause."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from ...inference.mechanisms import Dag, Family


@dataclass(frozen=True)
class Diagram:
    """A causal diagram, or a part of one, whose parents may then lie outside it.

    The hidden causes are independent of each other, and have any number of states.
    """

    families: tuple[Family, ...]  # in a causal order
    latents: tuple[frozenset[str], ...] = ()  # the children of each hidden cause

    @staticmethod
    def projected(dag: Dag, hidden: Collection[str], groups: Iterable[Iterable[str]]) -> Diagram:
        """`dag`, in a causal order, less its `hidden` nodes. Each of `groups` shares a cause."""
        # The hidden nodes that reach each node through hidden nodes alone, and the node itself.
        feeders: dict[str, set[str]] = {}
        for name, parents in dag.items():
            feeders[name] = {name}.union(*(feeders[p] for p in parents if p in hidden))
        measured = [name for name in dag if name not in hidden]
        families = tuple(
            (name, tuple(sorted({p for own in feeders[name] for p in dag[own] if p not in hidden})))
            for name in measured
        )
        sources = [*map(set, groups), *({name} for name in sorted(hidden))]
        children = (frozenset(n for n in measured if feeders[n] & source) for source in sources)
        return Diagram(families, _maximal(children))

    @cached_property
    def parents(self) -> Dag:
        return dict(self.families)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.parents)

    @cached_property
    def outside(self) -> tuple[str, ...]:
        """The parents that are not among its own variables."""
        return tuple(sorted({p for _, own in self.families for p in own}.difference(self.names)))

    @cached_property
    def scope(self) -> tuple[str, ...]:
        """The axes of its table."""
        return self.outside + self.names

    @cached_property
    def confounded(self) -> frozenset[str]:
        return frozenset().union(*self.latents)

    def within(self, names: Collection[str]) -> Diagram:
        if len(names) == 1:
            return Diagram(tuple((name, self.parents[name]) for name in names))
        families = tuple(family for family in self.families if family[0] in names)
        return Diagram(families, _maximal(latent.intersection(names) for latent in self.latents))

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """`names`, and their ancestors along paths that stay inside it."""
        found = set(names)
        for name, parents in reversed(self.families):
            if name in found:
                found.update(parents)
        return found.intersection(self.parents)

    def district(self, names: Iterable[str], among: Collection[str] | None = None) -> Diagram:
        """The part that hidden causes join to `names`, through the variables in `among`."""
        found, size = set(names), 0
        while len(found) > size:
            size = len(found)
            for latent in self.latents:
                if not latent.isdisjoint(found):
                    found |= latent if among is None else latent.intersection(among)
        return self.within(found)

    def districts(self, among: Collection[str]) -> list[Diagram]:
        """Those of the diagram that is left when only `among` is kept."""
        parts, placed = [], set[str]()
        for name in self.names:
            if name in among and name not in placed:
                parts.append(self.district([name], among))
                placed.update(parts[-1].names)
        return parts

    def ancestral_district(self, names: Collection[str]) -> Diagram:
        """The district of `names` among their ancestors. Its table comes straight from counts."""
        if self.confounded.isdisjoint(names):
            return self.within(names)
        return self.district(names, self.ancestors(names))

    def reductions(self, names: Collection[str]) -> list[tuple[Diagram, Diagram]]:
        """Tian and Pearl's steps from this district's table towards that of `names`.

        Each keeps the ancestors of `names`, and then their district among those.
        """
        steps, current = [], self
        while len(current.names) > len(names):
            ancestors = current.ancestors(names)
            if len(ancestors) == len(current.names):
                break
            steps.append((current.within(ancestors), current.district(names, ancestors)))
            current = steps[-1][1]
        return steps

    def hedge(self, names: Collection[str]) -> Diagram:
        """The least part around `names` whose table is identified. It may be `names` alone."""
        start = self.ancestral_district(names)
        return steps[-1][1] if (steps := start.reductions(names)) else start

    def conditioning_sets(self) -> list[Family]:
        """The table of a district is the product of each variable's distribution given these."""
        own = (self.district([name], self.names[: i + 1]) for i, name in enumerate(self.names))
        return [(part.names[-1], part.scope[:-1]) for part in own]


def _maximal(groups: Iterable[frozenset[str]]) -> tuple[frozenset[str], ...]:
    """A hidden cause adds nothing if it has one child, or if another has all of its children."""
    shared = {group for group in groups if len(group) > 1}
    return tuple(sorted((g for g in shared if not any(g < other for other in shared)), key=sorted))
