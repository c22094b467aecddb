"""What a job's `graph` argument may be."""

from typing import Any

import networkx as nx

from .._core.errors import GraphError
from .graph import Graph


def as_graph(graph: Any) -> Graph:
    if isinstance(graph, Graph):
        return graph
    if isinstance(graph, nx.DiGraph):
        arcs = list(graph.edges())
        return Graph(
            graph.nodes,
            directed=[(a, b) for a, b in arcs if a == b or not graph.has_edge(b, a)],
            undirected=[(a, b) for a, b in arcs if a != b and graph.has_edge(b, a)],
        )
    raise GraphError(
        f"`graph` cannot be a {type(graph).__name__}. Give a Graph or a networkx.DiGraph."
    )
