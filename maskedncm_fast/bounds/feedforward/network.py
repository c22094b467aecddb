"""A feed-forward network's conditional distributions, by variable name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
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

    @torch.no_grad()
    def probabilities(self, family: Family, parent_codes: np.ndarray) -> np.ndarray:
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
            if network.gumbel:
                shares = scores.softmax(-1)
            else:
                shares = torch.zeros_like(scores).scatter_(1, scores.argmax(1, keepdim=True), 1)
                shares = (shares + 0 * scores).view(len(codes), -1, size).mean(1)  # keeps NaN
            table[first : first + stride] = shares.cpu().numpy()
        return table

    def _noise_draws(self) -> Tensor:
        """[draws, n, K]: evenly spread points, the same in every call."""
        width = self.module.noise_width
        if width == 0:
            return self.tensor(np.zeros((1, len(self.index), 0), np.float32))
        points = torch.quasirandom.SobolEngine(width).draw(_NOISE_DRAWS, dtype=torch.float32)
        return self.tensor(points + 0.5 / _NOISE_DRAWS)[:, None].expand(-1, len(self.index), -1)
