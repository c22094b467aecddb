"""G-ADMG-CL+P, section 5.3: the decoder's outcome with the treatment set on, and then off.

The VAE is trained on the covariates, the treatment and the factual outcome. A new row has no
outcome, so the encoder never sees one.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from .._core.errors import WarningLog
from .._core.run import Run
from .._core.torch_modes import plain_torch
from ..models.dual_latent.config import PaperConfig
from ..models.dual_latent.network import BLOCK_ROWS, DualLatentVAE
from ..models.dual_latent.training import build_vae, train_vae
from .table import EffectTable

_BIASED = (
    "method='paper' reads the effect from a VAE's reconstruction, which our benchmark found far "
    "less accurate than the default method. The interval is the default method's, stretched to "
    "hold this estimate."
)


@dataclass(frozen=True, eq=False)
class DecodedSurfaces:
    """Each arm's mean outcome, standardised, as a function of the inputs."""

    vae: DualLatentVAE  # its columns are the inputs, the treatment and the outcome
    arm_codes: tuple[float, float]  # the standardised treatment: control, then treated
    history: pd.DataFrame

    def predict(self, x: np.ndarray, labels: np.ndarray, run: Run) -> np.ndarray:
        found = np.empty((len(x), 2))
        for start in range(0, len(x), BLOCK_ROWS):
            own = slice(start, start + BLOCK_ROWS)
            rows = torch.from_numpy(np.pad(x[own], ((0, 0), (0, 2)))).to(self.vae.directed)
            for arm, code in enumerate(self.arm_codes):
                rows[:, -2] = code
                with plain_torch(rows.device), torch.no_grad():
                    found[own, arm] = self.vae(rows).reconstruction[:, -1].cpu().numpy()
        return found


def fit_decoded_surfaces(
    table: EffectTable,
    config: PaperConfig,
    run: Run,
    warnings: WarningLog,
) -> DecodedSurfaces:
    warnings.add(_BIASED)
    treated = table.treatment.treated
    odds = table.rows.shares[treated] / table.rows.shares[table.treatment.control]
    codes = (-float(odds**0.5), float(odds**-0.5))
    chunks = [
        np.c_[rows.x, np.where(rows.arm == treated, codes[1], codes[0]), rows.y].astype(np.float32)
        for rows in table.chunks()
    ]
    data = torch.from_numpy(np.ascontiguousarray(np.concatenate(chunks)))
    width = data.shape[1]
    vae = build_vae(width, config, run, warnings, withheld=[width - 1])
    history = train_vae(vae, data, config, run)
    return DecodedSurfaces(vae, codes, history)
