"""Places a graph's nodes in rows, causes above effects, after Sugiyama, Tagawa and Toda."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import networkx as nx
import numpy as np

Point = tuple[float, float]
Pair = tuple[str, str]
Layers = list[list[Hashable]]

ROW_HEIGHT = 50.0
_GAP = 11.0
_SWEEPS = 12
_LONE_PER_ROW = 8


@dataclass(frozen=True)
class Placement:
    """In points, from the top left."""

    nodes: dict[str, Point]
    routes: dict[Pair, list[Point]]  # from the upper node to the lower, with a point in each row
    width: float
    height: float


def place(widths: Mapping[str, float], arcs: Iterable[Pair], others: Iterable[Pair]) -> Placement:
    """`arcs` have no cycle and will point down. `others` are edges that may run either way."""
    dag = nx.DiGraph()
    dag.add_nodes_from(widths)
    dag.add_edges_from(arcs)
    order = {node: place for place, node in enumerate(nx.topological_sort(dag))}
    dag.add_edges_from((a, b) if order[a] < order[b] else (b, a) for a, b in others)
    row_of = _rows(dag, list(order))

    # An edge that spans rows gets a bend in each, placed as a node is, so it runs between boxes.
    chains = {
        (a, b): [a, *((a, b, row) for row in range(row_of[a] + 1, row_of[b])), b]
        for a, b in dag.edges
    }
    rows: Layers = [[] for _ in range(max(row_of.values()) + 1)]
    above: dict[Hashable, list[Hashable]] = defaultdict(list)
    below: dict[Hashable, list[Hashable]] = defaultdict(list)
    for node in order:
        rows[row_of[node]].append(node)
    for (a, _), chain in chains.items():
        for row, bend in enumerate(chain[1:-1], row_of[a] + 1):
            rows[row].append(bend)
        for upper, lower in pairwise(chain):
            below[upper].append(lower)
            above[lower].append(upper)

    rows = _untangled(rows, above, below)
    sizes = {i: widths[i] if isinstance(i, str) else 0.0 for row in rows for i in row}
    x = _spread(rows, sizes, above, below)
    left = min(x[item] - size / 2 for item, size in sizes.items())
    points = {
        item: (x[item] - left, (number + 0.5) * ROW_HEIGHT)
        for number, row in enumerate(rows)
        for item in row
    }
    return Placement(
        {node: points[node] for node in widths},
        {edge: [points[item] for item in chain] for edge, chain in chains.items()},
        max(x[item] + size / 2 for item, size in sizes.items()) - left,
        len(rows) * ROW_HEIGHT,
    )


def _rows(dag: nx.DiGraph, order: list[str]) -> dict[str, int]:
    row: dict[str, int] = {}
    joined = [node for node in order if dag.degree(node)]
    for node in joined:
        row[node] = max((row[parent] + 1 for parent in dag.pred[node]), default=0)
    for node in reversed(joined):  # down, where that shortens more edges than it lengthens
        if dag.out_degree(node) > dag.in_degree(node):
            row[node] = min(row[child] for child in dag.succ[node]) - 1
    first = max(row.values(), default=-1) + 1
    lone = [node for node in order if node not in row]
    return row | {node: first + place // _LONE_PER_ROW for place, node in enumerate(lone)}


def _untangled(
    rows: Layers, above: Mapping[Hashable, list[Hashable]], below: Mapping[Hashable, list[Hashable]]
) -> Layers:
    """Sorts each row by where its neighbours are, and keeps the sweep with fewest crossings."""
    share = {item: (i + 0.5) / len(row) for row in rows for i, item in enumerate(row)}

    def crossings() -> int:
        total = 0
        for row in rows:
            ends = np.array([(share[a], share[b]) for a in row for b in below[a]]).reshape(-1, 2)
            total += int(((ends[:, :1] < ends[:, 0]) & (ends[:, 1:] > ends[:, 1])).sum())
        return total

    best, fewest = [list(row) for row in rows], crossings()
    for sweep in range(2 * _SWEEPS):
        near = below if sweep % 2 else above
        for row in reversed(rows) if sweep % 2 else rows:
            row.sort(key=lambda item: fmean([share[n] for n in near[item] or [item]]))
            share.update({item: (i + 0.5) / len(row) for i, item in enumerate(row)})
        if (count := crossings()) < fewest:
            best, fewest = [list(row) for row in rows], count
    return best


def _spread(
    rows: Layers,
    sizes: Mapping[Hashable, float],
    above: Mapping[Hashable, list[Hashable]],
    below: Mapping[Hashable, list[Hashable]],
) -> dict[Hashable, float]:
    """Each item as near its neighbours as the order of its row and the gaps allow."""
    from scipy.optimize import isotonic_regression

    x = dict.fromkeys(sizes, 0.0)
    for sweep in range(_SWEEPS):
        for row in reversed(rows) if sweep % 2 else rows:
            own = np.array([sizes[item] for item in row])
            offsets = np.cumsum(own + _GAP) - own / 2
            wanted = [fmean([x[n] for n in above[item] + below[item]] or [0]) for item in row]
            x.update(zip(row, isotonic_regression(wanted - offsets).x + offsets, strict=True))
    return x
