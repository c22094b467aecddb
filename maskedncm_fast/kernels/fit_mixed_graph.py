"""Iterative conditional fitting. csrc/cpu/discovery/fit_mixed_graph.cpp has the contract."""

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend


def fit_mixed_graph(
    gram: np.ndarray,
    targets: np.ndarray,
    ridge: np.ndarray,
    linked: np.ndarray,
    sweeps: int,
    tolerance: float,
    residuals: np.ndarray,
    noise: np.ndarray,
    backend: ChosenBackend,
) -> float:
    """Update `residuals` and `noise`, and return the loss."""
    arguments = gram, targets, ridge, linked, sweeps, tolerance, residuals, noise
    if backend == "native":
        return _native.call("fit_mixed_graph", *arguments)
    # Only now, as they import torch.
    from ..reference.fit_mixed_graph import fit_mixed_graph as reference
    from .on_tensors import on_tensors

    return on_tensors(reference, arguments)
