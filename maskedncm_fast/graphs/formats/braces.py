"""The grammar that DOT and dagitty share: statements in braces, with attributes in brackets.

pydot reads only the first of the two, and takes time exponential in the depth of the braces.
"""

import dataclasses
import re
from collections.abc import Iterator

from ..._core import limits
from ..._core.errors import GraphError
from ..draft import check_edge_count, check_node_count
from .syntax import QUOTED, error_at, unquote

Attributes = dict[str, str]
# Two ends with an arrow between them, the edge's own attributes, and the defaults in force.
DrawnEdge = tuple[str, str, str, Attributes, Attributes]

_TOKEN = re.compile(
    r"(?P<skip>\s+|//.*|#.*|/\*[\s\S]*?\*/)"
    rf"|(?P<quoted>{QUOTED})"
    r"|(?P<arrow>[<@]-[>@-]|--[>@]|->|--|<-|-@|@-)"
    r"|(?P<word>-?[\w.\x80-\U0010ffff]+(?:(?<=\d[eE])[+-]\d+)?)"
    r"|(?P<sign>[{}\[\]=,;:+])"
)


@dataclasses.dataclass
class Drawing:
    kind: str  # the word that opens it: digraph, graph, dag, pdag and so on
    strict: bool
    nodes: dict[str, Attributes]
    edges: list[DrawnEdge]


@dataclasses.dataclass(frozen=True)
class _Token:
    kind: str  # word, quoted, arrow, end, or the sign itself
    text: str
    position: int


def parse_braces(text: str, *, keywords: bool) -> Drawing:
    """`keywords` gives node, edge and subgraph their meaning in DOT. Both reserve graph."""
    return _Parser(text, keywords).drawing()


def _tokens(text: str) -> Iterator[_Token]:
    position = 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            end = _html_end(text, position)
            yield _Token("quoted", text[position + 1 : end - 1], position)
            position = end
            continue
        kind, written = str(match.lastgroup), match[0]
        if kind == "quoted":
            yield _Token(kind, unquote(written), position)
        elif kind != "skip":
            yield _Token(written if kind == "sign" else kind, written, position)
        position = match.end()
    yield _Token("end", "", position)


def _html_end(text: str, start: int) -> int:
    depth = 0
    for bracket in re.compile("[<>]").finditer(text, start) if text[start] == "<" else ():
        depth += 1 if bracket[0] == "<" else -1
        if depth == 0:
            return bracket.end()
    if text[start] in '"<' or text.startswith("/*", start):
        raise error_at(text, start, "this is opened and never closed.")
    raise error_at(text, start, f"{text[start]!r} is out of place. Put such names in quotes.")


class _Parser:
    def __init__(self, text: str, keywords: bool) -> None:
        self.text, self.keywords = text, keywords
        self.tokens = _tokens(text)
        self.next = next(self.tokens)
        self.nodes: dict[str, Attributes] = {}
        self.edges: list[DrawnEdge] = []
        self.subgraphs: dict[str, dict[str, None]] = {}

    def drawing(self) -> Drawing:
        kind = self.name().lower()
        strict = kind == "strict"
        if strict:
            kind = self.name().lower()
        if self.next.kind != "{":
            self.name()
        self.block({"node": {}, "edge": {}}, 1)
        self.accept(";")
        if self.next.kind != "end":
            raise self.error("this follows the graph's closing brace. Keep one graph in a file.")
        return Drawing(kind, strict, self.nodes, self.edges)

    def block(self, outer: dict[str, Attributes], depth: int) -> dict[str, None]:
        """Reads statements in braces, and returns the nodes that they name."""
        if depth > limits.NESTING:
            raise self.error(f"braces are nested more than {limits.NESTING} deep, the limit.")
        self.expect("{")
        defaults = {kind: dict(attributes) for kind, attributes in outer.items()}
        members: dict[str, None] = {}
        while not self.accept("}"):
            if self.accept(";") or self.accept(","):
                continue
            if self.is_keyword("node", "edge", "graph"):
                keyword = self.take()
                if self.next.kind != "[":
                    raise error_at(self.text, keyword.position, "this is a keyword. Quote it.")
                defaults.setdefault(keyword.text.lower(), {}).update(self.attributes())
            else:
                members.update(self.statement(defaults, depth))
        return members

    def statement(self, defaults: dict[str, Attributes], depth: int) -> dict[str, None]:
        groups, arrows = [self.group(defaults, depth, opens_statement=True)], []
        while self.next.kind == "arrow":
            arrows.append(self.take().text)
            groups.append(self.group(defaults, depth, opens_statement=False))
        attributes = self.attributes()
        for node in () if arrows else groups[0]:
            self.nodes[node].update(attributes)
        styles = attributes, dict(defaults["edge"])
        for left, arrow, right in zip(groups, arrows, groups[1:], strict=False):
            check_edge_count(len(self.edges) + len(left) * len(right))
            self.edges += [(a, arrow, b, *styles) for a in left for b in right]
        return {node: None for group in groups for node in group}

    def group(
        self, defaults: dict[str, Attributes], depth: int, opens_statement: bool
    ) -> dict[str, None]:
        """One end of an edge: a node, or all those in a subgraph."""
        if self.is_keyword("subgraph"):
            self.take()
            members = {} if self.next.kind == "{" else self.subgraphs.setdefault(self.name(), {})
            members.update(self.block(defaults, depth + 1))
            return members
        if self.next.kind == "{":
            return self.block(defaults, depth + 1)
        names = [self.name()]
        if opens_statement and self.accept("="):  # a setting of the whole graph
            self.name()
            return {}
        while self.keywords and self.next.kind in (":", ","):
            is_port = self.take().kind == ":"
            if is_port:
                self.name()
            elif self.next.kind != "}":
                names.append(self.name())
        for name in names:
            self.nodes.setdefault(name, dict(defaults["node"]))
        check_node_count(len(self.nodes))
        return dict.fromkeys(names)

    def attributes(self) -> Attributes:
        found = {}
        while self.accept("["):
            while not self.accept("]"):
                if not (self.accept(",") or self.accept(";")):
                    key = self.name()
                    found[key.lower()] = self.name() if self.accept("=") else "true"
        return found

    def name(self) -> str:
        if self.next.kind not in ("word", "quoted"):
            raise self.error("a name or a closing bracket was expected.")
        first = self.take()
        parts = [first.text]
        touches = self.next.position == first.position + len(first.text)
        if first.kind == "word" and touches and self.next.kind == "word":
            raise error_at(self.text, first.position, "put a name with a hyphen in quotes.")
        while first.kind == "quoted" and self.accept("+"):
            parts.append(self.expect("quoted").text)
        return "".join(parts)

    def is_keyword(self, *words: str) -> bool:
        word = self.next.text.lower() if self.keywords else self.next.text
        return self.next.kind == "word" and word in words and (self.keywords or word == "graph")

    def take(self) -> _Token:
        taken, self.next = self.next, next(self.tokens, self.next)
        return taken

    def accept(self, kind: str) -> bool:
        return self.next.kind == kind and bool(self.take())

    def expect(self, kind: str) -> _Token:
        if self.next.kind != kind:
            raise self.error(f"{'a name in quotes' if kind == 'quoted' else kind} was expected.")
        return self.take()

    def error(self, problem: str) -> GraphError:
        return error_at(self.text, self.next.position, problem)
