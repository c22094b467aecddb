"""What the user knows about the graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.errors import GraphError, InputError, suggestion
from ...graphs.graph import Graph


@dataclass(frozen=True, eq=False)
class Constraints:
    """Boolean matrices as [cause, effect]. No variable is allowed as its own cause."""

    required: np.ndarray
    allowed: np.ndarray
    bow_free: bool

    @classmethod
    def from_pairs(
        cls, names: Sequence[str], required: Any, forbidden: Any, bow_free: bool
    ) -> "Constraints":
        if not isinstance(bow_free, bool | np.bool_):
            raise InputError(f"`bow_free` must be True or False, not {bow_free!r}.")
        wanted, banned = (
            _matrix("required", required, names),
            _matrix("forbidden", forbidden, names),
        )
        for a, b in np.argwhere(wanted & banned):
            raise GraphError(
                f"The edge {names[a]} -> {names[b]} is both required and forbidden. Remove one."
            )
        Graph(names, [(names[a], names[b]) for a, b in np.argwhere(wanted)])  # refuses a cycle
        return cls(wanted, ~(banned | reachable(wanted).T), bool(bow_free))


def reachable(arcs: np.ndarray) -> np.ndarray:
    """[a, b] says whether a is b or an ancestor of it."""
    reach = arcs | np.eye(len(arcs), dtype=bool)
    for middle in range(len(arcs)):
        reach[reach[:, middle]] |= reach[middle]
    return reach


def _matrix(option: str, pairs: Any, names: Sequence[str]) -> np.ndarray:
    matrix = np.zeros((len(names), len(names)), dtype=bool)
    position = {name: index for index, name in enumerate(names)}
    for pair in () if pairs is None else pairs if _is_list(pairs) else [pairs]:
        ends = [str(end) for end in pair] if _is_list(pair) else []
        if len(ends) != 2:
            raise GraphError(
                f"`{option}` holds {pair!r}. Give a list of pairs, like [('cause', 'effect')]."
            )
        for name in ends:
            if name not in position:
                raise GraphError(
                    f"`{option}` names {name!r}, which is not among the usable columns. "
                    f"{suggestion(name, names)}"
                )
        matrix[position[ends[0]], position[ends[1]]] = True
    return matrix


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
