"""Adjacency matrices, under a convention that the caller must name."""

from typing import Any

import numpy as np

from .._core.errors import GraphError, check_choice, check_real, listing
from .draft import (
    CIRCLE,
    HEAD,
    TAIL,
    Draft,
    Names,
    check_distinct,
    check_edge_count,
    check_node_count,
)

CONVENTIONS = ("row_to_column", "column_to_row", "causal_learn")

# causal-learn's entry [i, j] is the mark at i. A 4 or a 5 adds a bidirected edge to that.
_MARKS = {-1: TAIL, 1: HEAD, 2: CIRCLE, 4: TAIL, 5: HEAD}


def matrix_draft(
    matrix: Any,
    names: Names = None,
    convention: str | None = None,
    threshold: float | None = None,
    labels: list[str] | None = None,
) -> Draft:
    """`labels` are the names that came with the matrix, and `names` the caller's."""
    if hasattr(matrix, "columns") and labels is None:
        matrix, labels = _aligned(matrix)
    values = _square(matrix)
    check_distinct(labels or ())
    draft = Draft()
    for label in labels or (f"X{number + 1}" for number in range(len(values))):
        draft.add_node(label)
    draft = draft.renamed(names)
    nodes = list(draft.nodes)

    # LiNGAM writes nan both ways round for two variables that share a hidden cause.
    confounded = np.isnan(values) & np.isnan(values.T) & (convention in (None, "column_to_row"))
    np.fill_diagonal(confounded, False)
    values = np.where(confounded, 0, values)
    if not np.isfinite(values).all():
        i, j = np.argwhere(~np.isfinite(values))[0]
        raise GraphError(
            f"The matrix holds {values[i, j]} in row {nodes[i]!r}, column {nodes[j]!r}. Write 0 "
            "where there is no edge. Under convention='column_to_row', two opposite nans are "
            "read as LiNGAM's hidden cause."
        )
    is_weighted = bool(((values != 0) & (values != 1)).any())
    if threshold is not None:
        values = np.where(np.abs(values) > check_real("threshold", threshold), values, 0)
    if convention is None:
        raise GraphError(_readings(values, nodes))
    check_choice("convention", convention, CONVENTIONS)
    check_edge_count(int(np.count_nonzero(values)) // 2)

    if convention == "causal_learn":
        return _from_endpoints(values, draft)
    if _holds_endpoints(values):
        raise GraphError(
            f"Every entry of this matrix has one opposite it and some are -1, so read as "
            f"{convention!r} each edge would be a cycle. It looks like causal-learn's endpoints: "
            "pass convention='causal_learn'."
        )
    for i, j in np.argwhere(values if convention == "row_to_column" else values.T).tolist():
        draft.add_edge(nodes[i], nodes[j])
    for i, j in np.argwhere(np.triu(confounded)).tolist():
        draft.add_edge(nodes[i], nodes[j], HEAD, HEAD)
    return draft if is_weighted else draft.merge_opposite_arcs()


def to_matrix(graph: Draft, convention: str | None) -> np.ndarray:
    """Rows and columns follow `graph.nodes`."""
    if convention is None:
        raise GraphError(f"A matrix needs `convention`. Choose from {listing(CONVENTIONS)}.")
    check_choice("convention", convention, CONVENTIONS)
    if graph.latent:
        raise GraphError(f"A matrix cannot mark {listing(graph.latent)} as latent. Use dagitty.")
    endpoints = convention == "causal_learn"
    if graph.bidirected and not endpoints:
        raise GraphError(
            f"A {convention!r} matrix cannot hold {' <-> '.join(min(graph.bidirected))}. "
            "Use convention='causal_learn', or another format."
        )
    at = {node: index for index, node in enumerate(graph.nodes)}
    values = np.zeros((len(at), len(at)), np.int64)
    for a, b in graph.directed:
        values[at[a], at[b]], values[at[b], at[a]] = (-1, 1) if endpoints else (1, 0)
    for a, b in graph.undirected:
        values[at[a], at[b]] = values[at[b], at[a]] = -1 if endpoints else 1
    for a, b in graph.bidirected:
        for entry in (at[a], at[b]), (at[b], at[a]):
            values[entry] = {0: 1, -1: 4, 1: 5}[values[entry]]
    return values.T if convention == "column_to_row" else values


def row_order(rows: list[str], columns: list[str]) -> list[int] | None:
    """Where each column's row is, or None when the rows are merely numbered."""
    for key in (str, str.casefold):
        place = {key(row): index for index, row in enumerate(rows)}
        if len(place) == len(rows) and place.keys() == set(map(key, columns)):
            return [place[key(column)] for column in columns]
    if any(rows == [str(first + i) for i in range(len(rows))] for first in (0, 1)):
        return None
    odd = sorted(set(rows) ^ set(columns)) or rows
    raise GraphError(
        f"The matrix's rows and columns do not have the same names: see {listing(odd)}. "
        "Give each node one row and one column."
    )


def _aligned(frame: Any) -> tuple[np.ndarray, list[str]]:
    columns = [str(name) for name in frame.columns]
    values = _square(frame.to_numpy())
    order = row_order([str(name) for name in getattr(frame, "index", columns)], columns)
    return (values if order is None else values[order]), columns


def _square(matrix: Any) -> np.ndarray:
    check_node_count(max(getattr(matrix, "shape", ()), default=0))
    if hasattr(matrix, "detach"):
        matrix = matrix.detach().cpu().to_dense().double()
    elif hasattr(matrix, "toarray"):
        matrix = matrix.toarray()
    try:
        values = np.asarray(matrix)
        if values.dtype.kind not in "biuf":
            values = values.astype(np.float64, casting="unsafe" if values.dtype == "O" else "safe")
    except (TypeError, ValueError):
        raise GraphError(
            "An adjacency matrix must hold only numbers, in rows of one length. If it has a "
            "column of names, make that its index."
        ) from None
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        raise GraphError(f"An adjacency matrix must be square, but this one is {values.shape}.")
    return values


def _holds_endpoints(values: np.ndarray) -> bool:
    present = values != 0
    return bool(
        (values == -1).any()
        and (present == present.T).all()
        and np.isin(values, [0, *_MARKS]).all()
    )


def _from_endpoints(values: np.ndarray, draft: Draft) -> Draft:
    nodes = list(draft.nodes)
    if values.any() and np.isin(values, (0, 1)).all() and (values != values.T).any():
        raise GraphError(
            "This matrix holds only 0 and 1, and is not symmetric, so it is not causal-learn's. "
            "Pass convention='row_to_column' or 'column_to_row'."
        )
    for i, j in np.argwhere(np.triu((values != 0) | (values.T != 0))).tolist():
        here, there = values[i, j].item(), values[j, i].item()
        if here not in _MARKS or there not in _MARKS or (here > 3) != (there > 3):
            raise GraphError(
                f"The entries for {nodes[i]!r} and {nodes[j]!r} are {here:g} and {there:g}, which "
                "is no edge of causal-learn's: there -1 is a tail and 1 an arrowhead, and an edge "
                "has both its entries. Check `convention`."
            )
        draft.add_edge(nodes[i], nodes[j], _MARKS[here], _MARKS[there])
        if here > 3:
            draft.add_edge(nodes[i], nodes[j], HEAD, HEAD)
    return draft


def _readings(values: np.ndarray, nodes: list[str]) -> str:
    """Asks for a convention, showing what each would make of one of the matrix's own edges."""
    opening = (
        "An adjacency matrix does not say which way its edges point, and tools differ. "
        "Pass `convention` (--convention)."
    )
    present = values != 0
    telling = present & (values != values.T) & ((values > values.T) | (values.T == 0))
    entries = np.argwhere(telling if telling.any() else present)
    if not len(entries):
        return f"{opening} Choose from {listing(CONVENTIONS)}."
    i, j = entries[0]
    row, column, here, there = nodes[i], nodes[j], values[i, j].item(), values[j, i].item()
    if here == there == 1:
        forward = backward = f"{row} -- {column}"
    else:
        cycle = f", and the {there:g} opposite it closes a cycle" if there else ""
        forward, backward = f"{row} -> {column}{cycle}", f"{column} -> {row}{cycle}"
    if here in _MARKS and there in _MARKS:
        sign = f"{_MARKS[here].replace(HEAD, '<')}-{_MARKS[there]}"
        shorter = {"---": "--", "-->": "->"}.get(sign, sign)
        endpoints = f"{column} -> {row}" if sign == "<--" else f"{row} {shorter} {column}"
    else:
        endpoints = f"nothing: {column} -> {row} would need a 1 here and a -1 opposite it"
    return (
        f"{opening} The {here:g} in row {row!r}, column {column!r} means, under\n"
        f"  'row_to_column' (bnlearn, networkx, pcalg's graph objects): {forward}\n"
        f"  'column_to_row' (pcalg's amat.cpdag, LiNGAM): {backward}\n"
        f"  'causal_learn' (its endpoint matrix): {endpoints}"
    )
