"""What the user knows about the graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...graphs.knowledge import Knowledge, Rules


@dataclass(frozen=True, eq=False)
class Constraints:
    """Boolean matrices as [cause, effect]. No variable is allowed as its own cause."""

    required: np.ndarray
    allowed: np.ndarray
    bow_free: bool

    @classmethod
    def of(cls, names: Sequence[str], knowledge: Knowledge, bow_free: bool) -> "Constraints":
        rules = Rules(knowledge, names)
        wanted = set(rules.required)
        required = np.array([[(a, b) in wanted for b in names] for a in names])
        allowed = np.array([[rules.objection(a, b) is None for b in names] for a in names])
        return cls(required, allowed & ~reachable(required).T, bow_free)


def reachable(arcs: np.ndarray) -> np.ndarray:
    """[a, b] says whether a is b or an ancestor of it."""
    reach = arcs | np.eye(len(arcs), dtype=bool)
    for middle in range(len(arcs)):
        reach[reach[:, middle]] |= reach[middle]
    return reach
