"""bnlearn's model strings, such as `[A][B|A][C|A:B]`."""

import re

from ..._core.errors import GraphError, suggestion
from ..draft import Draft, check_distinct
from .syntax import error_at

# R prints a string as [1] "...".
OPENING = re.compile(r"""\s*(?:\[1\]\s+(?=")|)(["']?)(?=\[)""")
_FAMILY = re.compile(r"\[([^\[\]|]+)(?:\|([^\[\]|]+))?\]\s*")


def parse(text: str) -> Draft:
    opening = OPENING.match(text)
    position = opening.end() if opening else 0
    text = text.rstrip().removesuffix(opening[1] if opening else "")
    families = []
    while position < len(text):
        family = _FAMILY.match(text, position)
        if not family:
            raise error_at(text, position, "a model string has the form [A][B|A][C|A:B].")
        parents = family[2].split(":") if family[2] else []
        families.append((family[1].strip(), [parent.strip() for parent in parents]))
        position = family.end()

    check_distinct(child for child, _ in families)
    draft = Draft()
    for child, _ in families:
        draft.add_node(child)
    for child, parents in families:
        for parent in parents:
            if parent not in draft.nodes:
                raise GraphError(
                    f"{parent[:100]!r} is a parent of {child!r} but has no brackets of its own. "
                    + suggestion(parent[:100], draft.nodes)
                )
            draft.add_edge(parent, child)
    return draft
