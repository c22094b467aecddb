"""The attention E-NCM as a torch module."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.backend import Backend
from ..._core.container import Saveable
from ..._core.errors import InputError, check_seed, check_whole
from ..._valuation.plan import check_mask_values
from ...ops._dispatch import should_check_values
from ...ops._masked_attention import masked_attention
from ...reference import attention_model as parts
from ...reference.attention_parameters import Architecture
from .initial_weights import initial_weights


class AttentionNCM(nn.Module, Saveable):
    """A masked neural causal model whose mechanisms are Transformer blocks.

    Each variable's noise becomes a token that reads the tokens of its parents' states, and a head
    of its own turns that token into a distribution. One set of weights serves every mask.

    Args:
        states: Each variable's number of states.
        width: The size of a token.
        hidden: The width of a block's feed-forward layer.
        noise_size: How many uniform numbers make up a variable's noise.
        noise_width: The hidden width of each variable's noise embedding.
    """

    tokens: Tensor
    is_real: Tensor

    def __init__(
        self,
        states: Iterable[int],
        *,
        width: int = 32,
        blocks: int = 2,
        heads: int = 4,
        hidden: int = 64,
        noise_size: int = 2,
        noise_width: int = 4,
        seed: int = 0,
    ) -> None:
        super().__init__()
        sizes = (
            [check_whole("states", n, 1) for n in states] if isinstance(states, Iterable) else []
        )
        if not sizes:
            raise InputError(
                f"`states` lists each variable's number of states; it is not {states!r}."
            )
        self.architecture = Architecture(
            tuple(sizes), width, blocks, heads, hidden, noise_size, noise_width
        )
        for name, size in self.arguments().items():
            if name != "states":
                check_whole(name, size, 1)
        if width % heads:
            raise InputError(f"`heads` must divide `width`, but they are {heads} and {width}.")
        for name, drawn in initial_weights(self.architecture, check_seed(seed)).items():
            self.register_parameter(name, nn.Parameter(torch.from_numpy(drawn)))
        for name, table in zip(
            ("tokens", "is_real"), parts.state_tokens(sizes, "cpu"), strict=True
        ):
            self.register_buffer(name, table, persistent=False)

    def arguments(self) -> dict[str, Any]:
        """What builds a module that takes this one's `state_dict()`."""
        return {**asdict(self.architecture), "states": list(self.architecture.states)}

    def forward(
        self,
        values: Tensor,
        mask: Tensor,
        noise: Tensor | None = None,
        *,
        backend: Backend = "auto",
    ) -> Tensor:
        """Each variable's logits given its parents' values, as [rows, variables, most states].

        Args:
            values: [rows, variables] of state numbers.
            mask: [variables, variables], where `[i, j]` lets i cause j. It is boolean, or soft and
                differentiable in [0, 1]. Its diagonal is ignored.
            noise: [rows, variables, noise_size] in [0, 1]. By default, torch draws it.

        States that a variable lacks get minus infinity.
        """
        model, weights = self.architecture, dict(self.named_parameters())
        like = weights["head_bias"]
        self._check(values, mask, noise)
        if noise is None:
            noise = self._noise(len(values), None)
        own = torch.eye(len(model.states), dtype=like.dtype, device=like.device)
        gate = torch.cat([own, mask.T.to(like.dtype) * (1 - own)], 1)
        outside = self._outside(values)
        read = self.tokens[:, 0] + values.long().masked_fill(outside, 0)
        x = parts.embed_noise(weights, noise.to(like.dtype))
        for block, (keys, states) in enumerate(parts.value_keys(model, weights)):
            q, k, v = parts.project(model, weights, block, x)
            k, v = torch.cat([k, keys[read]], 1), torch.cat([v, states[read]], 1)
            q, k, v = (part.transpose(1, 2) for part in (q, k, v))
            mixed = masked_attention(q, k, v, gate=gate, backend=backend)
            x = parts.update(weights, block, x, mixed.transpose(1, 2))
        # Compiled code and a GPU's later steps do not stop to check `values`.
        x = x.masked_fill(outside.any(1)[:, None, None], math.nan)
        return parts.head_logits(weights, x, self.tokens, self.is_real)

    def log_prob(
        self,
        values: Tensor,
        mask: Tensor,
        *,
        draws: int = 1,
        generator: torch.Generator | None = None,
        backend: Backend = "auto",
    ) -> Tensor:
        """Each row's log-likelihood, with every variable's probability averaged over its noise."""
        self._check(values, mask, None)
        repeated = values.long().repeat(check_whole("draws", draws, 1), 1)
        logits = self(repeated, mask, self._noise(len(repeated), generator), backend=backend)
        states = repeated.masked_fill(self._outside(repeated), 0)
        chosen = logits.log_softmax(-1).gather(-1, states[..., None]).view(draws, *values.shape)
        return (chosen.logsumexp(0) - math.log(draws)).sum(-1)

    @torch.no_grad()
    def sample(
        self,
        rows: int,
        mask: Tensor,
        *,
        do: Mapping[int, int] | None = None,
        generator: torch.Generator | None = None,
        backend: Backend = "auto",
    ) -> Tensor:
        """[rows, variables] of states under an acyclic mask, with `do` as {variable: state}."""
        sizes, device = self.architecture.states, self.get_parameter("head_bias").device
        values = torch.zeros(check_whole("rows", rows), len(sizes), dtype=torch.long, device=device)
        self._check(values, mask, None)
        waiting = torch.ones(len(sizes), dtype=torch.bool, device=device)
        for variable, state in (do or {}).items():
            if variable not in range(len(sizes)) or state not in range(sizes[variable]):
                raise InputError(
                    f"`do` sets variable {variable!r} to {state!r}, but variables and their states "
                    f"are numbered from 0, and the numbers of states are {list(sizes)}."
                )
            values[:, variable], waiting[variable] = state, False
        arcs = (mask != 0).fill_diagonal_(False)
        # On a GPU a bad entry may give NaN and no error, and NaN would be drawn as state 0.
        check_mask_values(mask * arcs)
        noise = self._noise(rows, generator)
        uniforms = torch.rand(rows, len(sizes), 1, generator=generator, device=device)
        while waiting.any():
            ready = waiting & ~arcs[waiting].any(0)
            if not ready.any():
                raise InputError("`mask` has a cycle, so there is no order to sample in. Break it.")
            totals = self(values, mask, noise, backend=backend).softmax(-1).cumsum(-1)
            values[:, ready] = (uniforms >= totals / totals[..., -1:]).sum(-1)[:, ready]
            waiting &= ~ready
        return values

    def _noise(self, rows: int, generator: torch.Generator | None) -> Tensor:
        like, model = self.get_parameter("head_bias"), self.architecture
        shape = (rows, len(model.states), model.noise_size)
        return torch.rand(shape, generator=generator, dtype=like.dtype, device=like.device)

    def _outside(self, values: Tensor) -> Tensor:
        return (values < 0) | (values >= self.is_real.sum(1))

    def _check(self, values: Tensor, mask: Tensor, noise: Tensor | None) -> None:
        sizes = self.architecture.states
        n, rows = len(sizes), len(values) if isinstance(values, Tensor) and values.ndim else 0
        expected: dict[str, tuple[Tensor, tuple[int, ...]]]
        expected = {"values": (values, (rows, n)), "mask": (mask, (n, n))}
        if noise is not None:
            expected["noise"] = noise, (rows, n, self.architecture.noise_size)
        for name, (tensor, shape) in expected.items():
            if not isinstance(tensor, Tensor) or tensor.shape != shape:
                found = list(tensor.shape) if isinstance(tensor, Tensor) else type(tensor).__name__
                raise InputError(f"`{name}` must be a tensor of shape {list(shape)}, not {found}.")
        if values.is_floating_point():
            raise InputError("`values` holds state numbers. Pass `values.long()`.")
        if should_check_values("values", values):
            outside = self._outside(values)
            if outside.any():
                variable = int(outside.any(0).nonzero()[0])
                raise InputError(
                    f"`values` is out of range for variable {variable}. Number its states from 0 "
                    f"to {sizes[variable] - 1}."
                )
