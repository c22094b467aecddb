"""The drop-in attention against compiled gathers over the same pairs, and against torch itself."""

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from attention_cases import forward_and_backward
from maskedncm_fast import ops

BATCH, HEADS, WIDTH, NEIGHBOURS = 2, 4, 32, 8


def regular_mask(tokens):
    """Every token reads as many others, which is the best case for a padded gather."""
    draws = torch.rand(tokens, tokens, generator=torch.Generator().manual_seed(tokens))
    neighbours = draws.topk(NEIGHBOURS).indices
    return torch.zeros(tokens, tokens, dtype=torch.bool).scatter_(1, neighbours, True)


def random_mask(tokens, density):
    draws = torch.rand(tokens, tokens, generator=torch.Generator().manual_seed(tokens))
    return (draws < density) | torch.eye(tokens, dtype=torch.bool)


def by_neighbours(q, k, v, neighbours):
    scores = (q[..., None, :] * k[:, :, neighbours]).sum(-1) * WIDTH**-0.5
    return (scores.softmax(-1)[..., None] * v[:, :, neighbours]).sum(-2)


def by_edges(q, k, v, rows, columns):
    scores = (q[:, :, rows] * k[:, :, columns]).sum(-1) * WIDTH**-0.5
    blank = q.new_zeros(q.shape[:3])
    index = rows.expand_as(scores)
    largest = blank.scatter_reduce(2, index, scores.detach(), "amax", include_self=False)
    weights = (scores - largest[:, :, rows]).exp()
    weights = weights / blank.index_add(2, rows, weights)[:, :, rows]
    return torch.zeros_like(q).index_add(2, rows, weights[..., None] * v[:, :, columns])


@pytest.mark.parametrize("tokens", [200, 1000, 4000])
@pytest.mark.parametrize("form", ["an `AttentionMask`", "a dense mask"])
def bench_sparse_attention(compare, tokens, form):
    mask = regular_mask(tokens)
    rows, columns = mask.nonzero().T.contiguous()
    given = ops.AttentionMask(mask) if "AttentionMask" in form else mask

    def step(attention, *listed):
        return forward_and_backward(
            lambda q, k, v, _: attention(q, k, v, *listed), mask, BATCH, HEADS, WIDTH
        )

    ours = step(ops.scaled_dot_product_attention, given)
    baselines = {
        "by neighbour": step(torch.compile(by_neighbours, dynamic=False), columns.view(tokens, -1)),
        "by edge": step(torch.compile(by_edges, dynamic=False), rows, columns),
    }
    for baseline in baselines.values():
        torch.testing.assert_close(ours(), baseline(), rtol=1e-4, atol=1e-4)
    measure = f"{tokens:,} tokens and {form}, against a compiled gather"
    compare(measure, ours, baselines, at_least=1.5, rounds=15, repeats=max(1, 2000 // tokens))


@pytest.mark.parametrize(("tokens", "density"), [(16, 0.1), (512, 0.07), (512, 0.1), (512, 0.5)])
def bench_cost_of_choosing(compare, tokens, density):
    """A tiny call, one on either side of the switch to torch, and a dense one."""
    mask = random_mask(tokens, density)
    ours = forward_and_backward(ops.scaled_dot_product_attention, mask, BATCH, HEADS)
    theirs = forward_and_backward(scaled_dot_product_attention, mask, BATCH, HEADS)
    torch.testing.assert_close(ours(), theirs(), rtol=1e-4, atol=1e-4)
    measure = f"{tokens} tokens and a {density:.0%} mask, against torch"
    compare(measure, ours, {"torch": theirs}, rounds=15, repeats=100 if tokens < 100 else 1)


@pytest.mark.parametrize(
    ("training", "features", "hidden", "target"),
    [(True, 128, 512, 2), (True, 256, 2048, None), (False, 128, 512, None)],
)
def bench_encoder_layer(compare, training, features, hidden, target):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(features, HEADS, hidden, dropout=0.1, batch_first=True)
    x, blocked = torch.randn(BATCH, 768, features), ~random_mask(768, 0.005)

    def theirs():
        with torch.set_grad_enabled(layer.training):
            out = layer(x, blocked)
        if layer.training:
            torch.autograd.grad(out.square().sum(), list(layer.parameters()))
        return out

    ours = ops.accelerate()(theirs)
    layer.eval()
    torch.testing.assert_close(ours(), theirs(), rtol=1e-4, atol=1e-4)
    layer.train(training)
    mode = "dropout on, forward and backward" if training else "eval mode, forward"
    measure = f"`TransformerEncoderLayer({features}, {HEADS}, {hidden})`, {mode}"
    compare(measure, ours, {"torch": theirs}, at_least=target)
