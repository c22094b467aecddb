"""The search for an order of nodes whose best parent sets score most in all."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend
from .._core.ragged import ragged
from ..reference.improve_order import improve_order as reference_improve_order

ScoredSet = tuple[tuple[int, ...], int]  # some parents, and their score


class Rankings(NamedTuple):
    """Each node's parent sets, best first. A node's last set is empty."""

    offsets: np.ndarray  # where each node's sets begin
    parent_offsets: np.ndarray  # where each set's nodes begin
    parents: np.ndarray
    scores: np.ndarray

    @staticmethod
    def of(lists: Sequence[Sequence[ScoredSet]]) -> "Rankings":
        sets = [own for ranking in lists for own in ranking]
        offsets = np.cumsum([0, *map(len, lists)], dtype=np.int64)
        scores = np.array([score for _, score in sets], np.int64)
        return Rankings(offsets, *ragged([parents for parents, _ in sets]), scores)

    def followed_by(self, other: "Rankings") -> "Rankings":
        return Rankings(
            np.append(self.offsets, other.offsets[1:] + len(self.scores)),
            np.append(self.parent_offsets, other.parent_offsets[1:] + len(self.parents)),
            np.append(self.parents, other.parents),
            np.append(self.scores, other.scores),
        )


def improve_order(
    rankings: Rankings,
    order: np.ndarray,
    kicks: np.ndarray,
    seed: int,
    stream: int,
    backend: ChosenBackend,
) -> np.ndarray:
    """Improve `order` in place. Returns the number of each node's best set in that order."""
    if backend == "reference":
        offsets, parent_offsets, parents, scores = (own.tolist() for own in rankings)
        members = (parents[start:end] for start, end in pairwise(parent_offsets))
        sets = list(zip(members, scores, strict=True))
        lists = [sets[start:end] for start, end in pairwise(offsets)]
        starts = kicks.tolist()
        order[:], ranks = reference_improve_order(lists, order.tolist(), starts, seed, stream)
        return rankings.offsets[:-1] + ranks
    chosen = np.empty(len(order), np.int64)
    _native.call("improve_order", *rankings, kicks, seed, stream, order, chosen)
    return chosen
