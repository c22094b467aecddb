"""Chooses the outcome model's kernel: one Gaussian process over both arms, on a few hundred rows.

Each arm's mean outcome is a constant, a linear part, ramps, jumps and a Gaussian-kernel part. A
part may be much the same in both arms, or not, and each input has its own relevance. All of this
is set by maximising the marginal likelihood times a weak prior.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ..data.numeric.checks import copied_rows
from .basis import Basis, Engine, Ramps
from .config import EffectConfig
from .jumps import Jumps
from .likelihood import Likelihood
from .study import Rows

_CONSTANT_SD = 10.0
_USUAL_LOG_SDS = (-1, -1.5, -2, -0.5)  # of the linear part, the ramps, the jumps and the bumps


@dataclass(frozen=True, eq=False)
class Prior:
    """Arm a's weight on column c of part p is sds[c] * (loadings[p, a] . two standard normals)."""

    sds: Tensor  # of the constant, the inputs, the ramps and the jumps
    additive_relevance: Tensor  # the sd of each input's ramps together
    scale: Tensor  # the Gaussian kernel's inverse lengths
    loadings: Tensor  # [5 parts, 2 arms, 2]
    noise: Tensor  # each arm's variance

    def column_loadings(self, sizes: list[int]) -> Tensor:
        """[2 arms, 2, columns], for parts of these sizes."""
        # `repeat_interleave` would wake torch's threads, which then compete with SciPy's.
        parts = torch.as_tensor(np.repeat(np.arange(len(sizes)), sizes), device=self.sds.device)
        return self.loadings[parts].permute(1, 2, 0)

    def covariance_terms(self, basis: Basis) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The same prior, as `Likelihood` takes it."""
        by_arm, bumps = self.column_loadings(basis.sizes[:-1]) * self.sds, self.loadings[-1]
        return (by_arm[:, None] * by_arm).sum(2), bumps @ bumps.T, self.scale.log(), self.noise


def tune_prior(
    fitted: Rows,
    config: EffectConfig,
    engine: Engine,
    random: np.random.Generator,
    advance: Callable[[], object],
) -> tuple[Basis, Prior]:
    """A basis for the `fitted` rows, as yet without landmarks, and the prior on its weights."""
    # Copies agree with each other exactly, so with them the noise would be fitted as signal.
    copies = copied_rows([fitted.y, fitted.treated, *fitted.x.T])
    distinct = fitted.take(~copies) if copies.any() else fitted
    rows, inputs = distinct.balanced(config.tuning_rows, random), fitted.x.shape[1]
    ramps, jumps = Ramps.between_quantiles(rows.x), Jumps.found_in(distinct, random)
    basis = Basis(ramps, jumps, np.zeros(inputs), np.empty((0, inputs)))
    space = _Space(basis)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        deviates = engine.tensor(point).requires_grad_()
        value = likelihood.backward(*space.prior(deviates).covariance_terms(basis))
        assert deviates.grad is not None
        advance()
        return value + point @ point / 2, deviates.grad.cpu().numpy() + point

    with torch.inference_mode(False), torch.enable_grad():
        likelihood = Likelihood(rows, basis, engine)
        found = minimize(
            objective,
            np.zeros(len(space.bounds)),
            jac=True,
            method="L-BFGS-B",
            bounds=space.bounds,
            options={"maxfun": config.tuning_steps, "maxcor": 30, "ftol": 1e-4},
        )
    best = engine.tensor(found.x)
    relevance = space.prior(best).additive_relevance.cpu().numpy()
    basis = replace(basis, ramps=Ramps.between_quantiles(fitted.x, relevance))
    return basis, _Space(basis).prior(best)


class _Space:
    """Builds a Prior from independent standard normal deviates, which suit the optimiser."""

    def __init__(self, basis: Basis) -> None:
        _, self._inputs, _, self._jumps, _ = basis.sizes
        self._ramps = basis.ramps
        # The noise and its gap between arms. The size, gap and likeness between arms of four
        # parts. The kernel's width. Each input's relevance overall, then within three parts.
        self._sizes = [1, 1, 4, 4, 4, 1, self._inputs, 3 * self._inputs, self._jumps]
        self.bounds = [(-2.5, 1.0)] + [(-3.0, 3.0)] * (sum(self._sizes) - 1)

    def prior(self, deviates: Tensor) -> Prior:
        noise, noise_gap, size, gap, likeness, width, shared, own, jumps = deviates.split(
            self._sizes
        )
        arms = deviates.new_tensor([-1, 1])
        relevance = (shared + 0.5 * own.view(3, self._inputs)).exp() / max(self._inputs, 1) ** 0.5
        log_sds = (deviates.new_tensor(_USUAL_LOG_SDS) + size)[:, None] + 0.5 * gap[:, None] * arms
        angle = torch.pi / 2 * (1.5 * likeness - 1).sigmoid()
        first = torch.stack([torch.ones_like(angle), torch.zeros_like(angle)], -1)
        directions = torch.stack([first, torch.stack([angle.cos(), angle.sin()], -1)], 1)
        constant = _CONSTANT_SD * deviates.new_tensor([[[1, 0], [0, 1]]])
        ramps = self._ramps.spread_over(relevance[1])
        return Prior(
            sds=torch.cat([deviates.new_ones(1), relevance[0], ramps, jumps.exp()]),
            additive_relevance=relevance[1],
            scale=(width - 0.7).exp() * relevance[2],
            loadings=torch.cat([constant, log_sds.exp()[..., None] * directions]),
            noise=(4 * noise - 1 + 0.3 * noise_gap * arms).exp(),
        )
