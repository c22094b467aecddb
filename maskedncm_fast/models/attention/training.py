"""Trains and reads the attention model on rows of (variable, parents' states)."""

import math
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ... import _native
from ..._core.backend import ChosenBackend
from ...ops._masked_attention import masked_attention
from ...reference import attention_model as parts
from .network import AttentionNCM

_MOST_TOKENS_AT_ONCE = 2**14  # bounds the memory of a pass, and the wait for Ctrl-C
_MOST_READS_AT_ONCE = 2**22  # of a parent's token by a row: that wait, when the parents are many


@dataclass(frozen=True)
class Rows:
    """Row r is `variables[r]`, reading the value tokens from `offsets[r]` to `offsets[r + 1]`."""

    variables: np.ndarray
    offsets: np.ndarray
    tokens: np.ndarray

    def part(self, start: int, stop: int) -> "Rows":
        offsets = self.offsets[start : stop + 1]
        tokens = self.tokens[offsets[0] : offsets[-1]]
        return Rows(self.variables[start:stop], offsets - offsets[0], tokens)


@dataclass(frozen=True)
class Targets:
    """Row r's observed states and their float32 frequencies lie from `offsets[r]` on."""

    offsets: np.ndarray
    states: np.ndarray
    frequencies: np.ndarray


class Trainer:
    """Holds a network's parameters flat, beside AdamW's moments. `finish` writes them back."""

    def __init__(self, network: AttentionNCM, backend: ChosenBackend, device: str) -> None:
        self.network, self.model = network, network.architecture
        self.backend, self.device = backend, device
        self.is_fused = backend == "native" and device == "cpu"
        self.shapes = parts.parameter_shapes(self.model)
        self.lengths = [math.prod(shape) for shape in self.shapes.values()]
        self.lengths.append(-sum(self.lengths) % 16)  # whole vectors, for the kernel
        self.state_offsets = np.fromiter(accumulate(self.model.states, initial=0), np.int64)
        state = np.zeros((3, sum(self.lengths)), np.float32)
        flat = [network.get_parameter(name).detach().cpu().numpy() for name in self.shapes]
        np.concatenate(flat, axis=None, out=state[0, : sum(self.lengths[:-1])])
        with torch.inference_mode(False):
            self.state = torch.from_numpy(state).to(device)
        self.steps_done = 0

    def run(
        self,
        rows: Rows,
        targets: Targets,
        batches: np.ndarray,
        weights: np.ndarray,
        noise: np.ndarray,
        optimiser: tuple[float, float, float, float],
        rates: np.ndarray,
    ) -> np.ndarray:
        """Takes one step for each rate, and returns the losses.

        Args:
            batches: [steps, slots] of rows, or [slots] for every step.
            weights: [slots] of float32, each multiplying a row's cross-entropy.
            noise: [steps, variables, draws, noise size] of float32.
            optimiser: AdamW's two betas, its epsilon and its weight decay.
        """
        losses = np.empty(len(rates))
        if self.is_fused:
            observed = (targets.offsets, targets.states, targets.frequencies)
            fixed = (*self._described(rows, noise), *observed, self.state)
            reads = np.diff(rows.offsets)[batches].sum() * noise.shape[-2] * self.model.blocks
            reads *= len(rates) if batches.ndim == 1 else 1
            size = max(1, len(rates) * _MOST_READS_AT_ONCE // max(int(reads), 1))
            for start in range(0, len(rates), size):
                own = slice(start, start + size)
                inputs = (batches if batches.ndim == 1 else batches[own], weights, noise[own])
                settings = (np.array(optimiser), rates[own], self.steps_done + start)
                _native.call("attention_steps", *fixed, *inputs, *settings, losses[own])
        else:
            losses[:] = self._run_in_torch(rows, targets, batches, weights, noise, optimiser, rates)
        self.steps_done += len(rates)
        return losses

    def probabilities(self, rows: Rows, noise: np.ndarray) -> np.ndarray:
        """Each row's distribution, end to end, averaged over noise [variables, draws, size]."""
        size = max(1, _MOST_TOKENS_AT_ONCE // noise.shape[1])
        pieces = (rows.part(start, start + size) for start in range(0, len(rows.variables), size))
        return np.concatenate([self._probabilities(piece, noise) for piece in pieces])

    def finish(self) -> AttentionNCM:
        trained = self._weights(self.state[0].cpu())
        for name, parameter in self.network.named_parameters():
            parameter.data = trained[name].clone()
        return self.network

    def _probabilities(self, rows: Rows, noise: np.ndarray) -> np.ndarray:
        sizes = np.diff(self.state_offsets)[rows.variables]
        if self.is_fused:
            found = np.empty(sizes.sum())
            inputs = (*self._described(rows, noise), self.state[0], noise)
            _native.call("attention_probabilities", *inputs, found)
            return found
        parents = _padded(rows.offsets, rows.tokens, np.arange(len(sizes)))
        heads = parts.state_tokens(self.model.states, self.device)
        with torch.no_grad(), torch.autocast(self.state.device.type, enabled=False):
            logits = self._logits(
                self.state[0], heads, *self._tensors(rows.variables, parents, noise)
            )
        means = logits.double().softmax(-1).mean(0).cpu().numpy()
        return means[np.arange(means.shape[1]) < sizes[:, None]]

    @torch.inference_mode(False)
    def _run_in_torch(
        self,
        rows: Rows,
        targets: Targets,
        batches: np.ndarray,
        weights: np.ndarray,
        noise: np.ndarray,
        optimiser: tuple[float, float, float, float],
        rates: np.ndarray,
    ) -> list[float]:
        chosen = batches.ravel()
        states = _padded(targets.offsets, targets.states, chosen)
        frequencies = _padded(targets.offsets, targets.frequencies, chosen)
        arrays = (
            rows.variables[chosen],
            _padded(rows.offsets, rows.tokens, chosen),
            states,
            frequencies,
        )
        # Everything goes to the device before the first step, so that no step waits for the host.
        by_step = [
            tensor.unflatten(0, (-1, len(weights))).expand(len(rates), *[-1] * tensor.ndim)
            for tensor in self._tensors(*arrays)
        ]
        row_weights, noises = self._tensors(weights, noise)
        heads, losses = parts.state_tokens(self.model.states, self.device), []
        for step, (variables, parents, seen, shares) in enumerate(zip(*by_step, strict=True)):
            with torch.enable_grad(), torch.autocast(self.state.device.type, enabled=False):
                flat = self.state[0].detach().requires_grad_()
                logits = self._logits(flat, heads, variables, parents, noises[step])
                observed = logits.new_zeros(logits.shape[1:])
                observed.scatter_add_(1, seen.clamp(min=0), shares.clamp(min=0))
                loss = parts.cross_entropy(logits, observed, row_weights)
                (gradient,) = torch.autograd.grad(loss, flat)
            parts.adamw(self.state, gradient, optimiser, rates[step], self.steps_done + step + 1)
            losses.append(loss.detach())
        return torch.stack(losses).tolist()

    def _logits(
        self,
        flat: Tensor,
        heads: tuple[Tensor, Tensor],
        variables: Tensor,
        parents: Tensor,
        noise: Tensor,
    ) -> Tensor:
        attend = masked_attention if self.backend == "native" else None
        draws = noise.transpose(0, 1)
        return parts.family_logits(
            self.model, self._weights(flat), heads, variables, parents, draws, attend
        )

    def _weights(self, flat: Tensor) -> dict[str, Tensor]:
        pieces = zip(self.shapes.items(), flat.split(self.lengths), strict=False)
        return {name: piece.view(shape) for (name, shape), piece in pieces}

    def _tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in arrays]

    def _described(self, rows: Rows, noise: np.ndarray) -> tuple[np.ndarray, ...]:
        m = self.model
        shape = (m.width, m.blocks, m.heads, m.hidden, m.noise_size, m.noise_width, noise.shape[-2])
        return np.array(shape), self.state_offsets, rows.variables, rows.offsets, rows.tokens


def _padded(offsets: np.ndarray, items: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The chosen lists as a matrix, padded with -1."""
    starts, lengths = offsets[chosen], offsets[chosen + 1] - offsets[chosen]
    slots = np.arange(lengths.max())
    is_real = slots < lengths[:, None]
    return np.where(is_real, items[(starts[:, None] + slots) * is_real], -1)
