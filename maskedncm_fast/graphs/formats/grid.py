"""Graphs kept in rows and columns: adjacency matrices, edge lists and bnlearn's arc sets."""

import csv
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from ..._core.delimited import (
    SPACES,
    TOTAL,
    find_separator,
    is_number,
    split_rows,
    to_csv,
    undefuse,
)
from ..._core.errors import GraphError, check_real, listing
from ..draft import Draft, Names
from ..matrix import matrix_draft, row_order, to_matrix
from .arrows import ARROW
from .edge_kinds import kind_reader
from .syntax import line_error

Row = tuple[int, list[str]]  # a line's number, and its cells

_ENDS = [
    ("from", "to"),
    ("source", "target"),
    ("cause", "effect"),
    ("parent", "child"),
    ("tail", "head"),
    ("src", "dst"),
    ("source", "destination"),
    ("start", "end"),
    ("1", "2"),  # node1, node2
]
_WEIGHT_COLUMNS = ("weight", "coef", "coefficient", "beta")
_TRUTH = {"true": "1", "false": "0", ".": "0"}
_R_INDEX = re.compile(r"\[\d+,\]|\[,\d+\]")


def text_rows(text: str) -> list[Row]:
    """The filled rows of separated text, without its comments."""
    text = re.sub(r"^#(?: .*|#.*)?$", "", text, flags=re.MULTILINE)
    if re.match(r"\s*\[\s*\[", text):  # a matrix as Python or NumPy prints it
        text = re.sub(r"[\[,]", " ", " ".join(text.split())).replace("]", "\n")
    separator = SPACES if _R_INDEX.search(text[:1000]) else find_separator(text)
    try:
        return filled_rows(split_rows(text, separator))
    except csv.Error as error:
        raise GraphError(f"This cannot be split into rows and columns: {error}.") from None


def filled_rows(grid: Iterable[list[str]]) -> list[Row]:
    """The rows that hold more than dashes, without the columns that hold nothing."""
    numbered = enumerate(grid, 1)
    rows = [(n, row) for n, row in numbered if "".join(row).strip("-") and row[0][:4] != "sep="]
    used = {index for _, row in rows for index, cell in enumerate(row) if cell}
    return [(n, [undefuse(c) for i, c in enumerate(row) if i in used]) for n, row in rows]


def has_edge_header(text: str) -> bool:
    try:
        return find_edge_header(text_rows(text[:4000])) is not None
    except GraphError:
        return False


def parse(rows: list[Row], names: Names, convention: str | None, threshold: float | None) -> Draft:
    header = find_edge_header(rows)
    if header is None and (matrix := _find_matrix(rows)):
        return matrix_draft(matrix[0], names, convention, threshold, labels=matrix[1])
    least = 0.0 if threshold is None else check_real("threshold", threshold)
    draft = _headed_edges(rows, *header, least) if header else _bare_edges(rows, least)
    return draft.renamed(names)


def write_matrix(graph: Draft, convention: str | None) -> str:
    rows = zip(graph.nodes, to_matrix(graph, convention).tolist(), strict=True)
    return to_csv([["", *graph.nodes], *([node, *row] for node, row in rows)])


def _heading(cell: str) -> str:
    return re.sub(r"nodes?|variable|var|name|[\W_]", "", cell.lower())


def find_edge_header(rows: list[Row]) -> tuple[int, int, int] | None:
    """The header of an edge list: its place among the rows, and the columns of the two ends."""
    for place, (_, cells) in enumerate(rows[:20]):
        if any(map(ARROW.fullmatch, cells)):  # cause -> effect is an edge
            return None
        headings = ["" if is_number(cell) else _heading(cell) for cell in cells]
        for first, second in _ENDS:
            if first in headings and second in headings:
                a, b = headings.index(first), headings.index(second)
                # Nodes may be called source and target too: in a matrix, or in a first edge.
                below = [row for _, row in rows[place + 1 :]]
                if not _is_matrix_header(cells, below) and not any(
                    cells[a] in row or cells[b] in row for row in below
                ):
                    return place, a, b
    return None


def _is_matrix_header(cells: list[str], below: list[list[str]]) -> bool:
    return len(below) == len(cells) > 2 and all(c in ("0", "1") for row in below for c in row)


def _headed_edges(rows: list[Row], place: int, a: int, b: int, threshold: float) -> Draft:
    headings, body = [_heading(cell) for cell in rows[place][1]], rows[place + 1 :]
    if {"strength", "direction"} <= set(headings):
        raise GraphError(
            "This is a table of arc strengths, which lists candidates and not a graph. Choose "
            "the arcs first, with bnlearn's averaged.network, and save those."
        )
    if body and all(len(cells) == len(headings) + 1 for _, cells in body):  # R's row names
        body = [(number, cells[1:]) for number, cells in body]
    marks_in = kind_reader(headings, [cells for _, cells in body if any(cells[b : b + 1])], a, b)
    weight = next((i for i, heading in enumerate(headings) if heading in _WEIGHT_COLUMNS), None)
    draft = Draft()
    for number, written in body:
        cells = written + [""] * (len(headings) - len(written))
        if len(cells) > len(headings) or not cells[a]:
            raise line_error(number, ",".join(written), "this row does not match the header.")
        is_total = weight is not None and cells[weight] and TOTAL.fullmatch(cells[a])
        if is_total and not cells[b]:
            continue
        draft.add_node(cells[a])
        if not cells[b]:
            if not any(cells[b] for _, cells in body if len(cells) > b):
                raise GraphError(f"The column {rows[place][1][b]!r} is empty.")
        elif weight is not None and threshold and _number(cells[weight]) is None:
            raise line_error(number, ",".join(written), "`threshold` needs a number as the weight.")
        elif weight is not None and _is_faint(cells[weight], threshold):
            draft.add_node(cells[b])
        else:
            if (marks := marks_in(cells)) is None:
                raise line_error(
                    number, ",".join(written), "an edge is directed, undirected or bidirected."
                )
            draft.add_edge(cells[a], cells[b], *marks)
    is_weighted = weight is not None and any(_number(row[weight:][:1]) != 1 for _, row in body)
    return draft if is_weighted else draft.merge_opposite_arcs()


def _bare_edges(rows: list[Row], threshold: float) -> Draft:
    # networkx ends each line with the edge's attributes in braces.
    rows = [(n, row[:2] if row[2:3] and row[2].startswith("{") else row) for n, row in rows]
    is_weighted = all(len(row) == 3 and is_number(row[2]) for _, row in rows)
    for number, cells in rows:
        if not all(cells) or (len(cells) != 2 and not is_weighted):
            raise line_error(
                number,
                " ".join(cells),
                "this is no graph format that we know. It could be Tetrad text, dagitty, DOT, GML, "
                "GraphML, BIF, a bnlearn model string, a square matrix, an edge list headed "
                "from,to, or lines of a -> b.",
            )
    later = {name for _, cells in rows[1:] for name in cells[:2]}
    if later and later.isdisjoint(rows[0][1][:2]):
        raise line_error(
            rows[0][0],
            " ".join(rows[0][1]),
            "this could be a header or the first edge. Head the two columns from and to.",
        )
    draft = Draft()
    for _, (a, b, *weight) in rows:
        draft.add_node(a)
        draft.add_node(b)
        if not _is_faint(weight, threshold):
            draft.add_edge(a, b)
    return draft if is_weighted else draft.merge_opposite_arcs()


def _is_faint(cell: str | list[str], threshold: float) -> bool:
    weight = _number(cell)
    return weight is not None and abs(weight) <= threshold


def _number(cell: str | list[str]) -> float | None:
    text = "".join(cell).replace("\u2212", "-")
    text = _TRUTH.get(text.lower(), text).replace(",", ".")
    return float(text) if is_number(text) or text in ("nan", "NaN") else None


def _find_matrix(rows: list[Row]) -> tuple[np.ndarray, list[str] | None] | None:
    """The numbers and the names of a matrix, or None when the rows are not one."""
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0] if rows else 0
    known: dict[str, float | None] = {}

    def holds_numbers(cells: list[str]) -> bool:
        known.update({cell: _number(cell) for cell in set(cells) - known.keys()})
        count = sum(known[cell] is not None for cell in cells)
        return count > 0 and 2 * count >= sum(map(bool, cells)) and len(cells) >= width

    if len(rows) > 2 and TOTAL.fullmatch(rows[-1][1][0]):
        rows = rows if any(rows[-1][1][0] in cells for _, cells in rows[:-1]) else rows[:-1]
    start = len(rows)
    while start and (holds_numbers(rows[start - 1][1]) or _is_bare_label(rows, start - 1)):
        start -= 1
    above, body = [cells for _, cells in rows[:start]], rows[start:]
    if len(body) > 1 and not above and _is_numbering(body[0][1]) and len(body) - width in (0, 1):
        has_corner = not body[0][1][0]
        if has_corner or len(body) > width > 2 or len(body[0][1]) < width:
            above, body = [body[0][1]], body[1:]
    size = len(body)
    if not size or (not above and size != width):
        _check_not_ragged_matrix(body, width)
        return None
    for number, cells in body:
        if len(cells) != width:
            raise line_error(number, " ".join(cells), f"the other rows have {width} cells.")

    columns = [
        index
        for index in range(width)
        if any(known.get(cells[index]) is not None for _, cells in body)
        or not any(cells[index] for _, cells in body)
    ]
    is_numbered = len({cells[0] for _, cells in body}) == size
    if len(columns) == size + 1 and above and columns[0] == 0 and is_numbered:
        columns = columns[1:]
    if len(columns) != size:
        if width > 3:
            raise GraphError(
                f"An adjacency matrix must be square, but this has {size} rows and "
                f"{len(columns)} columns of numbers."
            )
        return None
    values = _values(body, columns, known)
    if size == 2 and not above and values.diagonal().any():
        return None  # two edges between numbered nodes
    row_names = _row_names([cells for _, cells in body], columns, above)
    labels = _column_names(above, columns, width, row_names)
    if row_names and labels and (order := row_order(row_names, labels)):
        values, labels = values[order], [row_names[index] for index in order]
    if row_names and _R_INDEX.fullmatch(row_names[0]):
        row_names = None
    return values, labels or row_names


def _row_names(
    body: list[list[str]], columns: list[int], above: list[list[str]]
) -> list[str] | None:
    """The column, wherever it is, that repeats names from the header. Otherwise, the first."""
    header = {cell.casefold() for cells in above for cell in cells if cell}
    for index in sorted(set(range(len(body[0]))) - set(columns)):
        if any(cells[index].casefold() in header for cells in body):
            return [cells[index] for cells in body]
    return [cells[0] for cells in body] if columns[0] else None


def _is_bare_label(rows: list[Row], place: int) -> bool:
    """Whether a row is a name alone that the header has too, as when zeros are left blank."""
    cells = rows[place][1]
    return place > 0 and len(cells) > 1 and not any(cells[1:]) and cells[0] in rows[0][1][1:]


def _is_numbering(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return len(set(filled)) == len(filled) > 1 and all(cell.isdecimal() for cell in filled)


def _check_not_ragged_matrix(body: list[Row], width: int) -> None:
    if body and width > 3:
        raise GraphError(
            f"A matrix must be square, but this has {len(body)} rows and {width} columns."
        )


def _values(body: list[Row], columns: list[int], known: dict[str, float | None]) -> np.ndarray:
    values = np.array([[known.get(cells[i]) for i in columns] for _, cells in body], np.float64)
    # A blank is a zero only where no zero is written, and on the diagonal, as is a dash.
    blanks_are_zeros = not (values == 0).any()
    for i, j in np.argwhere(np.isnan(values)).tolist():
        number, cell = body[i][0], body[i][1][columns[j]]
        if known.get(cell) is not None:  # a nan that is written out
            continue
        if not ((i == j and cell in ("", "-", "NA")) or (blanks_are_zeros and not cell)):
            raise line_error(number, cell, f"cell {columns[j] + 1} of a matrix must be a number.")
        values[i, j] = 0
    return values


def _column_names(
    above: list[list[str]], columns: list[int], width: int, row_names: list[str] | None
) -> list[str] | None:
    candidates = []
    for cells in above:
        padded = ["", *cells] if len(cells) == width - 1 and columns[0] else cells
        names = [padded[index] for index in columns if index < len(padded)]
        if len(set(filter(None, names))) == len(columns):
            candidates.append(names)
    if any(_R_INDEX.fullmatch(names[0]) for names in candidates):
        return None
    if len(candidates) > 1 and row_names:
        wanted = {name.casefold() for name in row_names}
        candidates = [c for c in candidates if {n.casefold() for n in c} == wanted] or candidates
    if len(candidates) > 1:
        raise GraphError(
            f"The matrix has more than one row of names ({listing(c[0] for c in candidates)}). "
            "Keep one."
        )
    if above and not candidates and sum(map(bool, above[-1])) >= max(len(columns) - 1, 3):
        raise GraphError(
            f"The row above the matrix ({listing(above[-1])}) should hold a different name for "
            f"each of its {len(columns)} columns."
        )
    return candidates[0] if candidates else None
