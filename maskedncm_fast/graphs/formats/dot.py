"""Graphviz's DOT."""

import re

from ..._core.errors import GraphError, warn
from ..attributes import DIRECTIONS, declares_latent, edge_marks, says
from ..draft import HEAD, Draft, Marks, selection_error
from .braces import Attributes, Drawing, DrawnEdge, parse_braces
from .syntax import edges_of, marks_of, quote

_STYLES = {"->": "", "--": " [dir=none]", "<->": " [dir=both, style=dashed]"}


def parse(text: str) -> Draft:
    drawing = parse_braces(text, keywords=True)
    draft = Draft()
    for node, attributes in drawing.nodes.items():
        if says(attributes, "selected") == "true":  # dagitty also opens its code with digraph
            raise selection_error(node)
        draft.add_node(node, declares_latent(attributes))
    for a, arrow, b, own, defaults in _edges(drawing):
        draft.add_edge(a, b, *_drawn_marks(a, arrow, b, own, defaults))
    draft = draft.relabelled(_labels(drawing))
    if opposite := draft.opposite_arcs():
        a, b = opposite[0]
        warn(
            f"Each pair of opposite arcs, such as {a} -> {b} and {b} -> {a}, is read as one "
            "undirected edge. Write one edge with dir=none to say so."
        )
    return draft.merge_opposite_arcs()


def _edges(drawing: Drawing) -> list[DrawnEdge]:
    if not drawing.strict:
        return drawing.edges
    # In a strict graph, naming an edge again only changes the attributes that are written on it.
    merged: dict[tuple[str, str, str], DrawnEdge] = {}
    for a, arrow, b, own, defaults in drawing.edges:
        edge = (b, arrow, a) if arrow == "--" and (b, arrow, a) in merged else (a, arrow, b)
        merged.setdefault(edge, (*edge, {}, defaults))[3].update(own)
    return list(merged.values())


def _drawn_marks(a: str, arrow: str, b: str, own: Attributes, defaults: Attributes) -> Marks:
    if not (style := defaults | own):
        return marks_of(arrow)
    edge, direction = f"The edge {a} {arrow} {b}", says(style, "dir")
    if "invis" in says(style, "style") or says(style, "color") in ("invis", "transparent", "none"):
        raise GraphError(
            f"{edge} is invisible, so it may be there only for layout. Delete it, or let it show."
        )
    if direction and direction not in DIRECTIONS:
        raise GraphError(f"{edge} has dir={direction[:40]!r}. Use forward, back, both or none.")
    marks = edge_marks(style, marks_of(arrow))
    for key, mark in zip(("arrowtail", "arrowhead"), marks_of(arrow), strict=True):
        if not direction and mark != HEAD and says(own, key) not in ("", "none"):
            warn(f"{edge} has an {key} that Graphviz does not draw. Add dir=both to make it count.")
    return marks


def _labels(drawing: Drawing) -> dict[str, str]:
    """The labels, where the nodes are merely numbered, as causal-learn and igraph write them."""
    labels = {
        node: attributes.get("name") or attributes.get("label", "")
        for node, attributes in drawing.nodes.items()
    }
    is_numbered = all(re.fullmatch(r"(n|node)?\d+", node) for node in labels)
    is_labelled = all(label.strip() and label != "\\N" for label in labels.values())
    return labels if is_numbered and is_labelled else {}


def write(graph: Draft) -> str:
    latent = set(graph.latent)
    hidden = ' [observed="no", style=dashed]'
    lines = [f"  {quote(node)}{hidden * (node in latent)};\n" for node in graph.nodes]
    lines += [f"  {quote(a)} -> {quote(b)}{_STYLES[arrow]};\n" for a, arrow, b in edges_of(graph)]
    return f"digraph {{\n{''.join(lines)}}}\n"
