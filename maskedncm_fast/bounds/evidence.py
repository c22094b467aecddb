"""Counts from observation and from experiments, pooled one family at a time."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..data.discrete.contingency import group_rows
from ..data.discrete.counts import Counts, JointCounts, maximal_groups
from ..inference.mechanisms import Family, Mechanisms

# A misfit gives no more weight to parent values seen more often than this, since an intervention
# can make rare ones common.
_WELL_KNOWN = 1000


class DataSet(NamedTuple):
    do: Mapping[str, int]  # empty for observational rows
    counts: Counts

    def bags_within(self, names: Collection[str]) -> list[JointCounts]:
        groups = ([name for name in bag.names if name in names] for bag in self.counts.bags)
        return [self.counts.sparse(group) for group in maximal_groups(groups)]


class FamilyCounts(NamedTuple):
    parent_codes: np.ndarray  # [parents, rows]: the parent values that were seen
    counts: np.ndarray  # [rows, states]

    def log_likelihood(self) -> float:
        """At its maximum."""
        shares = self.counts / self.counts.sum(axis=1, keepdims=True)
        return float(self.counts[self.counts > 0] @ np.log(shares[self.counts > 0]))


class Evidence:
    """A variable's mechanism is the same in every data set that does not intervene on it."""

    def __init__(self, data_sets: Sequence[DataSet]) -> None:
        self.data_sets, self.sizes = data_sets, data_sets[0].counts.sizes
        self._families: dict[Family, FamilyCounts] = {}

    def family_counts(self, family: Family) -> FamilyCounts:
        if family not in self._families:
            child, parents = family
            bags = [d.counts.sparse([*parents, child]) for d in self.data_sets if child not in d.do]
            codes = np.concatenate([bag.codes for bag in bags], axis=1)
            sizes = [self.sizes[parent] for parent in parents]
            numbers, examples = group_rows(codes[:-1], sizes, codes.shape[1])
            counts = np.zeros((len(examples), self.sizes[child]))
            np.add.at(counts, (numbers, codes[-1]), np.concatenate([bag.counts for bag in bags]))
            self._families[family] = FamilyCounts(codes[:-1, examples], counts)
        return self._families[family]

    def misfit(self, family: Family, mechanisms: Mechanisms) -> float:
        """How far a family's probabilities are from the data's, beyond sampling error.

        It is a root mean square over the parent values. For two states, it is the error in P(1).
        """
        parent_codes, counts = self.family_counts(family)
        fitted, totals = mechanisms.probabilities(family, parent_codes), counts.sum(axis=1)
        if not np.isfinite(fitted).all():
            return math.inf
        weights = np.minimum(totals, _WELL_KNOWN) / np.minimum(totals, _WELL_KNOWN).sum()
        squares = weights * ((counts / totals[:, None] - fitted) ** 2).sum(axis=1)
        # What each term would be, on average, if the fitted probabilities were the true ones.
        chance = weights * (fitted * (1 - fitted)).sum(axis=1) / totals
        excess = squares.sum() - chance.sum() - 3 * math.sqrt(2 * (chance**2).sum())
        return math.sqrt(max(excess, 0) / 2)
