"""Warnings about data that the structural model does not suit, and edges that it cannot settle."""

import numpy as np

from ..._core.errors import WarningLog, listing
from ...data.numeric.table import NumericTable
from ...graphs.graph import Graph
from ..options import DiscoveryOptions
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


def warn_of_graph(
    table: NumericTable, graph: Graph, found: Found, options: DiscoveryOptions, warnings: WarningLog
) -> None:
    names = table.names
    if found.could_be_arcs:
        arrows = listing(f"{names[a]} -> {names[b]}" for a, b in found.could_be_arcs)
        warnings.add(
            f"The arrows {arrows} would fit as well as the hidden causes drawn in their place. If "
            "you know of one, give it in `required`."
        )
    _warn_of_misfits(table, found, options, warnings)
    if found.fragile:
        arrows = listing(f"{names[a]} -> {names[b]}" for a, b in found.fragile)
        warnings.add(
            f"The arrows {arrows} may be backwards. Only the shape of a curve or of its noise "
            "directs them, and that often misleads with counts, or with very skewed columns that "
            "are measured with error. If you know a direction, give it in `required` or "
            "`forbidden`."
        )
    if graph.undirected:
        edges = listing(f"{a} -- {b}" for a, b in graph.undirected)
        or_hidden = ", or a hidden common cause," if options.hidden else ""
        warnings.add(
            f"The data cannot orient {edges}: either direction{or_hidden} may explain them. If "
            "you know a direction, give it in `required` or `forbidden`."
        )


def _warn_of_misfits(
    table: NumericTable, found: Found, options: DiscoveryOptions, warnings: WarningLog
) -> None:
    def named(pairs: np.ndarray) -> str:
        return listing(f"{table.names[a]} and {table.names[b]}" for a, b in linked_pairs(pairs))

    is_joined = found.arcs | found.arcs.T | found.links
    if (poor := found.unexplained & is_joined).any():
        tried = "Neither an arrow nor a hidden cause" if options.hidden else "No arrow"
        missing = "a missing column" if options.hidden else "a hidden cause (`hidden` is False)"
        warnings.add(
            f"{tried} fully explains how {named(poor)} depend on each other, so their edges have "
            "`fits` False and may be wrong. Look for groups that are mixed together, limits of "
            f"measurement or {missing}."
        )
    if (left_out := found.unexplained & ~is_joined).any():
        warnings.add(
            f"The columns {named(left_out)} depend on each other, but have no edge, because "
            "`randomised`, `forbidden`, `knowledge` or `refine=False` kept one from being drawn. "
            "Check that what you gave is true of these data."
        )
