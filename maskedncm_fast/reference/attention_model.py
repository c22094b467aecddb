"""The attention E-NCM of section 4.2 of "Neural Causal Models Under Markov Equivalence".

`dense_logits` is the paper's form, with 2n tokens for each row of data. `family_logits` is the same
function on rows of (variable, parents' states), which is what the fused kernel computes.
"""

import math
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .attention_parameters import Architecture

Weights = Mapping[str, Tensor]


def state_tokens(states: Sequence[int], device: torch.device | str) -> tuple[Tensor, Tensor]:
    """Each variable's value tokens and head rows, [variables, most states], and which are real."""
    sizes = torch.tensor(states, device=device)
    state = torch.arange(max(states), device=device)
    is_real = state < sizes[:, None]
    return ((sizes.cumsum(0) - sizes)[:, None] + state) * is_real, is_real


def dense_logits(
    model: Architecture, weights: Weights, values: Tensor, noise: Tensor, mask: Tensor
) -> Tensor:
    """[rows, n, most states], for values [rows, n], noise [rows, n, size] and an adjacency mask."""
    n = len(model.states)
    tokens, is_real = state_tokens(model.states, values.device)
    x = torch.cat(
        [embed_noise(weights, noise), weights["value_embedding"][tokens[:, 0] + values]], 1
    )
    gate = torch.eye(2 * n, dtype=x.dtype, device=x.device) + F.pad(mask.T.to(x), (n, 0, 0, n))
    bias = torch.where(gate > 0, torch.where(gate > 0, gate, 1).log(), -math.inf)
    for block in range(model.blocks):
        q, k, v = (part.transpose(1, 2) for part in project(model, weights, block, x))
        mixed = F.scaled_dot_product_attention(q, k, v, bias)
        x = update(weights, block, x, mixed.transpose(1, 2))
    return head_logits(weights, x[:, :n], tokens, is_real)


def family_logits(
    model: Architecture,
    weights: Weights,
    heads: tuple[Tensor, Tensor],
    variables: Tensor,
    parents: Tensor,
    noise: Tensor,
) -> Tensor:
    """[draws, rows, most states].

    Args:
        heads: What `state_tokens` gives.
        variables: [rows].
        parents: [rows, most parents] of value tokens, padded with -1.
        noise: [draws, variables, size].
    """
    x = embed_noise(weights, noise).index_select(1, variables)
    readable = F.pad(parents >= 0, (1, 0), value=True)[:, None, None, :]
    listed = parents.clamp(min=0)
    for block, (keys, values) in enumerate(value_keys(model, weights)):
        q, k, v = (part.unsqueeze(-2) for part in project(model, weights, block, x))
        k, v = (
            torch.cat([own, _rows_of(others, listed).expand(len(x), -1, -1, -1, -1)], -2)
            for own, others in ((k, keys), (v, values))
        )
        x = update(weights, block, x, _attend_alone(q, k, v, readable).squeeze(-2))
    return head_logits(weights, x, heads[0][variables], heads[1][variables])


def cross_entropy(logits: Tensor, frequencies: Tensor, row_weights: Tensor) -> Tensor:
    """Of the probabilities averaged over draws, which are the first dimension of `logits`."""
    # Padding is at minus infinity, whose log-sum-exp has no gradient.
    log_probabilities = logits.log_softmax(-1).clamp(min=-1e30)
    averaged = log_probabilities.logsumexp(0) - math.log(len(logits))
    return -(row_weights * (frequencies * averaged).sum(-1)).sum()


def adamw(
    state: Tensor, gradient: Tensor, settings: Sequence[float], rate: float, step: int
) -> None:
    """Updates `state`, whose rows are the parameters and the two moments."""
    (parameters, first, second), (beta1, beta2, epsilon, decay) = state, settings
    first.lerp_(gradient, 1 - beta1)
    second.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    root = math.sqrt(1 - beta2**step)
    stride = rate * root / (1 - beta1**step)
    parameters.mul_(1 - rate * decay).addcdiv_(
        first, second.sqrt().add_(epsilon * root), value=-stride
    )


def embed_noise(weights: Weights, noise: Tensor) -> Tensor:
    """Each variable's own MLP, on noise of shape [rows, variables, size]."""
    centred = (2 * noise - 1).transpose(0, 1)
    hidden = torch.baddbmm(weights["noise_in_bias"][:, None], centred, weights["noise_in_weight"])
    out = torch.baddbmm(
        weights["noise_out_bias"][:, None], hidden.relu(), weights["noise_out_weight"]
    )
    return out.transpose(0, 1)


def value_keys(model: Architecture, weights: Weights) -> list[tuple[Tensor, Tensor]]:
    """Each block's keys and values for every (variable, state). Such a token reads only itself."""
    x, found = weights["value_embedding"], []
    for block in range(model.blocks):
        _, k, v = project(model, weights, block, x)
        found.append((k, v))
        if block + 1 < model.blocks:
            x = update(weights, block, x, v)
    return found


def project(model: Architecture, weights: Weights, block: int, x: Tensor) -> tuple[Tensor, ...]:
    """Queries, keys and values, each [..., heads, head size]."""
    qkv = _normalised(x, weights["attention_norm"][block]) @ weights["qkv_weight"][block]
    return tuple(qkv.unflatten(-1, (3, model.heads, -1)).unbind(-3))


def update(weights: Weights, block: int, x: Tensor, mixed: Tensor) -> Tensor:
    def linear(name: str, inputs: Tensor) -> Tensor:
        return F.linear(inputs, weights[f"{name}_weight"][block].T, weights[f"{name}_bias"][block])

    x = x + linear("out", mixed.flatten(-2))
    return x + linear(
        "down", linear("up", _normalised(x, weights["feedforward_norm"][block])).relu()
    )


def head_logits(weights: Weights, x: Tensor, tokens: Tensor, is_real: Tensor) -> Tensor:
    """For x of shape [rows, tokens, width], each token with its own head."""
    x = _normalised(x, weights["final_norm"])
    logits = torch.einsum("rtd,tsd->rts", x, F.embedding(tokens, weights["head_weight"]))
    return (logits + weights["head_bias"][tokens]).masked_fill(~is_real, -math.inf)


def _normalised(x: Tensor, norm: Tensor) -> Tensor:
    gain, bias = norm.unbind()
    return F.layer_norm(x, x.shape[-1:], gain, bias)


def _rows_of(table: Tensor, tokens: Tensor) -> Tensor:
    return table.index_select(0, tokens.flatten()).unflatten(0, tokens.shape).transpose(1, 2)


def _attend_alone(q: Tensor, k: Tensor, v: Tensor, readable: Tensor) -> Tensor:
    scores = (q * k).sum(-1).unsqueeze(-2) / math.sqrt(q.shape[-1])
    return (scores.masked_fill(~readable, -math.inf).softmax(-1).mT * v).sum(-2, keepdim=True)
