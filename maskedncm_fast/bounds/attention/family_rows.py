"""Counts, laid out as the rows that the attention model reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ...data.discrete.counts import Counts
from ...inference.mechanisms import Family
from ...kernels.attention_inputs import ParentRows, Targets, offsets_of

_FEW = 64  # rows that a family always keeps


@dataclass(frozen=True)
class Observed:
    """One row for each family and each of its parents' values that the data holds."""

    rows: ParentRows
    targets: Targets
    totals: np.ndarray  # how often each row occurs
    scales: np.ndarray  # how many rows each stands for, if only a sample was kept
    families: np.ndarray  # each row's position in the list of families
    family_count: int

    def take(self, chosen: np.ndarray) -> "Observed":
        by_row = self.totals[chosen], self.scales[chosen], self.families[chosen]
        return Observed(
            self.rows.take(chosen), self.targets.take(chosen), *by_row, self.family_count
        )

    def at_targets(self, probabilities: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """The targets' cells, out of whole distributions that lie end to end."""
        starts = np.repeat(np.cumsum(widths) - widths, np.diff(self.targets.offsets))
        return probabilities[starts + self.targets.states]

    def row_sums(self, cells: np.ndarray) -> np.ndarray:
        """Of a number for each of the targets' cells."""
        return np.add.reduceat(cells, self.targets.offsets[:-1])


class FamilyRows:
    """Numbers some variables and their states in the order given, for one network."""

    def __init__(self, counts: Counts, variables: Sequence[str]) -> None:
        self.counts, self.variables = counts, tuple(variables)
        self.sizes = [counts.sizes[name] for name in self.variables]
        self._number = {name: number for number, name in enumerate(self.variables)}
        self._first_token = dict(
            zip(self.variables, accumulate(self.sizes, initial=0), strict=False)
        )
        self._kept: dict[tuple[Family, int], tuple[np.ndarray, ...]] = {}

    def rows(self, families: Sequence[Family], parent_codes: Sequence[np.ndarray]) -> ParentRows:
        """Each family's rows for its `parent_codes`, which are [parents, rows]."""
        lengths = [codes.shape[1] for codes in parent_codes]
        tokens = [
            codes.T + np.array([self._first_token[parent] for parent in parents], np.int64)
            for (_, parents), codes in zip(families, parent_codes, strict=True)
        ]
        return ParentRows(
            np.repeat([self._number[child] for child, _ in families], lengths),
            offsets_of(np.repeat([len(parents) for _, parents in families], lengths)),
            np.concatenate(tokens, axis=None),
        )

    def observed(self, families: Sequence[Family], most_rows: int) -> Observed:
        """When the rows are over about `most_rows`, a weighted sample of them stands for all."""
        large = sum(math.prod(map(self.counts.sizes.__getitem__, f[1])) > _FEW for f in families)
        quota = 2 ** max(most_rows // max(large, 1), _FEW).bit_length() // 2
        if len(self._kept) > 4 * len(families) + 256:
            self._kept = {}
        for family in families:
            if (family, quota) not in self._kept:
                self._kept[family, quota] = self._pieces(family, quota)
        pieces = (self._kept[family, quota] for family in families)
        parent_codes, widths, scales, states, counts = zip(*pieces, strict=True)
        offsets, cells = offsets_of(np.concatenate(widths)), np.concatenate(counts)
        totals = np.add.reduceat(cells, offsets[:-1])
        frequencies = (cells / np.repeat(totals, np.diff(offsets))).astype(np.float32)
        return Observed(
            self.rows(families, parent_codes),
            Targets(offsets, np.concatenate(states, dtype=np.int64), frequencies),
            totals,
            np.concatenate(scales),
            np.repeat(np.arange(len(families)), [len(own) for own in widths]),
            len(families),
        )

    def _pieces(self, family: Family, quota: int) -> tuple[np.ndarray, ...]:
        joint = self.counts.sparse([*family[1], family[0]])
        parents = joint.codes[:-1]
        is_new = np.ones(len(joint.counts) + 1, bool)
        is_new[1:-1] = (parents[:, 1:] != parents[:, :-1]).any(axis=0)
        edges = np.flatnonzero(is_new)
        starts, widths = edges[:-1], edges[1:] - edges[:-1]
        if len(starts) <= quota:
            return parents[:, starts], widths, np.ones(len(starts)), joint.codes[-1], joint.counts
        # Priority sampling (Duffield, Lund and Thorup), which keeps weighted sums unbiased.
        totals = np.add.reduceat(joint.counts, starts)
        priorities = totals / (1 - np.random.default_rng(0).random(len(totals)))
        threshold = np.partition(priorities, -quota - 1)[-quota - 1]
        kept = priorities > threshold
        cells, scales = np.repeat(kept, widths), np.maximum(threshold / totals[kept], 1)
        return (
            parents[:, starts[kept]],
            widths[kept],
            scales,
            joint.codes[-1, cells],
            joint.counts[cells],
        )
