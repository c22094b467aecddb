"""The network of "Generative Causal Structure Learning with Dual Latent Spaces and Annealing"."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..._core.container import Saveable
from ..._core.errors import InputError, check_real, check_seed, check_whole

# The widths of the encoder's two hidden layers, then the decoder's.
HIDDEN_WIDTHS = (128, 64, 64, 128)
# Rows that go through the network at once, outside training.
BLOCK_ROWS = 8192
_LEAK = 0.3


class VAEOutput(NamedTuple):
    """The means are those of Equation 1: already multiplied by the trainable matrices."""

    reconstruction: Tensor
    directed_mean: Tensor
    directed_log_variance: Tensor
    bidirected_mean: Tensor
    bidirected_log_variance: Tensor


class DualLatentVAE(nn.Module, Saveable):
    """Algorithm 1's encoder, trainable matrices `directed` and `bidirected`, and decoder.

    It expects standardised rows of `variables` columns. The encoder does not see the `withheld`
    columns, so the decoder learns to predict them. `seed` sets the initial weights.
    """

    visible: Tensor

    def __init__(
        self,
        variables: int,
        latent_size: int = 24,
        *,
        dropout: float = 0.1,
        withheld: Sequence[int] = (),
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.variables = check_whole("variables", variables, 1)
        self.latent_size = check_whole("latent_size", latent_size, 1)
        self.dropout = check_real("dropout", dropout, 0, 0.99)
        self.withheld = [check_whole("withheld", column) for column in withheld]
        if any(column >= variables for column in self.withheld):
            raise InputError(f"`withheld` is {self.withheld}, but columns end at {variables - 1}.")
        visible = torch.ones(variables, dtype=torch.bool, device="cpu")
        visible[self.withheld] = False
        self.register_buffer("visible", visible, persistent=False)

        generator = torch.Generator().manual_seed(check_seed(seed))
        first, second, third, fourth = HIDDEN_WIDTHS
        self.encoder = _layers(generator, variables, first, second, 4 * latent_size)
        self.decoder = _layers(generator, 2 * latent_size, third, fourth, variables)
        square = (latent_size, latent_size)
        self.directed = nn.Parameter(torch.randn(square, generator=generator, device="cpu"))
        self.bidirected = nn.Parameter(torch.randn(square, generator=generator, device="cpu"))

    def arguments(self) -> dict[str, Any]:
        names = ("variables", "latent_size", "dropout", "withheld")
        return {name: getattr(self, name) for name in names}

    def forward(
        self, x: Tensor, *, noise: Tensor | None = None, kept: Sequence[Tensor] | None = None
    ) -> VAEOutput:
        """Encode `[..., variables]` rows, draw both latents, and decode.

        In training mode, torch draws the `[..., 2 * latent_size]` `noise` and the dropout masks
        unless they are given: `kept` is one boolean mask for each hidden layer. In evaluation
        mode there is no dropout, and no noise unless it is given.
        """
        statistics = self.encode(x, kept=kept)
        mean = torch.cat(statistics[0::2], -1)
        if noise is None and self.training:
            noise = torch.randn_like(mean)
        z = mean if noise is None else mean + noise * (0.5 * torch.cat(statistics[1::2], -1)).exp()
        return VAEOutput(self.decode(z, kept=kept), *statistics)

    def encode(
        self, x: Tensor, *, kept: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The guided mean and the log variance of z_D, then those of z_B."""
        _check_width("x", x, self.variables)
        hidden = torch.where(self.visible, x, 0) if self.withheld else x
        for layer in range(2):
            hidden = self._drop(functional.elu(self.encoder[layer](hidden)), kept, layer)
        mean_d, mean_b, log_variance_d, log_variance_b = self.encoder[2](hidden).chunk(4, -1)
        return mean_d @ self.directed, log_variance_d, mean_b @ self.bidirected, log_variance_b

    def decode(self, z: Tensor, *, kept: Sequence[Tensor] | None = None) -> Tensor:
        """Rows from `[..., 2 * latent_size]` latents: z_D, then z_B."""
        _check_width("z", z, 2 * self.latent_size)
        for layer in range(2):
            z = self._drop(functional.leaky_relu(self.decoder[layer](z), _LEAK), kept, 2 + layer)
        return self.decoder[2](z)

    @torch.no_grad()
    def sample(self, rows: int, *, generator: torch.Generator | None = None) -> Tensor:
        """The paper's generator: standard normal latents, decoded without dropout."""
        shape = (check_whole("rows", rows), 2 * self.latent_size)
        z = torch.randn(shape, generator=generator, device=generator.device if generator else None)
        return self.decode(z.to(self.directed), kept=())

    def _drop(self, hidden: Tensor, kept: Sequence[Tensor] | None, layer: int) -> Tensor:
        if kept is None:
            return functional.dropout(hidden, self.dropout, self.training)
        return hidden * kept[layer] / (1 - self.dropout) if kept else hidden


def _layers(generator: torch.Generator, *widths: int) -> nn.ModuleList:
    """Glorot weights and zero biases, drawn without touching torch's global generator."""
    layers = nn.ModuleList()
    for inputs, outputs in pairwise(widths):
        layer = nn.Linear(inputs, outputs, device="meta")
        weight = torch.empty(outputs, inputs, device="cpu")
        nn.init.xavier_uniform_(weight, generator=generator)
        layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(weight.new_zeros(outputs))
        layers.append(layer)
    return layers


def _check_width(name: str, rows: Tensor, width: int) -> None:
    if not isinstance(rows, Tensor) or rows.shape[-1:] != (width,):
        found = f"shape {tuple(rows.shape)}" if isinstance(rows, Tensor) else type(rows).__name__
        raise InputError(f"`{name}` must be a tensor of shape [..., {width}], not {found}.")
