"""dagitty's model code."""

import re

from ..attributes import declares_latent
from ..draft import Draft, pag_error, selection_error
from ..objects import mag_error
from .braces import parse_braces
from .syntax import edges_of, marks_of, quote

# dagitty.net offers the code wrapped in the R call that reads it.
R_CALL = re.compile(r"""\bdagitty\(\s*(['"])""")


def parse(text: str) -> Draft:
    drawing = parse_braces(text, keywords=False)
    if drawing.kind == "pag":
        raise pag_error("it opens with 'pag'")
    if drawing.kind == "mag":
        raise mag_error()
    draft = Draft()
    for node, attributes in drawing.nodes.items():
        if attributes.keys() & {"selected", "s"}:
            raise selection_error(node)
        draft.add_node(node, declares_latent(attributes) or bool(attributes.keys() & {"l", "u"}))
    for a, arrow, b, *_ in drawing.edges:
        draft.add_edge(a, b, *marks_of(arrow))
    return draft


def write(graph: Draft) -> str:
    def written(name: str) -> str:
        is_plain = re.fullmatch(r"[A-Za-z0-9_.]+", name) and name not in ("graph", "node", "edge")
        return name if is_plain else quote(name)

    latent = set(graph.latent)
    lines = [written(node) + " [latent]" * (node in latent) for node in graph.nodes]
    lines += [f"{written(a)} {arrow} {written(b)}" for a, arrow, b in edges_of(graph)]
    return "\n".join(["pdag {" if graph.undirected else "dag {", *lines, "}\n"])
