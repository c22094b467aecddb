"""A class of graphs with hidden causes: each DAG of the class, with the same hidden causes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import islice

import networkx as nx

from ...checking.independences import Independence
from ...graphs.graph import Graph
from ...inference.members import DagClass
from ...inference.query import Query
from .diagram import Diagram


class MixedClass:
    """Each maximal clique of bidirected edges, and each latent node, is one hidden cause."""

    def __init__(
        self, graph: Graph, whole: DagClass | None = None, added: Collection[str] = ()
    ) -> None:
        """`whole` is the class without the bidirected edges. `added` share a cause too."""
        self.graph, self.hidden = graph, frozenset(graph.latent)
        is_plain = not (graph.bidirected or graph.latent)
        self.whole = whole or DagClass(
            graph if is_plain else replace(graph, bidirected=(), latent=())
        )
        cliques = nx.find_cliques(nx.Graph(graph.bidirected)) if graph.bidirected else ()
        self.groups = [*map(frozenset, cliques), *[frozenset(added)] * bool(added)]

    @cached_property
    def measured(self) -> DagClass:
        """The class on the measured variables, which answers where hidden causes cannot matter."""
        if not self.hidden:
            return self.whole
        pdag = self.whole.pdag
        edges = pdag.named_arcs(), pdag.named_undirected()
        kept = ([edge for edge in own if self.hidden.isdisjoint(edge)] for own in edges)
        return DagClass(Graph([n for n in self.graph.nodes if n not in self.hidden], *kept))

    def hiding(self, names: Iterable[str]) -> MixedClass:
        return MixedClass(replace(self.graph, latent=(*self.hidden, *names)), self.whole)

    def confounding(self, treatment: str | None, query: Query) -> MixedClass:
        """With a hidden cause of the treatment and the outcomes, unless confounded already."""
        if treatment is None:
            return self
        pdag = self.whole.pdag
        caused = set(pdag.names_of(pdag.possible_descendants(pdag.index[treatment]))) - {treatment}
        if caused.intersection(self._causes(query), self._joined.get(treatment, ())) - self.hidden:
            return self
        outcomes = {name for term in query.terms for name in term.outcome_names}
        return MixedClass(self.graph, self.whole, {treatment, *outcomes})

    def _ancestors(self, names: Iterable[str], cut: Iterable[str] = ()) -> set[str]:
        """In any member. Those in `cut` are left out, with whatever only they lead to."""
        numbers, cut = self.whole.numbers(list(names)), set(cut)
        found = self.whole.pdag.possible_ancestors(numbers, self.whole.numbers(list(cut)))
        return set(self.whole.pdag.names_of(found)) - cut

    def _causes(self, query: Query) -> set[str]:
        """The variables whose mechanisms the query may rest on."""
        own = (self._ancestors(term.observed_names, dict(term.do)) for term in query.terms)
        return set[str]().union(*own)

    def _parents(self, name: str) -> tuple[str, ...]:
        pdag = self.whole.pdag
        return pdag.names_of(pdag.parents[pdag.index[name]] | pdag.neighbours[pdag.index[name]])

    @cached_property
    def _pairs(self) -> nx.Graph:
        """Joins the variables, measured or not, that may be in one district."""
        pairs = nx.Graph()
        for group in self.groups:
            nx.add_path(pairs, sorted(group))
        for name in self.graph.nodes if self.hidden else ():
            pairs.add_edges_from((name, p) for p in self._parents(name) if p in self.hidden)
        return pairs

    @cached_property
    def _joined(self) -> dict[str, frozenset[str]]:
        parts = map(frozenset, nx.connected_components(self._pairs))
        return {name: part for part in parts for name in part}

    def hidden_cause(self, query: Query, at_targets: bool = False) -> str | None:
        """One that may matter to an intervention, as text, or None where they can all be dropped.

        They can unless one joins a cause of the outcomes to another, or to its own ancestor.
        `at_targets` counts the targets and their causes too, as adjusting for a set may need them.
        """
        causes, pdag = self._causes(query), self.whole.pdag
        causes |= self._ancestors(query.targets if at_targets else ())
        if passing := [name for name in sorted(self.hidden & causes) if self._parents(name)]:
            return f"the hidden variable {passing[0]!r}"
        for source in [*self.groups, *({name} for name in sorted(self.hidden))]:
            children = set(source) - self.hidden
            for name in self.hidden.intersection(source):
                children.update(pdag.names_of(pdag.children[pdag.index[name]]))
            if self.hidden & children:
                children = set(self._joined[min(self.hidden & children)]) - self.hidden
            for name in sorted(children & causes):
                if others := (children - {name}) & (causes | self._ancestors([name])):
                    return f"the hidden cause of {' and '.join(sorted([name, min(others)]))}"
        return None

    def implied(self, tests: Iterable[Independence]) -> Iterable[Independence]:
        """Tests of a variable given its parents, remade to hold with the hidden causes."""
        if not self._joined and not self.hidden:
            return tests
        return filter(None, map(self._implied, tests))

    def _implied(self, test: Independence) -> Independence | None:
        a, b, pdag = test.a, test.b, self.whole.pdag
        if a in self.hidden or b in self.hidden:
            return None
        # Members that differ at a hidden cause imply different independences.
        around = pdag.undirected_components(self.whole.numbers(list(self._joined.get(b, [b]))))
        if any(len(own) > 1 and self._joined.keys() & pdag.names_of(own) for own in around):
            return None
        if b not in self._joined:
            return test
        district = self._one_diagram.district([b], self._one_diagram.ancestors([a, b]))
        given = tuple(sorted(set(district.scope) - {b}))
        return None if a in given else Independence(a, b, given)

    @cached_property
    def _one_diagram(self) -> Diagram:
        return Diagram.projected(self.whole.one_member, self.hidden, self.groups)

    def _scope(self, names: Iterable[str]) -> set[str]:
        return {own for name in names for own in (name, *self._parents(name))} - self.hidden

    def needed_variables(self, query: Query, restricted: Collection[str]) -> set[str]:
        """`restricted` are the variables whose mechanisms something is assumed about."""
        causes = self._causes(query).union(restricted)
        ancestors = self._ancestors([*query.observed, *restricted])
        districts = {name for cause in causes for name in self._joined.get(cause, [cause])}
        return self._scope(districts & ancestors).union(query.targets)

    def bags(self, query: Query, restricted: Collection[str]) -> list[tuple[str, ...]]:
        """Groups of columns that, with the measured class's, hold every table of every member."""
        causes = self._causes(query).union(restricted)
        districts = {self._joined[name] for name in causes.intersection(self._joined)}
        named = {*query.observed, *query.targets}
        return sorted(tuple(sorted(bag)) for bag in [named, *map(self._scope, districts)])

    def diagrams(self, query: Query, further: Collection[str], most: int) -> list[Diagram] | None:
        """One for each way in which members can differ on the query, or None past `most`.

        Members that differ away from hidden causes are equivalent. An intervention tells them
        apart only by its targets' parents, and a counterfactual by all that follows the targets.
        The parents of the `further` variables count too.
        """
        pdag, numbers = self.whole.pdag, self.whole.numbers
        causes = self._ancestors([*query.observed, *further])
        deciding = {name for cause in causes for name in self._joined.get(cause, ())}
        for target in numbers(query.targets) if query.is_counterfactual else ():
            deciding |= causes.intersection(
                pdag.names_of({target, *pdag.possible_descendants(target)})
            )
        nodes = set(numbers([*query.targets, *further]))
        nodes = nodes.union(*pdag.undirected_components(numbers(list(deciding))))
        early, found = numbers(query.observed), []
        for oriented in islice(pdag.orientations_at(sorted(nodes)), most + 1):
            dag = self.whole.named(oriented.member_parents(early=early))
            found.append(Diagram.projected(dag, self.hidden, self.groups))
        return list(dict.fromkeys(found)) if len(found) <= most else None
