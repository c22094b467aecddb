"""What `discover(method="paper")` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..._core.errors import check_seed, check_whole
from ..._core.torch_modes import plain_torch
from ...data.numeric.table import NumericColumn
from ...models.dual_latent.network import BLOCK_ROWS, DualLatentVAE
from ..result import Structure

# Beyond this many cells, decoded tables stay in the network's own float32.
_MOST_FLOAT64_CELLS = 2**23


@dataclass(frozen=True, eq=False, repr=False)
class PaperStructure(Structure):
    """A `Structure` with the VAE behind it. The weights are the sizes of the VAE's matrices."""

    model: DualLatentVAE  # reads standardised `columns`, in their order
    columns: tuple[NumericColumn, ...]
    reconstruction: pd.DataFrame  # each usable row, in order, decoded from its latent means
    directed_threshold: float
    bidirected_threshold: float

    def sample(self, n: int, *, seed: int = 0) -> pd.DataFrame:
        """`n` rows from the generator, in the data's own units and labels."""
        shape = (check_whole("n", n), len(self.columns))
        values = torch.empty(shape, dtype=torch.float32, device="cpu")
        generator = torch.Generator().manual_seed(check_seed(seed))
        for block in values.split(BLOCK_ROWS):
            with plain_torch(self.model.directed.device):
                rows = self.model.sample(len(block), generator=generator)
            block.copy_(rows)
        return in_own_units(values.numpy(), self.columns, self.graph.nodes)

    def to_dict(self) -> dict[str, Any]:
        """As for any `Structure`, with the thresholds. The model and the rows are left out."""
        return {
            **super().to_dict(),
            "directed_threshold": self.directed_threshold,
            "bidirected_threshold": self.bidirected_threshold,
        }


def in_own_units(
    standardised: np.ndarray, columns: Sequence[NumericColumn], order: Sequence[str]
) -> pd.DataFrame:
    """Undo standardisation, overwriting a large input. Labelled columns get their nearest label."""
    fits_float32 = all(1e-30 < c.scale < 1e30 and abs(c.mean) < 1e4 * c.scale for c in columns)
    if standardised.size <= _MOST_FLOAT64_CELLS or not fits_float32:
        standardised = standardised.astype(float)
    standardised *= np.array([column.scale for column in columns], dtype=standardised.dtype)
    standardised += np.array([column.mean for column in columns], dtype=standardised.dtype)
    decoded = {}
    for column, values in zip(columns, standardised.T, strict=True):
        if column.levels:
            nearest = np.rint(values).clip(0, len(column.levels) - 1).astype(int)
            values = pd.Series(column.levels).array.take(nearest)
        decoded[column.name] = values
    return pd.DataFrame({name: decoded[name] for name in order}, copy=False)
