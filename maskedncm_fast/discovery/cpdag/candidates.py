"""Which columns of a wide table are worth scoring beside a family.

A column can matter if it depends on a member, since it may then replace a parent or turn an arc. It
can also matter if it depends on the child given its parents. It may then be a missing parent, even
one that acts only together with the others.
"""

import numpy as np

from ...kernels.screen_parents import screen_parents
from .subset_scores import Rows, SubsetScores

_LEAST_SURPRISE = 2.5  # a z-score
_MOST_PAIRED = 12  # for one column
_MOST_RELATED = 3  # for each member of a family
_MOST_MISSING = 4  # for a child, given its parents
_ROUGH_ROWS = 8192


class Candidates:
    """Its masks are [families, columns]. A family is some parents, followed by their child."""

    def __init__(self, scores: SubsetScores, allowed: np.ndarray, required: np.ndarray) -> None:
        self.scores, self._may_join = scores, allowed | allowed.T
        self._related = required | required.T
        first = scores.parts[0].codes
        sample = first[:, :: first.shape[1] // 512 + 1]
        self._commonest = np.array([np.bincount(line).argmax() for line in sample])
        # A part of a long table shows the strong arcs as well as all of it does.
        self._parts, step = scores.parts, first.shape[1] // _ROUGH_ROWS
        if step > 1:
            codes = np.ascontiguousarray(first[:, ::step])
            self._parts = [Rows(codes, own.weights[::step], own.children) for own in scores.parts]

    def use_all_rows(self) -> bool:
        """Returns whether some were left out until now."""
        earlier, self._parts = self._parts, self.scores.parts
        return earlier is not self._parts

    def paired(self, nodes: np.ndarray) -> np.ndarray:
        """For nodes without parents. Each node must come here before any other call."""
        surprises = self._surprises(nodes) * self._may_join[nodes[:, 0]]
        self._related[nodes[:, 0]] |= _highest(surprises, _MOST_RELATED)
        return self._related[nodes[:, 0]] | _highest(surprises, _MOST_PAIRED)

    def near(self, families: np.ndarray, is_parent: np.ndarray) -> np.ndarray:
        """`is_parent` is [child, parent] in the current DAG."""
        children = is_parent[:, families[:, -1]].T
        return (self._related[families] | is_parent[families]).any(axis=1) | children

    def missing(self, families: np.ndarray) -> np.ndarray:
        allowed = self._may_join[families[:, -1]]
        return _highest(self._surprises(families) * allowed, _MOST_MISSING)

    def _surprises(self, families: np.ndarray) -> np.ndarray:
        sizes, backend = self.scores.sizes, self.scores.backend
        found = np.empty((len(families), len(sizes)), np.float32)
        for codes, weights, children in self._parts:
            if (own := children[families[:, -1]]).any():
                if not weights.all():
                    codes, weights = codes.compress(weights > 0, axis=1), weights[weights > 0]
                table = codes, sizes, self._commonest, None if (weights == 1).all() else weights
                found[own] = screen_parents(*table, families[own], backend)
        np.put_along_axis(found, families, 0, axis=1)
        return found


def _highest(surprises: np.ndarray, count: int) -> np.ndarray:
    """Columns that tie are all kept."""
    cut = np.partition(surprises, -count, axis=1)[:, -count, None]
    return surprises >= np.maximum(cut, _LEAST_SURPRISE)
