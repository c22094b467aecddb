"""Runs a reference that is written in torch on a kernel's NumPy arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .._core.torch_modes import plain_torch


def on_tensors(
    function: Callable[..., Any], arguments: Sequence[Any], device: str = "cpu"
) -> float:
    """Arrays that the function writes are changed in place."""
    with plain_torch(device):
        moved = [
            torch.from_numpy(a).to(device) if isinstance(a, np.ndarray) else a for a in arguments
        ]
        result = function(*moved)
    for array, tensor in zip(arguments, moved, strict=True):
        if isinstance(array, np.ndarray) and device != "cpu":
            array[...] = tensor.cpu().numpy()
    return float(result or 0)
