"""Runs the attention model's reference formulas on the inputs that its kernels take."""

import numpy as np
import torch
from torch import Tensor

from ..reference import attention_model as formulas
from .attention_inputs import FlatNetwork, Prediction, Steps


@torch.inference_mode(False)
def steps(job: Steps, device: str) -> np.ndarray:
    network, rows, targets, chosen = job.network, job.rows, job.targets, job.batches.ravel()
    arrays = (
        rows.variables[chosen],
        _padded(rows.offsets, rows.tokens, chosen),
        _padded(targets.offsets, targets.states, chosen),
        _padded(targets.offsets, targets.frequencies, chosen),
    )
    # Everything goes to the device before the first step, so that no step waits for the host.
    by_step = [
        tensor.unflatten(0, (-1, len(job.weights))).expand(len(job.rates), *[-1] * tensor.ndim)
        for tensor in _tensors(device, *arrays)
    ]
    state, row_weights, noises = _tensors(device, network.state, job.weights, job.noise)
    heads, losses = formulas.state_tokens(network.architecture.states, device), []
    for step, (variables, parents, seen, shares) in enumerate(zip(*by_step, strict=True)):
        with torch.enable_grad(), torch.autocast(state.device.type, enabled=False):
            flat = state[0].detach().requires_grad_()
            logits = _logits(network, flat, heads, variables, parents, noises[step])
            observed = logits.new_zeros(logits.shape[1:])
            observed.scatter_add_(1, seen.clamp(min=0), shares.clamp(min=0))
            loss = formulas.cross_entropy(logits, observed, row_weights)
            (gradient,) = torch.autograd.grad(loss, flat)
        number = network.steps_done + step + 1
        formulas.adamw(state[:3], gradient, job.optimiser, job.rates[step], number)
        state[3].lerp_(state[0], float(job.average_shares[step]))
        losses.append(loss.detach())
    network.state = state.cpu().numpy()
    return torch.stack(losses).double().cpu().numpy()


def predict(job: Prediction, device: str) -> np.ndarray:
    network, rows = job.network, job.rows
    parents = _padded(rows.offsets, rows.tokens, np.arange(len(rows.variables)))
    heads = formulas.state_tokens(network.architecture.states, device)
    flat, variables, read, noise = _tensors(
        device, network.average, rows.variables, parents, job.noise
    )
    with torch.no_grad(), torch.autocast(flat.device.type, enabled=False):
        logits = _logits(network, flat, heads, variables, read, noise)
    means = logits.double().softmax(-1).mean(0).cpu().numpy()
    return means[np.arange(means.shape[1]) < job.widths[:, None]]


def _logits(
    network: FlatNetwork,
    flat: Tensor,
    heads: tuple[Tensor, Tensor],
    variables: Tensor,
    parents: Tensor,
    noise: Tensor,
) -> Tensor:
    lengths = np.diff([0, *network.ends, len(flat)]).tolist()
    pieces = zip(network.shapes.items(), flat.split(lengths), strict=False)
    weights = {name: piece.view(shape) for (name, shape), piece in pieces}
    return formulas.family_logits(
        network.architecture, weights, heads, variables, parents, noise.transpose(0, 1)
    )


def _tensors(device: str, *arrays: np.ndarray) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in arrays]


def _padded(offsets: np.ndarray, items: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The chosen lists as a matrix, padded with -1."""
    starts, lengths = offsets[chosen], offsets[chosen + 1] - offsets[chosen]
    slots = np.arange(lengths.max())
    is_real = slots < lengths[:, None]
    return np.where(is_real, items[(starts[:, None] + slots) * is_real], -1)
