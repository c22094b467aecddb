"""Variable elimination run forward and then backward, for the derivative by every table."""

import heapq
import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

Factor = tuple[tuple[str, ...], np.ndarray]  # an axis for each variable, after the shared ones

_MOST_KEPT_CELLS = 2**22  # of all the steps, which are kept for the way back
_MOST_AXES = 28


def table_derivatives(
    factors: Sequence[Factor], sizes: Mapping[str, int], shared: tuple[int, ...]
) -> list[np.ndarray] | None:
    """The derivative of the factors' summed product by each factor, or None if it is too costly.

    Each index of the leading axes, whose sizes are `shared`, is a sum of its own.
    """
    if (steps := _plan([scope for scope, _ in factors], sizes)) is None:
        return None
    scopes, tables = [scope for scope, _ in factors], [table for _, table in factors]
    lead = len(shared)

    def aligned(number: int, axes: tuple[str, ...]) -> np.ndarray:
        scope, table = scopes[number], tables[number]
        order = [lead + scope.index(name) for name in axes if name in scope]
        shape = [sizes[name] if name in scope else 1 for name in axes]
        return table.transpose([*range(lead), *order]).reshape([*table.shape[:lead], *shape])

    for inputs, axes in steps:
        product = math.prod((aligned(n, axes) for n in inputs), start=np.ones(1))
        scopes.append(axes[:-1])
        tables.append(product.sum(axis=-1) if axes else product)

    slopes = {len(tables) - 1: np.ones(shared)}
    for output, (inputs, axes) in reversed(list(enumerate(steps, len(factors)))):
        parts, above = [aligned(number, axes) for number in inputs], slopes.pop(output)
        whole = [*shared, *(sizes[name] for name in axes)]
        above = np.broadcast_to(above[..., None] if axes else above, whole)
        # Products from both sides leave out each input without dividing by it.
        before = accumulate(parts[:-1], np.multiply, initial=above)
        after = list(accumulate(parts[:0:-1], np.multiply, initial=np.ones(1)))[::-1]
        for number, left, right in zip(inputs, before, after, strict=True):
            kept = [*range(lead), *(lead + axes.index(name) for name in scopes[number])]
            slopes[number] = summed_to(left * right, kept)
    return [slopes[number] for number in range(len(factors))]


def summed_to(table: np.ndarray, kept: Sequence[int]) -> np.ndarray:
    """With only the `kept` axes, in that order."""
    operands: list[Any] = [table, range(table.ndim), kept]
    return np.asarray(np.einsum(*operands))


def _plan(
    scopes: Sequence[tuple[str, ...]], sizes: Mapping[str, int]
) -> list[tuple[list[int], tuple[str, ...]]] | None:
    """Each step's inputs and variables, the smallest step first. It sums over its last variable.

    Its output is the next factor in number. A last step with no variables multiplies what is left.
    """
    holding: dict[str, set[int]] = {}
    beside: dict[str, set[str]] = {}
    for number, scope in enumerate(scopes):
        for name in scope:
            holding.setdefault(name, set()).add(number)
            beside.setdefault(name, set()).update(scope)

    def cells(name: str) -> int:
        if len(beside[name]) > _MOST_AXES:
            return _MOST_KEPT_CELLS + 1
        return math.prod(sizes[other] for other in beside[name])

    queue = sorted((cells(name), name) for name in beside)
    steps: list[tuple[list[int], tuple[str, ...]]] = []
    left, kept_cells = [], 0
    while queue:
        cost, name = heapq.heappop(queue)
        if name not in beside or cost != cells(name):
            continue
        if (kept_cells := kept_cells + cost) > _MOST_KEPT_CELLS:
            return None
        inputs, others = holding.pop(name), beside.pop(name) - {name}
        output = len(scopes) + len(steps)
        steps.append((sorted(inputs), (*sorted(others), name)))
        for other in others:
            holding[other] -= inputs
            holding[other].add(output)
            beside[other] |= others
            beside[other].remove(name)
            heapq.heappush(queue, (cells(other), other))
        if not others:
            left.append(output)
    return [*steps, (left, ())]
