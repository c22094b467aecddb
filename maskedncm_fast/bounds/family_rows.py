"""Counts, laid out as the rows that the attention model reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ..data.counts import Counts
from ..inference.mechanisms import Family
from ..models.attention_training import Rows, Targets


@dataclass(frozen=True)
class Observed:
    """One row for each family and each of its parents' values that the data holds."""

    rows: Rows
    targets: Targets
    totals: np.ndarray  # how often each row occurs
    families: np.ndarray  # each row's position in the list of families


class FamilyRows:
    """Numbers some variables and their states, for one network."""

    def __init__(self, counts: Counts, variables: Iterable[str]) -> None:
        self.counts, self.variables = counts, tuple(sorted(variables))
        self.sizes = [counts.sizes[name] for name in self.variables]
        self._number = {name: number for number, name in enumerate(self.variables)}
        self._first_token = dict(
            zip(self.variables, accumulate(self.sizes, initial=0), strict=False)
        )
        self._observed: dict[Family, tuple[np.ndarray, ...]] = {}

    def rows(self, families: Sequence[Family], parent_codes: Sequence[np.ndarray]) -> Rows:
        """Each family's rows for its `parent_codes`, which are [parents, rows]."""
        lengths = [codes.shape[1] for codes in parent_codes]
        tokens = [
            codes.T + np.array([self._first_token[parent] for parent in parents], np.int64)
            for (_, parents), codes in zip(families, parent_codes, strict=True)
        ]
        return Rows(
            np.repeat([self._number[child] for child, _ in families], lengths),
            _offsets(np.repeat([len(parents) for _, parents in families], lengths)),
            np.concatenate(tokens, axis=None),
        )

    def observed(self, families: Sequence[Family]) -> Observed:
        if len(self._observed) > 4 * len(families) + 256:
            self._observed = {}
        parent_codes, widths, states, counts = zip(*map(self._pieces, families), strict=True)
        offsets, cells = _offsets(np.concatenate(widths)), np.concatenate(counts)
        totals = np.add.reduceat(cells, offsets[:-1])
        frequencies = (cells / np.repeat(totals, np.diff(offsets))).astype(np.float32)
        return Observed(
            self.rows(families, parent_codes),
            Targets(offsets, np.concatenate(states, dtype=np.int64), frequencies),
            totals,
            np.repeat(np.arange(len(families)), [len(own) for own in widths]),
        )

    def _pieces(self, family: Family) -> tuple[np.ndarray, ...]:
        if family not in self._observed:
            joint = self.counts.sparse([*family[1], family[0]])
            parents = joint.codes[:-1]
            is_new = np.ones(len(joint.counts) + 1, bool)
            is_new[1:-1] = (parents[:, 1:] != parents[:, :-1]).any(axis=0)
            starts = np.flatnonzero(is_new)
            widths = starts[1:] - starts[:-1]
            self._observed[family] = parents[:, starts[:-1]], widths, joint.codes[-1], joint.counts
        return self._observed[family]


def _offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)], dtype=np.int64)
