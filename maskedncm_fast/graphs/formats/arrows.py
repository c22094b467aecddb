"""The plain list, with one `a -> b`, `a -- b` or `a <-> b` a line, and its `.cg` form."""

import re

from ..._core.errors import suggestion
from ..draft import Draft
from .syntax import QUOTED, edges_of, line_error, marks_of, numbered_lines, quote, unquote

ARROW = re.compile(
    r"(?<=[^\s>-] )o-[>o-](?=\s)|[<-]-o(?= [^\s<-])|<-{1,2}>|<-{1,2}|-{1,2}>|-{2,3}"
    r"|[\u2013\u2014]>|[\u2190\u2192\u2194\u2014]|(?<=\s)\u2013(?=\s)"
)
_PIECE = re.compile(rf"({QUOTED})|((?<!\S)#.*)|({ARROW.pattern})|([,;])|(\[latent\])|(\w+|.)")
_BULLET = re.compile(r"(\d+[.)]|[-*\u2022])\s+(?=[\w\"])")
_STRAY = re.compile(r'[<>={}\[\]"\t]|(^|\s)-|-(\s|$)')
_SECTIONS = ("<NODES>", "<EDGES>")
_ADVICE = "Write a -> b, a -- b or a <-> b, and put names that hold signs in double quotes."

Statement = list[str]  # names, with an arrow between each two


def parse(text: str) -> Draft:
    draft = Draft()
    section = None
    lone: list[tuple[int, str]] = []
    for number, line in numbered_lines(text):
        if line.upper() in _SECTIONS:
            section = line.upper()
            continue
        for written, latent in _statements(number, line):
            names = [_name(number, line, name) for name in written[::2]]
            if section == "<EDGES>":
                _check_declared(number, line, names, draft)
            elif section is None and len(names) == 1 and not written[0].startswith('"'):
                lone.append((number, names[0]))
            for name in names:
                draft.add_node(name, latent)
            for a, arrow, b in zip(names, written[1::2], names[1:], strict=False):
                draft.add_edge(a, b, *marks_of(arrow))
    _check_lone_names(lone, draft)
    return draft


def _statements(number: int, line: str) -> list[tuple[Statement, bool]]:
    if bullet := _BULLET.match(line):
        line = line[bullet.end() :]
    found: list[list[list[str]]] = [[[]]]
    latent = has_comma = False
    for quoted, comment, arrow, separator, flag, other in _PIECE.findall(line):
        if arrow:
            found[-1] += [[arrow], []]
        elif separator:
            found.append([[]])
            has_comma |= separator == ","
        elif flag:
            latent = True
        elif not comment:
            found[-1][-1].append(quoted or other)
    joined = [["".join(pieces).strip() for pieces in statement] for statement in found]
    statements = [statement for statement in joined if statement != [""]]
    if latent and [len(statement) for statement in statements] != [1]:
        raise line_error(number, line, "[latent] follows one name, on a line of its own.")
    if has_comma and len(statements) > 1 and any(len(each) == 1 for each in statements):
        raise line_error(number, line, f"a comma may only separate whole edges. {_ADVICE}")
    return [(statement, latent) for statement in statements]


def _name(number: int, line: str, written: str) -> str:
    if re.fullmatch(QUOTED, written):
        return unquote(written)
    if re.fullmatch("\u201c[^\u201c\u201d]+\u201d|'[^']+'", written):
        return written[1:-1]
    if not written or _STRAY.search(written):
        raise line_error(number, line, f"this is not an edge or a node's name. {_ADVICE}")
    return written


def _check_declared(number: int, line: str, names: list[str], draft: Draft) -> None:
    if len(names) == 1:
        raise line_error(number, line, f"this is not an edge. {_ADVICE}")
    for name in names:
        if name not in draft.nodes:
            hint = suggestion(name, draft.nodes)
            raise line_error(number, line, f"{name!r} is not under <NODES>. {hint}")


def _check_lone_names(lone: list[tuple[int, str]], draft: Draft) -> None:
    # Taking a mistyped edge for an isolated node would drop the edge without a word.
    edges = (*draft.directed, *draft.undirected, *draft.bidirected)
    joined = {name for edge in edges for name in edge}
    for number, name in lone:
        words = re.split(r"[\s:~|\u2013\u21d2-]+", name)
        if name not in joined and len(words) > 1 and (" " in name or joined.intersection(words)):
            raise line_error(
                number,
                name,
                "this has no arrow. Write a -> b, a -- b or a <-> b for an edge, put an isolated "
                "node's name in double quotes, or start a remark with #.",
            )


def write(graph: Draft) -> str:
    def written(name: str) -> str:
        return name if re.fullmatch(r"\w+", name) else quote(name)

    latent = set(graph.latent)
    lines = [written(node) + " [latent]" * (node in latent) for node in graph.nodes]
    lines += [f"{written(a)} {arrow} {written(b)}" for a, arrow, b in edges_of(graph)]
    return "\n".join(lines) + "\n"
