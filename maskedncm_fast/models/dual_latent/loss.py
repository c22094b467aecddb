"""The loss of `DualLatentVAE`: Equations 3 to 11 of its paper."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from ... import ops
from ..._core.backend import Backend
from ..._core.errors import InputError, check_real
from .network import DualLatentVAE, VAEOutput


@dataclass(frozen=True)
class MixedGraphWeights:
    """The λ of each term in Equation 6. The defaults are Table 9's for FC."""

    cycle: float = 1.0
    bow: float = 5.0
    directed_entropy: float = 0.005
    bidirected_entropy: float = 0.01
    asymmetry: float = 0.05
    symmetry: float = 0.5
    directed_sparsity: float = 0.001
    bidirected_sparsity: float = 0.02

    def __post_init__(self) -> None:
        for name in MIXED_GRAPH_TERMS:
            check_real(name, getattr(self, name))


MIXED_GRAPH_TERMS = tuple(field.name for field in fields(MixedGraphWeights))
LOSS_TERMS = (
    "loss",
    "reconstruction",
    "directed_kl",
    "bidirected_kl",
    "causal",
    *MIXED_GRAPH_TERMS,
)


def dual_latent_loss(
    model: DualLatentVAE,
    x: Tensor,
    output: VAEOutput,
    *,
    kl_weight: float | Tensor = 1.5,
    causal_weight: float = 1.0,
    weights: MixedGraphWeights | None = None,
    backend: Backend = "auto",
) -> dict[str, Tensor]:
    """Equation 3 under the key "loss", and each of its terms, unweighted, under its own.

    `output` is `model(x)`. The squared error and the KL terms are summed over columns and
    averaged over rows.
    """
    if x.shape != output.reconstruction.shape:
        raise InputError(
            f"`x` has shape {tuple(x.shape)}, but its reconstruction has "
            f"{tuple(output.reconstruction.shape)}. Pass the rows that gave `output`."
        )
    terms = {
        "reconstruction": (x - output.reconstruction).square().sum(-1).mean(),
        "directed_kl": _kl(output.directed_mean, output.directed_log_variance),
        "bidirected_kl": _kl(output.bidirected_mean, output.bidirected_log_variance),
        **mixed_graph_loss(model.directed, model.bidirected, weights, backend=backend),
    }
    loss = terms["reconstruction"] + kl_weight * (terms["directed_kl"] + terms["bidirected_kl"])
    return {"loss": loss + causal_weight * terms["causal"] if causal_weight else loss, **terms}


def mixed_graph_loss(
    directed: Tensor,
    bidirected: Tensor,
    weights: MixedGraphWeights | None = None,
    *,
    backend: Backend = "auto",
) -> dict[str, Tensor]:
    """Equation 6 under the key "causal", and Equations 7 to 11, unweighted, under their own."""
    if directed.dim() != 2 or directed.shape != bidirected.shape:
        raise InputError(
            f"`directed` has shape {tuple(directed.shape)} and `bidirected` "
            f"{tuple(bidirected.shape)}. They must be square matrices of one size."
        )
    weights = weights or MixedGraphWeights()
    terms = {
        "cycle": ops.acyclicity(directed, backend=backend).abs(),
        "bow": directed.square().mean() * bidirected.square().mean(),
        "directed_entropy": _entropy(directed),
        "bidirected_entropy": _entropy(bidirected),
        "asymmetry": (directed * directed.T).abs().sum(),
        "symmetry": (bidirected - bidirected.T).square().sum(),
        "directed_sparsity": directed.abs().sum(),
        "bidirected_sparsity": bidirected.abs().sum(),
    }
    weighted = [weight * term for name, term in terms.items() if (weight := getattr(weights, name))]
    return {"causal": sum(weighted, directed.new_zeros(())), **terms}


def _kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    return 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).sum(-1).mean()


def _entropy(matrix: Tensor) -> Tensor:
    tiny = torch.finfo(matrix.dtype).tiny
    shares = matrix.abs() / matrix.abs().sum().clamp(min=tiny)
    return -(shares * shares.clamp(min=tiny).log()).sum()
