"""AdamW steps that fit each variable's MLP to count tables."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .random import random_uniforms

_MOMENTUM, _MEMORY, _EPSILON, _WEIGHT_DECAY = 0.9, 0.999, 1e-8, 0.01


def feedforward_steps(
    states: Tensor,
    inputs: Tensor,
    family_offsets: Tensor,
    row_offsets: Tensor,
    reads: Tensor,
    shares: Tensor,
    entropies: Tensor,
    cumulative: Tensor,
    units: int,
    layers: int,
    batch: int,
    seed: int,
    rates: Tensor,
    done: int,
    state: Tensor,
    losses: Tensor,
) -> None:
    """Advance `state` and fill `losses`. The kernel's file describes the arguments."""
    first_parameter = first_share = 0
    for variable, families in enumerate(pairwise(family_offsets.tolist())):
        size, (first, end) = int(states[variable]), (int(row_offsets[f]) for f in families)
        widths = [int(inputs[variable]), *[units] * layers, -(-size // 16) * 16]
        shapes = [(into + 1, out) for into, out in pairwise(widths)]
        counts = [rows * columns for rows, columns in shapes]
        value, mean, square = state[:, first_parameter : first_parameter + sum(counts)]
        targets = shares[first_share : first_share + (end - first) * size].view(-1, size)
        first_parameter, first_share = first_parameter + sum(counts), first_share + targets.numel()

        for step, rate in enumerate(rates.tolist()):
            with torch.enable_grad():
                parameters = value.clone().requires_grad_()
                mlp = [p.view(s) for p, s in zip(parameters.split(counts), shapes, strict=True)]
                loss = 0 * parameters.sum()
                for family in range(*families):
                    rows, weights = _rows(family, row_offsets, cumulative, batch, seed, done + step)
                    log_shares = _log_probabilities(mlp, reads[rows], size)
                    cross_entropies = -(targets[rows - first] * log_shares).sum(1)
                    loss = loss + weights @ (cross_entropies - entropies[rows])
                (gradient,) = torch.autograd.grad(loss, parameters)
            losses[variable, step], number = loss.detach(), done + step + 1
            mean.lerp_(gradient, 1 - _MOMENTUM)
            square.lerp_(gradient.square(), 1 - _MEMORY)
            spread = (square / (1 - _MEMORY**number)).sqrt() + _EPSILON
            value.mul_(1 - rate * _WEIGHT_DECAY)
            value.addcdiv_(mean, spread, value=-rate / (1 - _MOMENTUM**number))


def _rows(
    family: int, row_offsets: Tensor, cumulative: Tensor, batch: int, seed: int, step: int
) -> tuple[Tensor, Tensor]:
    """A family's rows and their weights: all of them, or one from each slice of equal weight."""
    first, end = row_offsets[family : family + 2].tolist()
    totals = cumulative[first:end].numpy()
    if end - first <= batch:
        rows, weights = np.arange(end - first), np.diff(totals, prepend=0)
    else:
        slices = np.arange(batch)
        spots = (slices + random_uniforms(seed, step, family * batch + slices)) / batch
        rows, weights = np.searchsorted(totals[:-1], spots), np.full(batch, 1 / batch)
    return torch.from_numpy(first + rows), torch.from_numpy(weights)


def _log_probabilities(mlp: list[Tensor], reads: Tensor, states: int) -> Tensor:
    first, *others = mlp
    # A spare place reads row -1, but with a sign of zero.
    x = (first[reads.abs() - 1] * reads.sign()[..., None]).sum(1) + first[-1]
    for layer in others:
        x = x.relu() @ layer[:-1] + layer[-1]
    logits = pad(2 * x[:, :1], (1, 0)) if states == 2 else x[:, :states]
    return logits.log_softmax(1)
