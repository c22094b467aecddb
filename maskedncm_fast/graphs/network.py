"""Bayesian networks that are read with their states and conditional tables."""

import dataclasses
from typing import IO, Any

import numpy as np

from .._core.errors import GraphError
from .._core.files import PathLike, read_text, tidy
from .formats import agrum, bif, blaming
from .formats.syntax import opening_of
from .graph import Graph, graph_of


@dataclasses.dataclass(frozen=True, eq=False)
class Network(bif.ConditionalTables):
    """A DAG with a conditional table for each node, which sums to 1 along its last axis."""

    graph: Graph


def read_network(path: PathLike | IO[Any]) -> Network:
    """Read a BIF, XMLBIF, Hugin NET or XDSL file."""
    text = tidy(read_text(path, GraphError))
    opening = opening_of(text)
    with blaming(path):
        if not (bif.OPENING.match(opening) or agrum.network_format(opening)):
            raise GraphError("This holds no probability tables. Give BIF, XMLBIF, NET or XDSL.")
        draft, read = (bif if bif.OPENING.match(opening) else agrum).parse_network(text)
        tables = {node: _normalised(node, table) for node, table in read.tables.items()}
        return Network(read.states, read.parents, tables, graph_of(draft))


def _normalised(node: str, table: np.ndarray) -> np.ndarray:
    totals = table.sum(-1, keepdims=True)
    # Files round their numbers, so a small shortfall is spread over the row.
    if not ((table >= 0).all() and (np.abs(totals - 1) < 0.05).all()):
        raise GraphError(f"The table of {node!r} lacks a row, or has one that does not sum to 1.")
    return table / totals
