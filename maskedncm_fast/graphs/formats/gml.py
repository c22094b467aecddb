"""GML, through networkx."""

import re
from collections.abc import Mapping
from typing import Any

import networkx as nx

from ..._core import limits
from ..._core.errors import GraphError
from ..attributes import DIRECTIONS, declares_latent, edge_marks, says, shape_mark
from ..draft import DIRECTED, UNDIRECTED, Draft, Marks, check_distinct

_TOKEN = re.compile(r'"[^"]*"|#.*|([\[\]])|\bdirected\s+(\d+)')
_ENDS = ("sourceArrow", "targetArrow")


def parse(text: str) -> Draft:
    is_directed = _is_directed(text)
    is_yed = re.match(r'\s*Creator\s+"yFiles', text) is not None
    # Otherwise networkx forgets which end is the source, and refuses an edge that is listed twice.
    text = re.sub(r"\bgraph\s*\[", r"\g<0> directed 1 multigraph 1 ", text, count=1)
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
    edges = [(a, b, data, _graphics(data)) for a, b, data in source.edges(data=True)]
    is_gv2gml = source.graph.get("version") == 2 and all(n for _, n in source.nodes(data="name"))
    has_heads = any(drawn.get(end, "none") != "none" for *_, drawn in edges for end in _ENDS)
    for a, b, data, drawn in edges:
        if drawn.get("visible") == 0:
            raise GraphError(
                f"The edge from {names[a]} to {names[b]} is invisible, so it may be there only "
                "for layout. Delete it, or let it show."
            )
        usual = DIRECTED if data.get("directed", is_directed) else UNDIRECTED  # Gephi's, by edge
        if is_gv2gml:
            usual = _graphviz_marks(drawn, usual)
        elif has_heads or (is_yed and drawn) or drawn.keys() & {"arrow", *_ENDS}:
            usual = _yed_marks(drawn)
        draft.add_edge(names[a], names[b], *edge_marks(data, usual))
    return draft.merge_opposite_arcs()


def _graphics(attributes: Mapping[str, Any]) -> dict[str, Any]:
    graphics = attributes.get("graphics")
    return graphics if isinstance(graphics, dict) else {}


def _graphviz_marks(drawn: Mapping[str, Any], usual: Marks) -> Marks:
    """gv2gml copies DOT's attributes, and swaps GML's usual meanings of first and last."""
    arrow, tail, head = (says(drawn, key) for key in ("arrow", *_ENDS))
    direction = {"first": "forward", "last": "back"}.get(arrow, arrow)
    return edge_marks({"dir": direction, "arrowtail": tail, "arrowhead": head}, usual)


def _yed_marks(drawn: Mapping[str, Any]) -> Marks:
    """yEd calls every graph directed, and shows an undirected edge by leaving its heads off."""
    arrow = says(drawn, "arrow")
    marks = DIRECTIONS.get({"first": "back", "last": "forward"}.get(arrow, arrow), UNDIRECTED)
    at_a, at_b = (
        shape_mark(says(drawn, end)) if end in drawn else mark
        for end, mark in zip(_ENDS, marks, strict=True)
    )
    return at_a, at_b


def _is_directed(text: str) -> bool:
    """What the graph itself declares. Brackets that are nested too deep are refused on the way."""
    depth, is_directed = 0, False
    for bracket, flag in _TOKEN.findall(text):
        depth += {"[": 1, "]": -1}.get(bracket, 0)
        is_directed |= depth == 1 and bool(flag.strip("0"))
        if depth > limits.NESTING:
            raise GraphError(f"Brackets are nested more than {limits.NESTING} deep, the limit.")
    return is_directed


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
