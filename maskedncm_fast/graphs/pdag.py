"""Partially directed graphs on numbered nodes, and the rules of Markov equivalence."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations

from .._core.errors import GraphError, suggestion

Arc = tuple[int, int]
# Each node's parents, sorted, with the nodes in a causal order.
Parents = dict[int, tuple[int, ...]]


class NoMemberError(GraphError):
    """No DAG extends a graph."""


class Pdag:
    """A skeleton whose edges can be oriented in place. Its members are as in `Graph`."""

    def __init__(
        self,
        names: Sequence[str],
        directed: Iterable[tuple[str, str]] = (),
        undirected: Iterable[tuple[str, str]] = (),
    ) -> None:
        self.names = tuple(names)
        self.index = {name: node for node, name in enumerate(self.names)}
        self.adjacent: list[set[int]] = [set() for _ in self.names]
        arcs = [(self.index[a], self.index[b]) for a, b in directed]
        for a, b in [*arcs, *((self.index[a], self.index[b]) for a, b in undirected)]:
            self.adjacent[a].add(b)
            self.adjacent[b].add(a)
        self._shielded: dict[int, bool] = {}  # a fact of the skeleton, which copies share
        self._forget_directions()
        for a, b in arcs:
            self.orient(a, b)

    def _forget_directions(self) -> None:
        self.parents: list[set[int]] = [set() for _ in self.names]
        self.children: list[set[int]] = [set() for _ in self.names]
        self.neighbours = [set(others) for others in self.adjacent]  # by undirected edges

    def copy(self) -> Pdag:
        twin = copy.copy(self)
        twin.parents = [set(nodes) for nodes in self.parents]
        twin.children = [set(nodes) for nodes in self.children]
        twin.neighbours = [set(nodes) for nodes in self.neighbours]
        return twin

    def index_of(self, name: str) -> int:
        if name not in self.index:
            raise GraphError(f"The graph has no node {name!r}. {suggestion(name, self.names)}")
        return self.index[name]

    def names_of(self, nodes: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.names[node] for node in sorted(nodes))

    def named_arcs(self) -> list[tuple[str, str]]:
        return [
            (self.names[a], self.names[b]) for b, nodes in enumerate(self.parents) for a in nodes
        ]

    def named_undirected(self) -> list[tuple[str, str]]:
        return [(self.names[a], self.names[b]) for a, b in self.undirected_edges()]

    def undirected_edges(self) -> list[Arc]:
        return [(a, b) for a, nodes in enumerate(self.neighbours) for b in sorted(nodes) if a < b]

    def orient(self, a: int, b: int) -> None:
        """Turn a -- b into a -> b."""
        self.neighbours[a].remove(b)
        self.neighbours[b].remove(a)
        self.children[a].add(b)
        self.parents[b].add(a)

    def unorient(self, arcs: Iterable[Arc]) -> None:
        for a, b in arcs:
            self.children[a].remove(b)
            self.parents[b].remove(a)
            self.neighbours[a].add(b)
            self.neighbours[b].add(a)

    def assume(self, a: int, b: int) -> list[Arc]:
        """Orient a -- b in a closed graph and close it again. Returns the arcs for `unorient`.

        Either direction leaves a member, because Meek's rules are complete.
        """
        self.orient(a, b)
        return [(a, b), *self.close(self._reach_of(a, b))]

    def _reach_of(self, a: int, b: int) -> set[int]:
        """An end of each edge that a new a -> b may compel: it lies at b, or beside both."""
        return {b, *(self.neighbours[a] & self.adjacent[b])}

    def close(self, around: Iterable[int] | None = None) -> list[Arc]:
        """Apply Meek's four rules until none fires. The graph must have a member."""
        waiting = set(range(len(self.names)) if around is None else around)
        oriented = []
        while waiting:
            node = waiting.pop()
            for other in list(self.neighbours[node]):
                for a, b in ((node, other), (other, node)):
                    if self._is_compelled(a, b):
                        self.orient(a, b)
                        oriented.append((a, b))
                        waiting |= self._reach_of(a, b)
                        break
        return oriented

    def _is_shielded(self, node: int) -> bool:
        if node not in self._shielded:
            around = self.adjacent[node]
            self._shielded[node] = all(len(around - self.adjacent[other]) == 1 for other in around)
        return self._shielded[node]

    def _is_compelled(self, a: int, b: int) -> bool:
        if not self.children[a].isdisjoint(self.parents[b]):
            return True  # otherwise there is a cycle
        if self._is_shielded(a):
            return False  # the other rules all need an unshielded triple through a
        if not self.parents[a] <= self.adjacent[b]:
            return True  # otherwise a is a new collider
        between = self.neighbours[a] & self.parents[b]
        if any(len(between - self.adjacent[c]) > 1 for c in between):
            return True  # rule 3
        return any(  # rule 4
            not self.parents[c] & self.neighbours[a] <= self.adjacent[b]
            for c in self.parents[b] & self.adjacent[a]
        )

    def member_parents(
        self, within: Collection[int] | None = None, early: Collection[int] = ()
    ) -> Parents:
        """One member, or its part `within` a set that holds its own possible ancestors.

        The `early` nodes get as few ancestors as a greedy choice can give them.
        """
        left = set(range(len(self.names)) if within is None else within)
        parents = self.peel_sinks(left, early)
        if left:
            raise self._no_member(left)
        return parents

    def peel_sinks(self, left: set[int], early: Collection[int] = ()) -> Parents:
        """Dor and Tarsi's algorithm. It empties `left` exactly when those nodes have a member."""
        waiting, queued = deque(sorted(left, reverse=True)), set(left)
        sinks = []
        postponed: list[int] = []
        while waiting or postponed:
            is_forced = not waiting
            node = postponed.pop() if is_forced else waiting.popleft()
            if node in early and not is_forced:
                postponed.append(node)
                continue
            queued.remove(node)
            if not self.children[node].isdisjoint(left):
                continue
            around = self.adjacent[node] & left
            if not self.neighbours[node] or all(
                len(around - self.adjacent[other]) == 1 for other in self.neighbours[node] & around
            ):
                sinks.append((node, tuple(sorted(around))))
                left.remove(node)
                if again := around - queued:
                    waiting.extend(sorted(again, reverse=True))
                    queued |= again
        return dict(reversed(sinks))

    def extension(self) -> Pdag:
        return self.with_parents(self.member_parents())

    def with_parents(self, parents: Parents) -> Pdag:
        """A copy in which these nodes' undirected edges follow `parents`."""
        oriented = self.copy()
        for node, own in parents.items():
            for parent in self.neighbours[node].intersection(own):
                oriented.orient(parent, node)
        return oriented

    def _no_member(self, stuck: set[int]) -> NoMemberError:
        # Nodes upstream of the fault are stuck too. Keep only those that it needs.
        core = set(stuck)
        for node in sorted(stuck) if len(stuck) <= 1000 else ():
            if node in core:
                rest = core - {node}
                self.peel_sinks(rest)
                core = rest or core
        edges = [
            f"{self.names[a]} {'->' if b in self.children[a] else '--'} {self.names[b]}"
            for a in sorted(core)
            for b in sorted(self.adjacent[a] & core)
            if b in self.children[a] or (b in self.neighbours[a] and a < b)
        ]
        edges.sort(key=lambda text: " -- " not in text)
        shown = ", ".join(edges[:12]) + (" and more" if len(edges) > 12 else "")
        return NoMemberError(
            f"No DAG extends the graph: every way to orient {shown} makes a cycle or a collider "
            "that is not drawn. Add the missing chord, draw the collider or remove an edge, or let "
            "Graph.repair() (--repair) choose and list the changes."
        )

    def colliders(self) -> set[tuple[int, int, int]]:
        """Each unshielded a -> middle <- b, as (a, middle, b) with a < b."""
        return {
            (a, middle, b)
            for middle, parents in enumerate(self.parents)
            for a, b in combinations(sorted(parents), 2)
            if b not in self.adjacent[a]
        }

    def equivalence_class(self) -> Pdag:
        """The CPDAG of this DAG."""
        pattern = copy.copy(self)
        pattern._forget_directions()
        for node, parents in enumerate(self.parents):
            for parent in parents:
                if len(parents - self.adjacent[parent]) > 1:
                    pattern.orient(parent, node)
        pattern.close()
        return pattern

    def has_member(self, dag: Pdag) -> bool:
        """`dag` is acyclic, fully directed, and numbered as this graph is."""
        return (
            dag.adjacent == self.adjacent
            and all(own <= its for own, its in zip(self.parents, dag.parents, strict=True))
            and dag.colliders() == self.colliders()
        )

    def undirected_components(self, nodes: Iterable[int]) -> list[set[int]]:
        """The sets joined by undirected edges that hold `nodes`."""
        components: list[set[int]] = []
        placed: set[int] = set()
        for start in sorted(nodes):
            if start not in placed:
                component, frontier = {start}, [start]
                while frontier:
                    new = self.neighbours[frontier.pop()] - component
                    component |= new
                    frontier.extend(new)
                components.append(component)
                placed |= component
        return components

    def possible_descendants(self, source: int) -> set[int]:
        """The nodes that `source` causes in some member of this closed graph."""
        # A shortest causal path has no chord, and any such path along the edges is possible.
        steps = {(source, node) for node in self.children[source] | self.neighbours[source]}
        frontier = list(steps)
        while frontier:
            previous, node = frontier.pop()
            onward = (self.children[node] | self.neighbours[node]) - self.adjacent[previous]
            new = {(node, following) for following in onward - {previous}} - steps
            steps |= new
            frontier.extend(new)
        return {node for _, node in steps}

    def possible_ancestors(self, nodes: Iterable[int], cut: Collection[int] = ()) -> set[int]:
        """`nodes`, and all that reach them along arrows and undirected edges, not through `cut`."""
        found = set(nodes)
        frontier = list(found)
        while frontier:
            node = frontier.pop()
            new = (self.parents[node] | self.neighbours[node]) - found
            found |= new
            frontier.extend(new.difference(cut) if cut else new)
        return found

    def orientations_at(self, targets: Sequence[int]) -> Iterator[Pdag]:
        """The closed graph for each valid joint choice of the targets' parents.

        One working copy is yielded again and again: use it before asking for the next.
        """
        work = self.copy()
        edges = [(t, other) for t in sorted(targets) for other in sorted(self.neighbours[t])]
        # Each choice made so far: its edge's position, its arcs, and whether it is the second.
        trail: list[tuple[int, list[Arc], bool]] = []
        start = 0
        while True:
            for position in range(start, len(edges)):
                target, other = edges[position]
                if other in work.neighbours[target]:
                    trail.append((position, work.assume(target, other), False))
            yield work
            is_second = True
            while is_second:
                if not trail:
                    return
                start, arcs, is_second = trail.pop()
                work.unorient(arcs)
            target, other = edges[start]
            trail.append((start, work.assume(other, target), True))
