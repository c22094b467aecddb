"""Tetrad's text, which causal-learn also reads and writes."""

import re

from ..._core.errors import GraphError, suggestion
from ..draft import Draft, check_distinct, pag_error, selection_error
from .syntax import edges_of, line_error, marks_of, numbered_lines

OPENING = re.compile(r"^[ \t]*Graph Nodes:", re.MULTILINE | re.IGNORECASE)
_HEADING = re.compile(r"(graph [a-z ]{1,30}|[a-z ]{1,30} triples[^:]{0,200}):(.*)", re.IGNORECASE)
_EDGE = re.compile(r"\s([<o-]-[>o-]|\.\.\.)\s")
# After an edge come its frequencies in a bootstrap, and what FCI knows about it.
_REMARKS = re.compile(r"( (dd|nl|pd|pl))*( \[.*)?")
_ARROWS = {"->": "-->", "--": "---", "<->": "<->"}


def parse(text: str) -> Draft:
    draft = Draft()
    section = ""
    sections = set()
    for number, line in numbered_lines(text):
        if heading := _HEADING.fullmatch(line):
            section, line = heading[1].lower(), heading[2].strip()
            if section == "graph nodes" and section in sections:
                raise line_error(number, heading[0], "a second graph starts. Keep one in a file.")
            sections.add(section)
        if not line:
            continue
        if section == "graph nodes":
            _read_nodes(line, draft)
        elif section == "graph edges":
            _read_edge(number, line, draft)
        elif section.startswith("ambiguous"):
            raise line_error(
                number,
                line,
                "ambiguous triples are not supported, since a class fixes its colliders. Draw "
                "those that are colliders, and delete the section.",
            )
    if "graph edges" not in sections:
        raise GraphError("There is no 'Graph Edges:' line, so the text may have been cut short.")
    return draft


def _read_nodes(line: str, draft: Draft) -> None:
    written = [name.strip() for name in line.split(";" if ";" in line else ",")]
    check_distinct(filter(None, written))
    for name in filter(None, written):
        if name.startswith("[") and name.endswith("]"):
            raise selection_error(name[1:-1])
        latent = name.startswith("(") and name.endswith(")")
        draft.add_node(name[1:-1] if latent else name, latent)


def _read_edge(number: int, line: str, draft: Draft) -> None:
    edge = _EDGE.search(line)
    if not edge:
        raise line_error(number, line, "this is not an edge. Tetrad writes 1. A --> B.")
    a, rest = line[: edge.start()].strip(), line[edge.end() :].strip()
    if a not in draft.nodes:
        a = re.sub(r"^\d+\.\s*", "", a)
    b = rest
    if b not in draft.nodes:
        ends = [space.start() for space in re.finditer(" ", rest[:1000])]
        known = (end for end in reversed(ends) if rest[:end] in draft.nodes)
        b = rest[: next((end for end in known if _REMARKS.fullmatch(rest, end)), None)]
    for name in a, b:
        if name not in draft.nodes:
            hint = suggestion(name[:100], draft.nodes)
            raise line_error(number, line, f"{name[:100]!r} is not under 'Graph Nodes:'. {hint}")
    if edge[1] != "...":  # a bootstrap's way to say that there is no edge
        draft.add_edge(a, b, *marks_of(edge[1]))
    # A bootstrap lists each form that the edge took, so the names are taken out of that first.
    remarks = rest[len(b) :]
    for left, right in (a, b), (b, a):
        for arrow in set(_EDGE.findall(remarks)):
            remarks = remarks.replace(f"[{left} {arrow} {right}", f"[{arrow}")
    if re.search(r"\b(pd|pl)\b|o-|-o", remarks):
        raise pag_error(f"line {number} marks an edge as possibly indirect or confounded")


def write(graph: Draft) -> str:
    latent = set(graph.latent)
    nodes = ";".join(f"({node})" if node in latent else node for node in graph.nodes)
    edges = "".join(
        f"{number}. {a} {_ARROWS[arrow]} {b}\n"
        for number, (a, arrow, b) in enumerate(edges_of(graph), 1)
    )
    return f"Graph Nodes:\n{nodes}\n\nGraph Edges:\n{edges}"
