"""A feed-forward network's conditional distributions, by variable name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ..._core.run import Run
from ...inference.mechanisms import Family
from ...models.feedforward.network import FeedForwardNCM
from .config import NetworkConfig

_NOISE_DRAWS = 2048  # behind each row of a table, for a network without a likelihood
_VALUES_PER_CALL = 2**22


@dataclass(frozen=True, eq=False)
class NamedNetwork:
    """A network, and the names of its variables in order."""

    module: FeedForwardNCM
    variables: tuple[str, ...]

    @staticmethod
    def untrained(
        sizes: Mapping[str, int], config: NetworkConfig, run: Run, seed: int
    ) -> "NamedNetwork":
        gumbel = config.loss == "likelihood"
        module = FeedForwardNCM(
            list(sizes.values()),
            hidden=[config.hidden_width] * config.hidden_layers,
            noise_width=0 if gumbel else config.noise_width,
            gumbel=gumbel,
            backend=run.backend,
            seed=seed,
        )
        return NamedNetwork(module.to(run.device), tuple(sizes))

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels on the CPU, since a process pool would only lend a worker's GPU memory."""
        module = self.module
        if not module.owner.is_cpu:
            module = FeedForwardNCM(**module.arguments())
            module.load_state_dict(self.module.state_dict())
        return NamedNetwork, (module, self.variables)

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.variables)}

    def tensor(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        """`values` on the network's device."""
        return torch.as_tensor(values, dtype=dtype, device=self.module.owner.device)

    def adjacency(self, families: Iterable[Family]) -> np.ndarray:
        matrix = np.zeros((len(self.index), len(self.index)), np.float32)
        for child, parents in families:
            matrix[[self.index[parent] for parent in parents], self.index[child]] = 1
        return matrix

    def numbered(self, do: Mapping[str, int]) -> dict[int, int]:
        return {self.index[name]: code for name, code in do.items()}

    def columns_of(self, name: str) -> range:
        """A variable's columns among the values."""
        return range(*self.module.columns[self.index[name] : self.index[name] + 2])

    def probabilities(self, family: Family, parent_codes: np.ndarray) -> np.ndarray:
        """[rows, states], for `parent_codes` of shape [parents, rows]."""
        if not self.module.gumbel:
            return self._shares_of_noise(family, parent_codes)
        child, parents = family
        first, *hidden, last = self._layers_of(child)
        table = np.empty((parent_codes.shape[1], self.module.states[self.index[child]]))
        stride = max(_VALUES_PER_CALL // 16 // max(len(first[1]), table.shape[1]), 1)
        # Each state of a parent adds one row to the first layer's sum.
        added = [first[0].T[self.columns_of(parent)] for parent in parents]
        added = [
            np.concatenate([-own, own]) if self._is_binary(parent) else own
            for parent, own in zip(parents, added, strict=True)
        ]
        for start in range(0, len(table), stride):
            rows = table[start : start + stride]
            x = np.tile(first[1], (len(rows), 1))
            for own, codes in zip(added, parent_codes[:, start : start + stride], strict=True):
                x += own.take(codes, axis=0)
            for weight, bias in (*hidden, last):
                x = np.maximum(x, 0) @ weight.T + bias
            logits = np.hstack([-x, x]) if self._is_binary(child) else x
            rows[:] = softmax(logits.astype(float), axis=1)
        return table

    def _is_binary(self, name: str) -> bool:
        return self.module.states[self.index[name]] == 2

    def _layers_of(self, name: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """One variable's weights and biases, on the CPU."""
        module, columns = self.module, self.columns_of(name)
        parts = [*[self.index[name]] * len(module.hidden), slice(columns.start, columns.stop)]
        return [
            (weight.detach()[part].cpu().numpy(), bias.detach()[part].cpu().numpy())
            for weight, bias, part in zip(module.weights, module.biases, parts, strict=True)
        ]

    @torch.no_grad()
    def _shares_of_noise(self, family: Family, parent_codes: np.ndarray) -> np.ndarray:
        """How often each state wins, for a network without a likelihood."""
        network, child = self.module, self.index[family[0]]
        size = network.states[child]
        mask = self.tensor(self.adjacency([family]))
        plan = network.likelihood_plan(mask, wanted=[child])
        noise = self._noise_draws()
        stride = max(_VALUES_PER_CALL // (len(noise) * network.columns[-1]), 1)
        table = np.empty((parent_codes.shape[1], size))
        for first in range(0, len(table), stride):
            codes = np.zeros((len(table[first : first + stride]), len(self.index)), np.int64)
            codes[:, [self.index[p] for p in family[1]]] = parent_codes[:, first : first + stride].T
            values = network.encode(self.tensor(codes)).repeat_interleave(len(noise), 0)
            logits = network.logits(values, mask, plan, noise.repeat(len(codes), 1, 1))
            scores = torch.nn.functional.pad(logits, (0, 1))[
                :, network.slots[child, :size]
            ].double()
            shares = torch.zeros_like(scores).scatter_(1, scores.argmax(1, keepdim=True), 1)
            shares = (shares + 0 * scores).view(len(codes), -1, size).mean(1)  # keeps NaN
            table[first : first + stride] = shares.cpu().numpy()
        return table

    def _noise_draws(self) -> Tensor:
        """[draws, n, K]: evenly spread points, the same in every call."""
        width = self.module.noise_width
        points = torch.quasirandom.SobolEngine(width).draw(_NOISE_DRAWS, dtype=torch.float32)
        return self.tensor(points + 0.5 / _NOISE_DRAWS)[:, None].expand(-1, len(self.index), -1)
