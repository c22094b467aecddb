"""The graph that users give and get."""

from __future__ import annotations

import random
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from .._core.container import save
from .._core.errors import (
    CyclicGraphError,
    GraphError,
    check_seed,
    check_whole,
    listing,
    suggestion,
)
from .._core.files import PathLike, write_text
from .._core.presentable import Presentable
from . import formats, objects
from .draft import Draft, Names
from .matrix import matrix_draft, to_matrix
from .members import Members
from .pdag import Pdag
from .repair import repair_draft

Edge = tuple[str, str]
MARKS = {"directed": "->", "undirected": "--", "bidirected": "<->"}


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Graph(Presentable):
    """A mixed graph without directed cycles. Names are text; anything else is turned into text.

    As a class of DAGs it means every DAG with its skeleton, its arrows, and no unshielded collider
    beyond those drawn. A bidirected edge is a hidden common cause, and may lie beside an arrow.
    `latent` names the nodes that are declared to be unmeasured.
    """

    nodes: tuple[str, ...]
    directed: tuple[Edge, ...]
    undirected: tuple[Edge, ...]
    bidirected: tuple[Edge, ...]
    latent: tuple[str, ...]

    def __init__(
        self,
        nodes: Iterable[Any],
        directed: Iterable[Any] = (),
        undirected: Iterable[Any] = (),
        bidirected: Iterable[Any] = (),
        latent: Iterable[Any] = (),
    ) -> None:
        known = _distinct_names(nodes)
        object.__setattr__(self, "nodes", tuple(known))
        for kind, edges in zip(MARKS, (directed, undirected, bidirected), strict=True):
            object.__setattr__(self, kind, _checked_edges(kind, edges, known))
        _refuse_conflicts(self.directed, self.undirected)
        object.__setattr__(self, "latent", tuple(sorted(_distinct_names(latent))))
        if strangers := [name for name in self.latent if name not in known]:
            raise GraphError(f"`latent` holds {listing(strangers)}, but the nodes do not.")

    @classmethod
    def from_matrix(
        cls,
        matrix: Any,
        names: Names = None,
        convention: str | None = None,
        threshold: float | None = None,
    ) -> Graph:
        """The graph of an array, tensor or DataFrame. The options are those of `read_graph`.

        Opposite entries are one undirected edge in a matrix of 0 and 1, and a cycle in any other.
        """
        return graph_of(matrix_draft(matrix, names, convention, threshold))

    def repair(self) -> Repair:
        """A valid class with the same skeleton, and the changes that led to it."""
        mended, changes = repair_draft(draft_of(self))
        return Repair(graph_of(mended), changes)

    def cpdag(self) -> Graph:
        """The equivalence class of a DAG, or the one that all this graph's members share."""
        return self._with(self._as_class().extension().equivalence_class())

    def closure(self) -> Graph:
        """The same class, with every arrow that all its members share drawn (Meek's rules)."""
        return self._with(self._as_class())

    def member(self) -> nx.DiGraph:
        """One DAG of the class."""
        return self._with(self._as_class().extension()).to_networkx()

    def count_members(self) -> int:
        """How many DAGs the class holds.

        A CPDAG takes polynomial time. With extra arrows, a GraphError is raised after 50,000
        choices of a source, which a clique of 15 nodes with one arrow exceeds.
        """
        return Members(self._as_class()).count

    def sample_members(self, n: int, *, seed: int = 0) -> list[nx.DiGraph]:
        """`n` independent, exactly uniform draws, within the limit of `count_members`."""
        n, generator = check_whole("n", n), random.Random(check_seed(seed))
        members = Members(self._as_class())
        return [self._with(members.draw(generator)).to_networkx() for _ in range(n)]

    def has_member(self, dag: Graph | nx.DiGraph) -> bool:
        """Whether `dag` belongs to the class."""
        own = self._as_class()
        if isinstance(dag, Graph):
            if dag.undirected or dag.bidirected:
                return False
            dag = dag.to_networkx()
        if not isinstance(dag, nx.DiGraph):
            raise GraphError(f"`dag` cannot be a {type(dag).__name__}. Give a Graph or a DiGraph.")
        if sorted(map(str, dag.nodes)) != list(own.names) or not nx.is_directed_acyclic_graph(dag):
            return False
        return own.has_member(Pdag(own.names, ((str(a), str(b)) for a, b in dag.edges)))

    def parent_sets(self, targets: Iterable[str]) -> list[dict[str, tuple[str, ...]]]:
        """Each joint choice of parents that `targets` have in some member of the class."""
        own = self._as_class()
        chosen = [own.index_of(name) for name in _distinct_names(targets)]
        return [
            {own.names[t]: own.names_of(oriented.parents[t]) for t in chosen}
            for oriented in own.orientations_at(chosen)
        ]

    def to_networkx(self) -> nx.DiGraph:
        """A DiGraph in which each undirected edge is a pair of opposite arcs."""
        self._refuse_bidirected("a DiGraph cannot hold one. Read `.bidirected` instead")
        digraph = nx.DiGraph()
        digraph.add_nodes_from(self.nodes)
        digraph.add_edges_from([*self.directed, *self.undirected])
        digraph.add_edges_from((b, a) for a, b in self.undirected)
        nx.set_node_attributes(digraph, dict.fromkeys(self.latent, "no"), "observed")
        return digraph

    def to_matrix(self, convention: str | None = None) -> np.ndarray:
        """An adjacency matrix whose rows and columns follow `nodes`."""
        return to_matrix(draft_of(self), convention)

    def to_pgmpy(self) -> Any:
        """A pgmpy DAG, or a PDAG or an ADMG when the edges call for one."""
        return objects.to_pgmpy(draft_of(self))

    def to_causal_learn(self) -> Any:
        """A causal-learn GeneralGraph."""
        return objects.to_causal_learn(draft_of(self))

    def to_pyagrum(self) -> Any:
        """A pyAgrum DAG, or a MixedGraph when some edges are undirected. Ids follow `nodes`."""
        return objects.to_pyagrum(draft_of(self))

    def to_text(self, format: str = "edges", *, convention: str | None = None) -> str:
        """What `write` would put in a file."""
        return formats.graph_text(draft_of(self), format, convention)

    def write(
        self, path: PathLike, *, format: str | None = None, convention: str | None = None
    ) -> None:
        """Write a file for another tool to read. See `write_graph`."""
        format = formats.format_of(path) if format is None else format
        write_text(path, self.to_text(format, convention=convention))

    def to_dict(self) -> dict[str, Any]:
        edges = {kind: [list(edge) for edge in getattr(self, kind)] for kind in MARKS}
        latent = {"latent": list(self.latent)} if self.latent else {}
        return {"nodes": list(self.nodes), **edges, **latent}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(getattr(self, kind))} {kind}" for kind in MARKS)
        return f"<Graph of {len(self.nodes)} nodes: {counts}>"

    def __str__(self) -> str:
        edges = [f"{a} {mark} {b}" for kind, mark in MARKS.items() for a, b in getattr(self, kind)]
        return "\n  ".join([repr(self)[1:-1], *edges, *(f"{n} [latent]" for n in self.latent)])

    def _identity(self) -> tuple[Any, ...]:
        return frozenset(self.nodes), self.directed, self.undirected, self.bidirected, self.latent

    def _as_class(self) -> Pdag:
        """The class on numbered nodes, checked to have a member and closed under Meek's rules."""
        self._refuse_bidirected(
            "a class of DAGs has no hidden causes. Add the cause as a measured variable, or "
            "remove the edge if you can assume it away"
        )
        if self.latent:
            raise GraphError(
                f"The graph declares {listing(self.latent)} latent, and a class of DAGs has no "
                "hidden variables: what rests on one cannot be estimated from the table. Measure "
                "it, or remove it from the graph if you can assume it away."
            )
        # Numbering by name keeps every result independent of the order of nodes and columns.
        pdag = Pdag(sorted(self.nodes), self.directed, self.undirected)
        pdag.member_parents()  # raises when there is no member
        pdag.close()
        return pdag

    def _with(self, pdag: Pdag) -> Graph:
        return Graph(self.nodes, pdag.named_arcs(), pdag.named_undirected())

    def _refuse_bidirected(self, reason: str) -> None:
        if self.bidirected:
            a, b = self.bidirected[0]
            raise GraphError(f"The graph has the bidirected edge {a} <-> {b}, and {reason}.")


class Repair(NamedTuple):
    """A valid class, and one sentence for each edge that had to change."""

    graph: Graph
    changes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"graph": self.graph.to_dict(), "changes": list(self.changes)}

    def save(self, path: PathLike) -> None:
        save(self, path)

    def __str__(self) -> str:
        if not self.changes:
            return "The graph is a valid class as it stands."
        return "\n  ".join(["The repair made these changes:", *self.changes])


def graph_of(draft: Draft) -> Graph:
    if not draft.nodes:
        raise GraphError("The graph has no nodes.")
    return Graph(draft.nodes, draft.directed, draft.undirected, draft.bidirected, draft.latent)


def draft_of(graph: Graph) -> Draft:
    return Draft(*(dict.fromkeys(getattr(graph, field.name)) for field in fields(Draft)))


def _distinct_names(nodes: Iterable[Any]) -> dict[str, None]:
    if isinstance(nodes, str) or not isinstance(nodes, Iterable):
        raise GraphError(f"Nodes are given as a list of names, not as {nodes!r}.")
    names: dict[str, None] = {}
    for name in map(str, nodes):
        if name in names:
            raise GraphError(f"The node {name!r} is listed twice. Give each node its own name.")
        names[name] = None
    return names


def _checked_edges(kind: str, edges: Iterable[Any], known: dict[str, None]) -> tuple[Edge, ...]:
    if not isinstance(edges, Iterable):
        raise GraphError(f"`{kind}` is a list of pairs of names, not {edges!r}.")
    checked = set()
    for edge in edges:
        ends = [] if isinstance(edge, str) or not isinstance(edge, Iterable) else list(edge)
        if len(ends) != 2:
            raise GraphError(f"`{kind}` holds {edge!r}. Give each edge as a pair, like ('a', 'b').")
        a, b = map(str, ends)
        for name in (a, b):
            if name not in known:
                raise GraphError(
                    f"The edge {a} {MARKS[kind]} {b} names {name!r}, which is not among the "
                    f"nodes. {suggestion(name, known)}"
                )
        if a == b:
            error = CyclicGraphError if kind == "directed" else GraphError
            raise error(f"The edge {a} {MARKS[kind]} {b} is a cycle of one node. Remove it.")
        checked.add((a, b) if kind == "directed" or a < b else (b, a))
    return tuple(sorted(checked))


def _refuse_conflicts(directed: tuple[Edge, ...], undirected: tuple[Edge, ...]) -> None:
    arcs = nx.DiGraph(directed)
    if not nx.is_directed_acyclic_graph(arcs):
        cycle = [edge[0] for edge in nx.find_cycle(arcs)]
        raise CyclicGraphError(
            f"The graph contains the cycle {' -> '.join([*cycle, cycle[0]])}, so its nodes cannot "
            f"be evaluated in order. Remove one of those edges, or write {cycle[0]} -- {cycle[1]} "
            "if its direction is unknown. repair_graph (--repair) chooses for you."
        )
    for a, b in undirected:
        if arcs.has_edge(a, b) or arcs.has_edge(b, a):
            raise GraphError(
                f"The graph joins {a} and {b} by both an arrow and an undirected edge. Keep one."
            )
