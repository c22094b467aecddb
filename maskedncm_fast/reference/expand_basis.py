"""The functions of the covariates that `effect` regresses on."""

import torch
from torch import Tensor


def expand_basis(
    x: Tensor,
    source: Tensor,
    start: Tensor,
    slope: Tensor,
    pairs: Tensor,
    cuts: Tensor,
    scale: Tensor,
    landmarks: Tensor,
) -> Tensor:
    """For each row: a one, the row, ramps and jumps from 0 to 1, and bumps at the landmarks."""
    ramps = ((x[:, source] - start) * slope).clamp(0, 1)
    jumps = (x[:, pairs] > cuts).all(-1).to(x.dtype)
    bumps = gaussian_kernel(x * scale, landmarks)
    return torch.cat([x.new_ones(len(x), 1), x, ramps, jumps, bumps], 1)


def gaussian_kernel(a: Tensor, b: Tensor) -> Tensor:
    """exp(-|a[i] - b[j]|^2 / 2)."""
    halves = a.square().sum(1, keepdim=True) / 2 + b.square().sum(1) / 2
    return halves.addmm_(a, b.T, beta=-1).clamp_(max=0).exp_()
