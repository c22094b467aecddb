"""The functions of the covariates that `effect` regresses on."""

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend
from ..reference import expand_basis as reference


def expand_basis(
    x: np.ndarray,
    ramps: tuple[np.ndarray, np.ndarray, np.ndarray],
    jumps: tuple[np.ndarray, np.ndarray],
    scale: np.ndarray,
    landmarks: np.ndarray,
    backend: ChosenBackend,
) -> np.ndarray:
    """`ramps` are the sources, starts and slopes, and `jumps` the pairs of sources and of cuts."""
    if backend == "reference":
        return reference.expand_basis(x, *ramps, *jumps, scale, landmarks)
    out = np.empty((len(x), 1 + len(scale) + len(ramps[0]) + len(jumps[0]) + len(landmarks)))
    arrays = (*ramps, *jumps, scale, landmarks)
    _native.call("expand_basis", np.ascontiguousarray(x), len(x), *arrays, len(landmarks), out)
    return out
