"""GML, through networkx."""

import re
from collections.abc import Mapping
from typing import Any

import networkx as nx

from ..._core import limits
from ..._core.errors import GraphError
from ..draft import HEAD, TAIL, Draft, check_distinct
from ..objects import declared_marks, declares_latent

_BRACKET = re.compile(r'"[^"]*"|#.*|([\[\]])')


def parse(text: str) -> Draft:

    _check_nesting(text)
    # Without this flag networkx refuses an edge that is listed twice.
    if not re.search(r"\bmultigraph\s+\d", text):
        text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    try:
        source = nx.parse_gml(text.split("\n"), label=None)
    except Exception as error:  # on malformed text it raises almost any type
        raise GraphError(f"This is not valid GML: {str(error)[:200]}.") from None

    names = {
        node: str(attributes.get("name", attributes.get("label", node)))
        for node, attributes in source.nodes(data=True)
    }
    check_distinct(names.values())
    draft = Draft()
    for node, attributes in source.nodes(data=True):
        draft.add_node(names[node], declares_latent(attributes))
    edges = list(source.edges(data=True))
    is_drawn = any(_drawn_marks(attributes) != (TAIL, TAIL) for *_, attributes in edges)
    usual = (TAIL, HEAD if source.is_directed() else TAIL)
    if is_drawn and not source.is_directed():
        raise GraphError("The edges have arrowheads, but the graph is not 'directed 1'. Add that.")
    for a, b, attributes in edges:
        marks = declared_marks(attributes) or (_drawn_marks(attributes) if is_drawn else usual)
        draft.add_edge(names[a], names[b], *marks)
    return draft.merge_opposite_arcs()


def _drawn_marks(attributes: Mapping[str, Any]) -> tuple[str, str]:
    """yEd calls every graph directed, and shows an undirected edge by leaving its heads off."""
    graphics = attributes.get("graphics")
    heads = graphics if isinstance(graphics, dict) else {}
    at_a, at_b = (heads.get(end, "none") != "none" for end in ("sourceArrow", "targetArrow"))
    return HEAD if at_a else TAIL, HEAD if at_b else TAIL


def _check_nesting(text: str) -> None:
    depth = 0
    for match in _BRACKET.finditer(text):
        depth += {"[": 1, "]": -1}.get(match[1], 0)
        if depth > limits.NESTING:
            raise GraphError(f"Brackets are nested more than {limits.NESTING} deep, the limit.")


def write(graph: Draft) -> str:

    arcs = [*graph.directed, *graph.undirected, *((b, a) for a, b in graph.undirected)]
    result = nx.MultiDiGraph() if graph.bidirected else nx.DiGraph()
    result.add_nodes_from(graph.nodes)
    result.add_nodes_from(graph.latent, observed="no")
    result.add_edges_from(arcs)
    # Both ways round, as pgmpy holds them, so that no other reader takes one for an arrow.
    for a, b in graph.bidirected:
        result.add_edges_from([(a, b), (b, a)], type="bidirected")
    return "\n".join(nx.generate_gml(result)) + "\n"
