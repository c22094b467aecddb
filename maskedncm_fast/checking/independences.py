"""The conditional independences that a graph implies."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import networkx as nx

from .._core.errors import GraphError
from ..graphs.graph import Graph
from ..inference.members import DagClass
from ..inference.query import Query


class Independence(NamedTuple):
    a: str
    b: str
    given: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return *self.given, self.a, self.b

    def __str__(self) -> str:
        given = f" given {', '.join(map(repr, self.given))}" if self.given else ""
        return f"{self.a!r} and {self.b!r}{given}"


def implied_independences(graph: Graph) -> list[Independence]:
    """One for each pair of measured variables that some set of the others separates."""
    if graph.undirected and graph.bidirected:
        raise GraphError(
            "The graph has both undirected and bidirected edges, and what it implies depends on "
            "which way the undirected ones point. Orient them."
        )
    # All the members of a class imply the same independences, so one stands for them.
    hides = bool(graph.bidirected or graph.latent)
    drawn = Graph(graph.nodes, graph.directed, graph.undirected) if hides else graph
    parents = DagClass(drawn).one_member
    measured = [name for name in parents if name not in graph.latent]
    found = [
        Independence(a, b, parents[b])
        for place, b in enumerate(measured)
        for a in measured[:place]
        if a not in parents[b]
    ]
    if not hides:
        return found
    dag, usable, separated = nx.DiGraph(parents).reverse(), set(measured), []
    dag.add_edges_from((edge, end) for edge in graph.bidirected for end in edge)
    for a, b, given in found:
        if not usable.issuperset(dag.pred[b]):
            given = nx.find_minimal_d_separator(dag, a, b, restricted=usable)
        if given is not None:
            separated.append(Independence(a, b, tuple(sorted(given))))
    return separated


def independences_near(dag_class: DagClass, query: Query) -> Iterator[Independence]:
    """Those among the possible causes of the query's variables, with the nearest first."""
    pdag, dag, rank = dag_class.pdag, dag_class.one_member, dag_class.causal_rank
    ring = set(dag_class.numbers(query.targets + query.observed))
    rings: list[list[str]] = []
    reached = set(ring)
    while ring or len(rings) < 2 * sum(map(bool, rings)) - 1:
        rings.append([*pdag.names_of(ring)])
        # The pairs whose distances from the query add up to that of this ring.
        for near in range((len(rings) + 1) // 2):
            own, far = rings[near], rings[-1 - near]
            for pair in combinations(own, 2) if own is far else product(own, far):
                a, b = pair if rank[pair[0]] < rank[pair[1]] else pair[::-1]
                if a not in dag[b]:
                    yield Independence(a, b, dag[b])
        ring = {n for node in ring for n in pdag.parents[node] | pdag.neighbours[node]} - reached
        reached |= ring


def independences_of_outsiders(dag_class: DagClass, query: Query) -> Iterator[Independence]:
    """Between the query's variables and each that the graph makes neither cause nor effect."""
    pdag, own = dag_class.pdag, query.targets + query.observed
    related = dag_class.scope(query).union(*map(pdag.possible_descendants, dag_class.numbers(own)))
    for node, outsider in enumerate(pdag.names):
        if node not in related:
            yield from (Independence(outsider, name, dag_class.one_member[name]) for name in own)


def edge_to_add(graph: Graph, a: str, b: str) -> str:
    """An arrow where the graph's own arrows lead from one end to the other."""
    arrows = nx.DiGraph(graph.directed)
    arrows.add_nodes_from((a, b))
    if nx.has_path(arrows, b, a):
        return f"{b} -> {a}"
    return f"{a} -> {b}" if nx.has_path(arrows, a, b) else f"{a} -- {b}"
