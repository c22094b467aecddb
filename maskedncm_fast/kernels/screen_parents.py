"""Which columns may be further parents of a family's child."""

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend
from ..reference.screen_parents import screen_parents as reference_screen_parents


def screen_parents(
    codes: np.ndarray,
    sizes: np.ndarray,
    skipped: np.ndarray,
    weights: np.ndarray | None,
    families: np.ndarray,
    backend: ChosenBackend,
) -> np.ndarray:
    """[families, columns] of z-scores. Each row of `families` is some parents, then their child."""
    if backend == "reference":
        table = codes, sizes.tolist(), skipped.tolist(), weights
        return np.array([reference_screen_parents(*table, own) for own in families.tolist()])
    surprises = np.empty((len(families), len(sizes)), np.float32)
    rounded = np.asarray(() if weights is None else weights, np.float32)
    columns = codes, sizes, skipped
    _native.call("screen_parents", *columns, rounded, families, families.shape[1], surprises)
    return surprises
