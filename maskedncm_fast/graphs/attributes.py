"""What the attributes of nodes and edges say, in the words of the tools that write them."""

import re
from collections.abc import Mapping
from typing import Any

from .draft import BIDIRECTED, CIRCLE, DIRECTED, HEAD, TAIL, UNDIRECTED, Marks

# The values of Graphviz's `dir`.
DIRECTIONS = {"forward": DIRECTED, "back": (HEAD, TAIL), "both": BIDIRECTED, "none": UNDIRECTED}
_EDGE_KEYS = {"type", "edge_type", "kind", "dir", "arrowsize", "arrowtail", "arrowhead"}
_KINDS = {"bidirected": BIDIRECTED, "<->": BIDIRECTED}
_KINDS |= dict.fromkeys(("undirected", "--", "---"), UNDIRECTED)


def says(attributes: Mapping[str, Any], key: str) -> str:
    """An attribute in lower case and without the quotes that pydot leaves on, or ""."""
    return str(attributes[key]).strip('"').lower() if key in attributes else ""


def declares_latent(attributes: Mapping[str, Any]) -> bool:
    """Whether a node's attributes call it hidden, in DoWhy's, pgmpy's or dagitty's words."""
    return (
        says(attributes, "observed") in ("no", "false", "0")
        or any(says(attributes, key) in ("yes", "true", "1") for key in ("latent", "unobserved"))
        or says(attributes, "label") == "unobserved confounders"
    )


def edge_marks(attributes: Mapping[str, Any], usual: Marks) -> Marks:
    """The ends of an edge: the kind that it declares, or else what Graphviz would draw.

    There, `dir` says which ends are drawn, and `arrowtail` and `arrowhead` only give them a shape.
    """
    if _EDGE_KEYS.isdisjoint(attributes):
        return usual
    for key in ("type", "edge_type", "kind"):
        if marks := _KINDS.get(says(attributes, key)):
            return marks
    if re.fullmatch(r"0*\.?0+|0\.", says(attributes, "arrowsize")):
        return UNDIRECTED
    drawn = DIRECTIONS.get(says(attributes, "dir"), usual)
    shapes = (shape_mark(says(attributes, key)) for key in ("arrowtail", "arrowhead"))
    # Only a PAG has a use for circles, so one counts even where it is not drawn.
    at_a, at_b = (
        shape if mark == HEAD or shape == CIRCLE else mark
        for mark, shape in zip(drawn, shapes, strict=True)
    )
    return at_a, at_b


def shape_mark(shape: str) -> str:
    """What one of Graphviz's or yEd's shapes means at the end of an edge."""
    if shape in ("odot", "transparent_circle", "white_circle"):
        return CIRCLE
    return TAIL if re.fullmatch("(none)+", shape) else HEAD
