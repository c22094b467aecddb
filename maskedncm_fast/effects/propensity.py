"""The chance of treatment: a logistic regression on the basis, with penalties set by evidence."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from .basis import Basis, Engine, Ramps, Whitening, choose_landmarks
from .study import Rows

_MOST_CELLS = 2**21
_LANDMARKS, _STEPS = 64, 25


@dataclass(frozen=True, eq=False)
class Propensity:
    basis: Basis
    weights: np.ndarray

    def predict(self, x: np.ndarray, engine: Engine) -> np.ndarray:
        return expit(self.basis.combine(x, self.weights, engine))


def fit_propensity(
    rows: Rows,
    treated_share: float,
    outcome_basis: Basis,
    engine: Engine,
    random: np.random.Generator,
) -> Propensity:
    """`rows` may over-sample one arm of a table in which `treated_share` are treated.

    The kernel bends where the outcome's does, since that is where an imbalance would bias.
    """
    inputs = rows.x.shape[1]
    ramps = Ramps.between_quantiles(rows.x[:: len(rows.y) // 4000 + 1])
    rows = rows.balanced(
        max(_MOST_CELLS // (inputs + len(ramps.source) + _LANDMARKS), 4000), random
    )
    scale = np.sqrt(np.minimum(outcome_basis.scale**2, 1) + 0.5 / max(inputs, 1))
    landmarks = choose_landmarks(rows.x * scale, _LANDMARKS, 1e-3, random)
    basis = Basis(ramps, outcome_basis.jumps, scale, landmarks)
    each = engine.tensor(np.full(inputs, max(inputs, 1) ** -0.5))
    sds = [each.new_full([1], 10), each, ramps.spread_over(each), each.new_ones(basis.sizes[3])]
    white = Whitening.of(basis, torch.cat(sds))
    columns = white.columns(basis.expand(rows.x, engine))
    parts = engine.tensor(np.repeat(np.arange(5), basis.sizes))
    weights = white.basis_weights(_regress(columns, engine.tensor(rows.treated).double(), parts))
    sampled = rows.treated.mean()
    weights[0] += np.log(treated_share / (1 - treated_share) * (1 - sampled) / sampled)
    return Propensity(basis, weights)


def _regress(columns: Tensor, treated: Tensor, parts: Tensor) -> Tensor:
    """Newton steps, each followed by MacKay's update of the penalty on each part but the first."""
    weights, penalties = columns.new_zeros(len(parts)), columns.new_ones(len(parts))
    members = functional.one_hot(parts).double()

    def cost(candidate: Tensor) -> float:
        misfit = functional.binary_cross_entropy_with_logits(
            columns @ candidate, treated, reduction="sum"
        )
        return float(misfit + penalties @ candidate.square() / 2)

    for _ in range(_STEPS):
        chance = (columns @ weights).sigmoid()
        curvature = columns.T @ (columns * (chance * (1 - chance))[:, None]) + penalties.diag()
        covariance = torch.cholesky_inverse(torch.linalg.cholesky(curvature))
        step = covariance @ (columns.T @ (treated - chance) - penalties * weights)
        before = cost(weights)
        while cost(weights + step) > before + 1e-6:
            step /= 2
        weights = weights + step
        if (columns @ step).square().mean() < 1e-4:
            break
        determined = (1 - penalties * covariance.diagonal()) @ members
        updated = (determined + 0.5) / (weights.square() @ members + 0.05)
        penalties = torch.where(parts > 0, updated[parts], penalties)
    return weights
