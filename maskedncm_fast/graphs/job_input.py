"""`names`, which one call may need for its table, for its graph, or for both."""

from collections.abc import Iterable, Mapping
from typing import Any

import networkx as nx

from .._core.errors import GraphError, InputError, QueryError, listing
from .convert import as_draft, as_graph
from .draft import AlreadyNamedError, Draft, Names, name_list, numbered_order
from .graph import Graph, graph_of


def settled_names(names: Names) -> list[str] | Mapping[Any, Any] | None:
    """`names` in a form that can be read more than once."""
    return names if names is None or isinstance(names, Mapping) else name_list(names)


def graph_for(data: Any, graph: Any, names: Names, convention: str | None) -> Graph:
    """`graph` as a Graph, with `names` in place of its numbers if it has no names of its own."""
    if names is None:
        return as_graph(graph, convention=convention)
    return graph_of(draft_for(data, graph, names, convention))


def draft_for(
    data: Any, graph: Any, names: Names, convention: str | None, threshold: float | None = None
) -> Draft:
    may_lack_names = data is not None and not hasattr(data, "columns")
    if may_lack_names and isinstance(names, list) and numbered_order(names) not in (None, names):
        # The columns really are called X2, X1, and the graph's X1 could be either of them.
        own = as_draft(graph, None, convention, threshold)
        if isinstance(graph, Graph | nx.Graph) and set(own.nodes) <= set(names):
            return own
        if set(own.nodes) == set(names):
            raise GraphError(
                f"`names` puts the graph's own names in another order ({listing(names, 4)}), so it "
                "is unclear whether they replace them. Make the graph first, with as_graph(graph) "
                "if they do not and as_graph(graph, names=...) if they do."
            )
    try:
        return as_draft(graph, names, convention, threshold)
    except AlreadyNamedError:
        if not may_lack_names:
            raise
        return as_draft(graph, None, convention, threshold)


def check_graph_is_named(graph: Graph, mentioned: Iterable[str]) -> None:
    """Point to `names` when a job mentions real names and the graph has only numbers."""
    nodes = set(graph.nodes)
    unknown = [name for name in mentioned if name not in nodes]
    if unknown and numbered_order(graph.nodes) and not numbered_order([*graph.nodes, *unknown]):
        raise QueryError(
            f"The graph has no node {unknown[0]!r}: its nodes are only numbered "
            f"({listing(graph.nodes, 3)}). Give their names as `names` (--names), in the order of "
            "the columns that the graph was made from."
        )


def variable_names(given: Any, option: str = "columns") -> list[str] | None:
    if given is None:
        return None
    if isinstance(given, str) or not isinstance(given, Iterable) or not (listed := list(given)):
        raise InputError(f"`{option}` is a list of one or more names, not {given!r}.")
    return sorted(set(map(str, listed)))
