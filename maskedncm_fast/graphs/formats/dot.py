"""Graphviz's DOT."""

import re

from ..._core.errors import GraphError, warn
from ..draft import CIRCLE, HEAD, TAIL, Draft
from ..objects import declared_marks, declares_latent
from .braces import Attributes, Drawing, parse_braces
from .syntax import edges_of, marks_of, quote

_DIRECTIONS = {
    "forward": (TAIL, HEAD),
    "back": (HEAD, TAIL),
    "both": (HEAD, HEAD),
    "none": (TAIL, TAIL),
}
_SHAPES = {"none": TAIL, "odot": CIRCLE}
_STYLES = {"->": "", "--": " [dir=none]", "<->": " [dir=both, style=dashed]"}


def parse(text: str) -> Draft:
    drawing = parse_braces(text, keywords=True)
    draft = Draft()
    for node, attributes in drawing.nodes.items():
        draft.add_node(node, declares_latent(attributes))
    for a, arrow, b, attributes in _edges(drawing):
        if "invis" in attributes.get("style", ""):
            raise GraphError(
                f"The edge {a} {arrow} {b} has style=invis, so it may be there only for layout. "
                "Delete the edge, or that style."
            )
        draft.add_edge(a, b, *(declared_marks(attributes) or _ends(arrow, attributes)))
    draft = draft.relabelled(_labels(drawing))
    if opposite := draft.opposite_arcs():
        a, b = opposite[0]
        warn(
            f"Each pair of opposite arcs, such as {a} -> {b} and {b} -> {a}, is read as one "
            "undirected edge. Write one edge with dir=none to say so."
        )
    return draft.merge_opposite_arcs()


def _edges(drawing: Drawing) -> list[tuple[str, str, str, Attributes]]:
    if not drawing.strict:
        return drawing.edges
    # In a strict graph, naming an edge again changes its attributes.
    merged: dict[tuple[str, str, str], Attributes] = {}
    for a, arrow, b, attributes in drawing.edges:
        merged.setdefault((a, arrow, b), {}).update(attributes)
    return [(*edge, attributes) for edge, attributes in merged.items()]


def _ends(arrow: str, attributes: Attributes) -> tuple[str, str]:
    direction = attributes.get("dir", "").lower()
    if direction and direction not in _DIRECTIONS:
        raise GraphError(f"An edge has dir={direction[:40]!r}. Use forward, back, both or none.")
    drawn = _DIRECTIONS.get(direction) or marks_of(arrow)
    ends = []
    for mark, key in zip(drawn, ("arrowtail", "arrowhead"), strict=True):
        # Tetrad names both shapes and leaves `dir` out.
        if key in attributes and (mark == HEAD or not direction):
            mark = _SHAPES.get(attributes[key].lower(), HEAD)
        ends.append(mark)
    return ends[0], ends[1]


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
