"""What the text formats have in common: arrows, quoted names, and errors that name a line."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from ..._core.errors import GraphError
from ..draft import CIRCLE, HEAD, TAIL, Draft

# Starting at an escaped quote too would make a search of unclosed ones quadratic.
QUOTED = r'(?<!\\)"(?:[^"\\]|\\[\s\S])*"'

# Word processors turn -> and -- into single characters as they are typed.
_TYPESET = {"\u2192": "->", "\u2190": "<-", "\u2194": "<->", "\u2013": "--", "\u2014": "--"}
_ENDS = {"<": HEAD, ">": HEAD, "o": CIRCLE, "@": CIRCLE}
_REMARK = re.compile(r"\s+|(?://|#|%).*|/\*[\s\S]*?\*/")


def opening_of(text: str) -> str:
    """The start of a text, past any comments."""
    start = 0
    while remark := _REMARK.match(text, start):
        start = remark.end()
    return text[start : start + 4000]


def marks_of(arrow: str) -> tuple[str, str]:
    """The two ends of an arrow such as `->`, `<->`, `---` or `o->`."""
    arrow = _TYPESET.get(arrow, arrow)
    return _ENDS.get(arrow[0], TAIL), _ENDS.get(arrow[-1], TAIL)


def quote(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def unquote(text: str) -> str:
    return re.sub(r'\\(["\\])|\\\n', lambda match: match[1] or "", text[1:-1])


def edges_of(graph: Draft) -> Iterator[tuple[str, str, str]]:
    """Every edge as (a, arrow, b)."""
    for arrow, edges in ("->", graph.directed), ("--", graph.undirected), ("<->", graph.bidirected):
        yield from ((a, arrow, b) for a, b in edges)


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    for number, line in enumerate(text.split("\n"), 1):
        if stripped := line.strip():
            yield number, stripped


def line_error(number: int, line: str, problem: str) -> GraphError:
    shown = line if len(line) <= 60 else f"{line[:57]}..."
    return GraphError(f"Line {number}, {shown!r}: {problem}")


def error_at(text: str, position: int, problem: str) -> GraphError:
    if not text[position:].strip():
        return GraphError(f"The text ends too soon, so it may have been cut short: {problem}")
    rest = text[position : position + 80].partition("\n")[0].strip()
    return line_error(text.count("\n", 0, position) + 1, rest, problem)


def parse_xml(text: str) -> ElementTree.Element:
    if "<!ENTITY" in text:
        raise GraphError("XML entity declarations are not supported. Write the names out.")
    try:
        return ElementTree.fromstring(text.strip())
    except (ElementTree.ParseError, ValueError) as error:
        raise GraphError(f"This is not valid XML: {error}. Export the file again.") from None
