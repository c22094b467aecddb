import heapq
import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

Factor = tuple[Sequence[int], np.ndarray]


def sum_product(
    sizes: Sequence[int], factors: Sequence[Factor], kept: int, most_cells: float, most_work: float
) -> np.ndarray | None:
    """The factors' product, summed over all but the first `kept` variables; None past a limit."""
    scopes = [scope for scope, _ in factors]
    work, order = _greedy_order(sizes, scopes, kept, False, most_cells)
    if work > 1e4:
        other = _greedy_order(sizes, scopes, kept, True, most_cells)
        work, order = other if other[0] < work else (work, order)
    if work > most_work:
        return None

    turn = {variable: step for step, variable in enumerate(order)}
    buckets: list[list[Factor]] = [[] for _ in range(len(order) + 1)]

    def file(factor: Factor) -> None:
        buckets[min((turn[v] for v in factor[0] if v in turn), default=-1)].append(factor)

    for factor in factors:
        file(factor)
    for step, variable in enumerate(order):
        scope = sorted({v for own, _ in buckets[step] for v in own} - {variable})
        terms = (_product(sizes, buckets[step], scope, variable, s) for s in range(sizes[variable]))
        file((scope, np.asarray(sum(terms))))
        buckets[step].clear()
    return _product(sizes, buckets[-1], range(kept), -1, 0)


def _product(
    sizes: Sequence[int], factors: list[Factor], scope: Sequence[int], fixed: int, state: int
) -> np.ndarray:
    """The product over the sorted `scope`, with the variable `fixed` at `state`."""
    # Variables of one state get no axis, since NumPy allows only a few dozen.
    product = np.ones([sizes[v] for v in scope if sizes[v] > 1])
    for own, table in factors:
        axes = [v for v in own if sizes[v] > 1]
        table = table.reshape([sizes[v] for v in axes])
        if fixed in axes:
            table = table.take(state, axes.index(fixed))
            axes.remove(fixed)
        shape = [sizes[v] if v in axes else 1 for v in scope if sizes[v] > 1]
        product *= table.transpose(np.argsort(axes)).reshape(shape)
    return product


def _greedy_order(
    sizes: Sequence[int], scopes: list[Sequence[int]], kept: int, by_fill: bool, most_cells: float
) -> tuple[float, list[int]]:
    neighbours: list[set[int]] = [set() for _ in sizes]
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(set(scope) - {variable})

    def rank(variable: int) -> tuple[float, int, int]:
        cells = math.prod(sizes[other] for other in neighbours[variable])
        if cells > most_cells:
            return math.inf, cells, variable
        pairs = combinations(neighbours[variable] if by_fill else (), 2)
        return sum(sizes[a] * sizes[b] for a, b in pairs if b not in neighbours[a]), cells, variable

    ranks = {variable: rank(variable) for variable in range(kept, len(sizes))}
    queue = sorted(ranks.values())
    work, order = 0, []
    while ranks:
        _, cells, variable = best = heapq.heappop(queue)
        if ranks.get(variable) != best:
            continue
        if cells > most_cells:
            return math.inf, []
        del ranks[variable]
        order.append(variable)
        work += cells * sizes[variable]
        around = neighbours[variable]
        for other in around:
            neighbours[other] = (neighbours[other] | around) - {other, variable}
        for other in around & ranks.keys():
            ranks[other] = rank(other)
            heapq.heappush(queue, ranks[other])
    return work, order
