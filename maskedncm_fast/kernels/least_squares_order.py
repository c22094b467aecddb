"""Parents and orders by least squares. csrc/cpu/discovery/order_search.cpp has the contract."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """A penalised score, with the bounds on each level as [child, parent]."""

    gram: np.ndarray
    first: np.ndarray
    outputs: np.ndarray
    penalty: float
    lowest: np.ndarray
    highest: np.ndarray
    backend: ChosenBackend

    def select_parents(self, child: int, candidates: np.ndarray) -> tuple[np.ndarray, float]:
        """The levels that stepwise BIC gives the `candidates`, a boolean mask, and their score."""
        lowest, highest = self.lowest[child], self.highest[child] * candidates
        levels = lowest.copy()
        return levels, self._call("select_parents", int(child), lowest, highest, levels)

    def place_variable(
        self, variable: int, order: np.ndarray, levels: np.ndarray, scores: np.ndarray
    ) -> float:
        """Move `variable` to its best place, updating the arrays. Returns the gain."""
        bounds = self.lowest, self.highest
        return self._call("place_variable", variable, *bounds, order, levels, scores)

    def _call(self, name: str, *rest: Any) -> float:
        arguments = self.gram, self.first, self.outputs, self.penalty, *rest
        if self.backend == "native":
            return _native.call(name, *arguments)
        # Only now, as they import torch.
        from ..reference import order_search
        from .on_tensors import on_tensors

        return on_tensors(getattr(order_search, name), arguments)
