"""Definition 3 of "Neural Causal Models Under Markov Equivalence", as the plain loop."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._valuation.arguments import ValuationInputs, prepare
from ..._valuation.plan import ValuationPlan


class Structure(NamedTuple):
    """What the loop needs of a plan. It never looks at the schedule."""

    widths: Sequence[int]
    output: Sequence[str]
    depth: int
    support: Tensor  # [G, n, n]
    intervened: Tensor  # [G, n]
    wanted: Tensor  # [G, n]
    turns: Tensor | None  # [G, n, 2]: the range of rounds, from 0, in which a variable changes

    @classmethod
    def of(cls, plan: ValuationPlan) -> "Structure":
        return cls(*(getattr(plan, name) for name in cls._fields))


def synchronous_valuation(
    noise: Tensor,
    mask: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    *,
    plan: ValuationPlan | None = None,
    depth: int | None = None,
    do: Mapping[int, Any] | None = None,
    start: Tensor | None = None,
    logit_noise: Tensor | None = None,
    activation: str = "relu",
    rounded: bool = False,
) -> Tensor:
    """Every variable in every round. See `ops.synchronous_valuation` for the arguments."""
    plan, batch, shape = prepare(
        noise, mask, weights, biases, plan, depth, do, start, logit_noise, activation
    )
    return run_rounds(Structure.of(plan), batch, weights, biases, activation, rounded).view(shape)


def run_rounds(
    structure: Structure,
    batch: ValuationInputs,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    activation: str,
    rounded: bool,
) -> Tensor:
    noise, mask, start, fixed, logit_noise, worlds = batch
    entries, samples = noise.shape[:2]
    layout = _Layout(structure.widths, structure.output, noise.device)
    owner, columns = layout.owner, len(layout.owner)
    activate = torch.relu if activation == "relu" else torch.tanh

    # Scaling the weights that read a variable is the same as scaling the variable.
    shares = torch.where(structure.support[worlds], mask, 0)[:, owner].mT  # [B, n, C]
    reading = (weights[0][..., :columns] * shares[:, :, None]).flatten(1, 2)  # [B, n * H, C]
    from_noise = weights[0][..., columns:] @ noise.permute(0, 2, 3, 1) + biases[0][..., None]
    last, last_bias = weights[-1][layout.padded], biases[-1][layout.padded, None]
    if logit_noise is not None:
        last_bias = last_bias + logit_noise.mT[:, layout.padded]

    values = noise.new_zeros(entries, columns, samples) if start is None else start.mT
    for done in range(structure.depth):
        earlier = values
        hidden = torch.baddbmm(from_noise.flatten(1, 2), reading, values).view(from_noise.shape)
        hidden = activate(hidden)
        for weight, bias in zip(weights[1:-1], biases[1:-1], strict=True):
            hidden = activate(weight @ hidden + bias[..., None])
        values = layout.squash(last @ hidden + last_bias, rounded)[:, owner, layout.place]
        held = 0 if fixed is None else fixed.mT
        values = torch.where(structure.intervened[worlds][:, owner, None], held, values)
        if structure.turns is not None:
            begin, end = structure.turns[worlds][:, owner, None].unbind(-1)
            values = torch.where((begin <= done) & (done < end), values, earlier)
    return torch.where(structure.wanted[worlds][:, owner, None], values, 0).mT.contiguous()


class _Layout:
    """Variables side by side as columns, and padded to [n, widest] for batched products."""

    def __init__(self, widths: Sequence[int], output: Sequence[str], device: torch.device) -> None:
        def tensor(values: Any) -> Tensor:
            return torch.tensor(values, device=device)

        self.owner = tensor([i for i, width in enumerate(widths) for _ in range(width)])
        self.place = tensor([place for width in widths for place in range(width)])
        sizes, places = tensor(widths)[:, None], torch.arange(max(widths), device=device)
        self.real = (places < sizes)[..., None]
        self.padded = sizes.cumsum(0) - sizes + torch.minimum(places, sizes - 1)
        self.uses = {
            kind: tensor([own == kind for own in output])[:, None, None]
            for kind in dict.fromkeys(output)
        }

    def squash(self, logits: Tensor, rounded: bool) -> Tensor:
        """[B, n, widest, S] logits to values."""
        values = logits
        for kind, used in self.uses.items():
            if kind == "identity":
                continue
            if kind == "softmax":
                scores = logits.masked_fill(~self.real, -torch.inf)
                soft = scores.softmax(-2)
            else:
                soft = logits.sigmoid() if kind == "sigmoid" else logits.tanh()
            if rounded:
                if kind == "softmax":
                    hard = torch.zeros_like(soft).scatter(-2, scores.argmax(-2, keepdim=True), 1)
                else:
                    hard = torch.where(logits > 0, 1, 0 if kind == "sigmoid" else -1)
                soft = hard + (soft - soft.detach())
            values = torch.where(used, soft, values)
        return values
