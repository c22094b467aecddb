"""Warnings about data that the structural model does not suit, and edges that it cannot settle."""

import numpy as np

from ..._core.errors import WarningLog, listing
from ...data.numeric.table import NumericColumn, NumericTable
from ...graphs.graph import Graph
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
    if found.could_be_arcs:
        names = table.names
        arrows = listing(f"{names[a]} -> {names[b]}" for a, b in found.could_be_arcs)
        warnings.add(
            f"The arrows {arrows} would fit as well as the hidden causes drawn in their place. If "
            "you know of one, give it in `required`."
        )
    arrows_and_lines = {frozenset(pair) for pair in (*graph.directed, *graph.undirected)}
    at_bows = {n for pair in graph.bidirected if frozenset(pair) in arrows_and_lines for n in pair}
    if skewed := [c.name for c in table.columns if c.name in at_bows and _is_skewed(c)]:
        warnings.add(
            f"The skewed columns {listing(skewed)} have both an arrow and a hidden cause between "
            "them. Noise that multiplies, and does not add, looks the same and makes arrows "
            "unreliable. Try their logarithms."
        )
    if graph.undirected:
        edges = listing(f"{a} -- {b}" for a, b in graph.undirected)
        warnings.add(
            f"The data cannot orient {edges}: either direction, or a hidden common cause, may "
            "explain them. If you know a direction, give it in `required` or `forbidden`."
        )


def _is_skewed(column: NumericColumn) -> bool:
    is_positive = column.kind == "continuous" and column.low >= 0
    return is_positive and column.high - column.mean > 5 * (column.mean - column.low)
