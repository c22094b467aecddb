"""Bayesian networks that are read with their states and conditional tables."""

import dataclasses
from typing import IO, Any

import numpy as np

from .._core.errors import GraphError
from .._core.files import PathLike, read_text, tidy
from .formats import bif, blaming
from .graph import Graph, graph_of


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """A DAG with a conditional table for each node."""

    graph: Graph
    states: dict[str, tuple[str, ...]]
    parents: dict[str, tuple[str, ...]]
    # One axis for each parent, in that order, and a last for the node, along which it sums to 1.
    tables: dict[str, np.ndarray]


def read_network(path: PathLike | IO[Any]) -> Network:
    text = tidy(read_text(path, GraphError))
    with blaming(path):
        draft, states, parents, tables = bif.parse_network(text)
        return Network(graph_of(draft), states, parents, tables)
