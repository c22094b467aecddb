"""Tells the graph formats apart by their content."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ..._core.delimited import likely_slips
from ..._core.errors import GraphError, listing, warn
from ..._core.files import tidy
from ..draft import HEAD, TAIL, Draft, Names
from . import agrum, arrows, bif, dagitty, dot, gml, graphml, grid, model_string, tetrad
from .syntax import opening_of

_TITLE = r'\s*(?:(?:"[^"]*"|[\w.]+)\s*)?(?:(?://|#).*\s*)?\{'
_BY_OPENING = [
    (re.compile(rf"(strict\s+)?(di)?graph\b{_TITLE}", re.IGNORECASE), dot.parse),
    (re.compile(rf"(dag|pdag|mag|pag)\b{_TITLE}", re.IGNORECASE), dagitty.parse),
    (re.compile(r"((Creator|Version)\b.*\s+){0,4}graph\s*\[(?!latent\])"), gml.parse),
    (bif.OPENING, bif.parse),
    (re.compile("<NODES>", re.IGNORECASE), arrows.parse),
]
_UNSUPPORTED = {
    "GEXF": r"<gexf\b",
    "a Hugin class": r"\Aclass\s+\w+\s*\{",
    "Microsoft's DSC": r"\Abelief network\b",
    "Pajek": r"\A\*(?i:vertices|network)\b",
    "Mermaid": r"\A(graph|flowchart) (TD|TB|BT|LR|RL)\b",
    "dagitty's old format": r"\A\S+ [1EOUA] @-?\d",
    "a Tetrad knowledge file": r"\A/knowledge",
}


def parse_text(
    text: str, names: Names = None, convention: str | None = None, threshold: float | None = None
) -> Draft:
    draft = parse_quietly(text, names, convention, threshold)
    # Where edges bring their own nodes, a slip in one name makes a new node and moves an edge.
    if alike := likely_slips(node for node in draft.nodes if len(node) > 2):
        warn(f"The graph has the nodes {listing(alike)}, which may be one name spelled two ways.")
    return draft


def parse_quietly(
    text: str, names: Names = None, convention: str | None = None, threshold: float | None = None
) -> Draft:
    text = tidy(text)
    if "\0" in text:
        raise GraphError("This is not text. Save the graph in a text format, such as CSV or DOT.")
    if not (opening := opening_of(text)):
        raise GraphError("There is no graph here: the text is empty, or holds only comments.")
    draft = _parse_marked(text, opening)
    if draft:
        return draft.renamed(names)
    return grid.parse(grid.text_rows(text), names, convention, threshold)


def _parse_marked(text: str, opening: str) -> Draft | None:
    """The graph, when the text is in a format with marks of its own."""
    for pattern, parse in _BY_OPENING:
        if pattern.match(opening):
            return parse(text)
    if opening.startswith("<") and "<graphml" in opening:
        return graphml.parse(text)
    if agrum.network_format(opening):
        return agrum.parse(text)
    if tetrad.OPENING.search(text):
        return tetrad.parse(text)
    if call := dagitty.R_CALL.search(text):
        return dagitty.parse(text[call.end() : text.rfind(call[1])])
    if opening.startswith("{"):
        return _parse_json(text)
    if model_string.OPENING.match(text) and not re.match(r"\[\s*\[|\[\d*,", opening):
        return model_string.parse(text)
    for name, mark in _UNSUPPORTED.items():
        if re.search(mark, opening):
            raise GraphError(
                f"This is {name}, which is not supported as a graph. Export BIF, NET, DOT, GML "
                "or GraphML instead."
            )
    unquoted = re.sub(r'(?<!\\)"(?:[^"\\\n]|\\.)*"|(?<!\S)#.*', "", text)
    as_csv = re.sub(r'"[^"\n]*"', "", text)  # where a backslash is no escape
    has_arrows = (
        arrows.ARROW.search(unquoted)
        and (arrows.ARROW.search(as_csv) or not text.startswith('"",'))
        and not grid.has_edge_header(text)
    )
    only_names = re.fullmatch(r"[\w\n]*", re.sub(r" ?\[latent\]", "", unquoted))
    return arrows.parse(text) if has_arrows or only_names else None


def _parse_json(text: str) -> Draft:
    try:
        # Names may be written as escapes, which hid them from `tidy`.
        content = json.loads(tidy(json.dumps(json.loads(text), ensure_ascii=False)))
    except (ValueError, RecursionError) as error:
        raise GraphError(f"This is not valid JSON: {error}.") from None
    return dict_draft(content)


def dict_draft(content: Mapping[str, Any]) -> Draft:
    """From `Graph.to_dict()`, or the `to_dict()` of a result that holds a graph."""
    inner = content.get("graph")
    content = inner if isinstance(inner, Mapping) and inner else content
    kinds = {"directed": (TAIL, HEAD), "undirected": (TAIL, TAIL), "bidirected": (HEAD, HEAD)}
    parts = {key: content.get(key, []) for key in ("nodes", "latent", *kinds)}
    is_ours = "directed" in content and all(isinstance(p, list | tuple) for p in parts.values())
    if not is_ours or not all(
        isinstance(edge, list | tuple) and len(edge) == 2 for kind in kinds for edge in parts[kind]
    ):
        raise GraphError(
            "As JSON or a dict, a graph has the form of Graph.to_dict(): a list under 'nodes', "
            "and lists of pairs under 'directed', 'undirected' and 'bidirected'."
        )
    draft = Draft()
    for node in parts["nodes"]:
        draft.add_node(str(node))
    for node in parts["latent"]:
        draft.add_node(str(node), latent=True)
    declared = set(draft.nodes)
    for kind, marks in kinds.items():
        for a, b in parts[kind]:
            draft.add_edge(str(a), str(b), *marks)
    if declared and (strangers := sorted(draft.nodes.keys() - declared)):
        raise GraphError(f"The edges name {listing(strangers)}, which 'nodes' does not list.")
    return draft
