"""The functions of the covariates that `effect` regresses on."""

import numpy as np


def expand_basis(
    x: np.ndarray,
    source: np.ndarray,
    start: np.ndarray,
    slope: np.ndarray,
    pairs: np.ndarray,
    cuts: np.ndarray,
    scale: np.ndarray,
    landmarks: np.ndarray,
) -> np.ndarray:
    """For each row: a one, the row, ramps and jumps from 0 to 1, and bumps at the landmarks."""
    ramps = ((x[:, source] - start) * slope).clip(0, 1)
    jumps = (x[:, pairs] > cuts).all(-1)
    bumps = gaussian_kernel(x * scale, landmarks)
    return np.hstack([np.ones((len(x), 1)), x, ramps, jumps, bumps])


def gaussian_kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """exp(-|a[i] - b[j]|^2 / 2)."""
    halves = np.square(a).sum(1, keepdims=True) / 2 + np.square(b).sum(1) / 2
    return np.exp(np.minimum(a @ b.T - halves, 0))
