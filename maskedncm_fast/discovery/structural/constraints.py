"""What the user knows about the graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._core.errors import InputError, suggestion
from ...graphs.knowledge import Rules
from ..options import DiscoveryOptions


@dataclass(frozen=True, eq=False)
class Constraints:
    """Boolean matrices as [cause, effect]. No variable is allowed as its own cause."""

    required: np.ndarray
    allowed: np.ndarray
    linkable: np.ndarray  # the pairs that may share a hidden cause
    bow_free: bool

    @classmethod
    def of(cls, names: Sequence[str], options: DiscoveryOptions) -> "Constraints":
        rules = Rules(options.knowledge, names)
        wanted = set(rules.required)
        required = np.array([[(a, b) in wanted for b in names] for a in names])
        allowed = np.array([[rules.objection(a, b) is None for b in names] for a in names])
        for name in options.randomised:
            if name not in names:
                raise InputError(
                    f"`randomised` names {name!r}, which is not among the usable columns. "
                    f"{suggestion(name, names)}"
                )
        for a, b in rules.required:
            if b in options.randomised:
                raise InputError(
                    f"{a} -> {b} is required, but {b!r} is `randomised`, so it has no cause. "
                    "Remove one of the two."
                )
        has_causes = np.array([name not in options.randomised for name in names])
        linkable = np.outer(has_causes, has_causes) & ~np.eye(len(names), dtype=bool)
        allowed &= ~reachable(required).T & has_causes
        return cls(required, allowed, linkable & options.hidden, bool(options.bow_free))


def reachable(arcs: np.ndarray) -> np.ndarray:
    """[a, b] says whether a is b or an ancestor of it."""
    reach = arcs | np.eye(len(arcs), dtype=bool)
    for middle in range(len(arcs)):
        reach[reach[:, middle]] |= reach[middle]
    return reach
