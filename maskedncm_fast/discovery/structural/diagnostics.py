"""Warnings about data that the structural model does not suit, and edges that it cannot settle."""

import numpy as np

from ..._core.errors import WarningLog, listing
from ...data.numeric.table import NumericTable
from ...graphs.graph import Graph
from .mixed_fit import linked_pairs
from .problem import Problem
from .search import Found

_LEAST_NOISE = 5e-4  # as a share of a column's variance


def warn_of_determinism(table: NumericTable, problem: Problem, warnings: WarningLog) -> None:
    blocks = problem.blocks
    if len(blocks.gram) > blocks.rows / 2:  # then chance alone explains most of each column
        return
    unexplained = 1 / np.linalg.inv(blocks.gram).diagonal()[blocks.targets]
    if fixed := sorted({*blocks.owner[blocks.targets][unexplained < _LEAST_NOISE].tolist()}):
        warnings.add(
            f"The other columns almost exactly determine "
            f"{listing(table.names[v] for v in fixed)}, as with a total, a transform or a "
            "set of dummies. Edges there are arbitrary. Remove the derived columns."
        )


def warn_of_graph(table: NumericTable, graph: Graph, found: Found, warnings: WarningLog) -> None:
    names = table.names
    if found.could_be_arcs:
        arrows = listing(f"{names[a]} -> {names[b]}" for a, b in found.could_be_arcs)
        warnings.add(
            f"The arrows {arrows} would fit as well as the hidden causes drawn in their place. If "
            "you know of one, give it in `required`."
        )
    if unexplained := linked_pairs(found.unexplained):
        pairs = listing(f"{names[a]} and {names[b]}" for a, b in unexplained)
        warnings.add(
            f"Neither an arrow nor a hidden cause fully explains how {pairs} depend on each other, "
            "so their edges have `fits` False and may be wrong. Look for groups that are mixed "
            "together, limits of measurement or a missing column."
        )
    if graph.undirected:
        edges = listing(f"{a} -- {b}" for a, b in graph.undirected)
        warnings.add(
            f"The data cannot orient {edges}: either direction, or a hidden common cause, may "
            "explain them. If you know a direction, give it in `required` or `forbidden`."
        )
