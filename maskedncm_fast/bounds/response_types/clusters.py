"""What a row is worth to the test of fit, when the rows were drawn in clusters."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from ...data.discrete.contingency import group_rows
from ...data.discrete.grouped_counts import GroupedBag, GroupedCounts
from .diagram import Diagram
from .likelihood import MOST_DENSE_ROWS


def design_effect(grouped: GroupedCounts, districts: Iterable[Diagram]) -> float:
    """The most by which clusters multiply the variance of a cell of these districts' tables.

    A deviance is divided by it, as in Rao and Scott's test. Their mean over the cells would be too
    small where the clusters differ in just the cells that an inequality compares.
    """
    largest = 1.0
    for part in districts:
        bag = next((own for own in grouped.bags if set(part.scope).issubset(own.names)), None)
        if bag is not None and grouped.groups > 1:
            largest = max(largest, _largest_in(part, bag, grouped))
    return largest


def _largest_in(part: Diagram, bag: GroupedBag, grouped: GroupedCounts) -> float:
    def numbered(names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        columns = [bag.codes[bag.names.index(name)] for name in names]
        return group_rows(columns, [len(grouped.states[n]) for n in names], bag.codes.shape[1])

    def by_group(numbers: np.ndarray) -> np.ndarray:
        adding = csr_array((np.ones(len(numbers)), (numbers, np.arange(len(numbers)))))
        return np.asarray((adding @ csr_array(bag.counts)).toarray())

    (cell_of, examples), (context_of, _) = numbered(part.scope), numbered(part.outside)
    if len(examples) > MOST_DENSE_ROWS:  # too large to be fitted
        return 1.0
    cells, contexts = by_group(cell_of), by_group(context_of)[context_of[examples]]
    shares = cells.sum(axis=1) / contexts.sum(axis=1)
    variances = ((cells - shares[:, None] * contexts) ** 2).sum(axis=1)
    if_independent = cells.sum(axis=1) * (1 - shares)
    varies = if_independent > 1e-9
    largest = (variances[varies] / if_independent[varies]).max(initial=0)
    return float(largest) * grouped.groups / (grouped.groups - 1)
