"""Runs a kernel on NumPy arrays, natively or as its torch reference."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ... import _native
from ..._core.backend import ChosenBackend


@dataclass(frozen=True)
class Kernels:
    backend: ChosenBackend
    device: str = "cpu"

    def __call__(self, name: str, *arguments: Any) -> float:
        """Arrays that the kernel writes are changed in place."""
        # The others take thousands of tiny steps, each waiting for the last: no work for a GPU.
        device = self.device if name == "structural_steps" else "cpu"
        if self.backend == "native" and device == "cpu":
            return _native.call(name, *arguments)

        import torch

        from ..._core.torch_modes import plain_torch
        from ...reference.fit_mixed_graph import fit_mixed_graph
        from ...reference.order_search import place_variable, select_parents
        from ...reference.structural_steps import structural_steps

        known: list[Any] = [fit_mixed_graph, place_variable, select_parents, structural_steps]
        kernel = next(function for function in known if function.__name__ == name)
        if self.backend == "native":
            from ...ops._acyclicity import acyclicity

            kernel = partial(kernel, penalty=partial(acyclicity, backend="native"))
        with plain_torch(device):
            moved = [
                torch.from_numpy(a).to(device) if isinstance(a, np.ndarray) else a
                for a in arguments
            ]
            result = kernel(*moved)
        for array, tensor in zip(arguments, moved, strict=True):
            if isinstance(array, np.ndarray) and device != "cpu":
                array[...] = tensor.cpu().numpy()
        return float(result or 0)
