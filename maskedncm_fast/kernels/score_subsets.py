"""Scores of every subset of some groups of columns, alone and with further columns."""

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend


def score_subsets(
    codes: np.ndarray,
    sizes: np.ndarray,
    weights: np.ndarray,
    bases: np.ndarray,
    offsets: np.ndarray,
    extras: np.ndarray,
    costs: tuple[float, float, float],
    backend: ChosenBackend,
) -> np.ndarray:
    """[bases + extras, subsets]: a line for each base, followed by one for each of its extras.

    `bases` is [bases, size]. `offsets` says where the extras of each begin.
    """
    count, size = bases.shape
    if backend == "reference":
        from ..reference import score_subsets as reference  # only now, as it imports SciPy

        table = codes, sizes.tolist(), weights
        tasks = zip(bases.tolist(), np.split(extras, offsets[1:-1]), strict=True)
        return np.vstack([reference.score_subsets(*table, b, e.tolist(), costs) for b, e in tasks])
    scores = np.empty((count + len(extras), 1 << size))
    lists = np.arange(count + 1) * size, np.ascontiguousarray(bases), offsets, extras
    _native.call("score_subsets", codes, sizes, weights, *lists, *costs, scores)
    return scores
