"""The columns of an edge list that say whether an edge is directed, undirected or bidirected."""

import re
from collections.abc import Callable

from ..draft import BIDIRECTED, DIRECTED, HEAD, TAIL, UNDIRECTED, Marks
from .arrows import ARROW
from .syntax import marks_of

_NAMED = {"directed": DIRECTED, "undirected": UNDIRECTED, "bidirected": BIDIRECTED}
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")
# DOT's words. Its "both" is refused, since people also write it for an undirected edge.
_DIRECTIONS = {"": DIRECTED, "forward": DIRECTED, "back": (HEAD, TAIL), "none": UNDIRECTED}
_HEADINGS = ("", "type", "kind", "e", "interaction", "direction", "arrow")


def kind_reader(
    headings: list[str], edges: list[list[str]], a: int, b: int
) -> Callable[[list[str]], Marks | None]:
    """What gives a row's marks, or None when its cells do not. `a` and `b` are the ends."""
    columns = {
        index: {row[index].lower() for row in edges if index < len(row)}
        for index in range(len(headings))
        if index not in (a, b)
    }
    for index, cells in columns.items():
        if headings[index].removeprefix("edge") in _HEADINGS and any(map(_kind, cells)):
            return lambda row: _kind_or_flag(row[index])
    if flags := {n: i for i in columns if (n := headings[i].removeprefix("is")) in _NAMED}:
        return lambda row: _flagged({name: row[i].lower() for name, i in flags.items()})
    for index, cells in columns.items():
        # A column of notes may hold "none" or "--" in every row.
        is_dot = headings[index] == "dir" or not cells.isdisjoint(("forward", "back"))
        if is_dot and headings[index] in ("dir", "direction") and cells <= {*_DIRECTIONS, "both"}:
            return lambda row: _DIRECTIONS.get(row[index].lower())
        is_telling = (a < index) == (index < b) or any(cell.strip("-\u2014") for cell in cells)
        if cells and is_telling and all(map(_kind, cells)):
            return lambda row: _kind(row[index])
    return lambda row: DIRECTED


def _kind(cell: str) -> Marks | None:
    if ARROW.fullmatch(cell) or re.fullmatch("[<o-]-[>o-]", cell):
        return marks_of(cell)
    return _NAMED.get(re.sub(r"[\W_]|edge|arc", "", cell.lower()))


def _kind_or_flag(cell: str) -> Marks | None:
    if cell.lower() in _YES:
        return DIRECTED
    return UNDIRECTED if cell.lower() in _NO else _kind(cell)


def _flagged(cells: dict[str, str]) -> Marks | None:
    """From true or false under the headings directed, undirected and bidirected."""
    raised = [name for name, cell in cells.items() if cell not in ("", *_NO)]
    if raised in ([], ["directed"]):
        return _kind_or_flag(cells.get("directed", "true"))
    return _NAMED[raised[0]] if len(raised) == 1 and cells[raised[0]] in _YES else None
