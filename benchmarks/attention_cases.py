"""The masks and inputs on which masked attention is timed, on the CPU and on a GPU."""

import torch

from maskedncm_fast.simulation.networks import barley


def barley_adjacency():
    graph = barley()
    adjacency = torch.zeros(len(graph.nodes), len(graph.nodes), dtype=torch.bool)
    for cause, effect in graph.directed:
        adjacency[graph.nodes.index(cause), graph.nodes.index(effect)] = True
    return adjacency


def token_mask(adjacency):
    """Section 4.2: every token reads itself, and a latent token reads its parents' values too."""
    n = len(adjacency)
    mask = torch.eye(2 * n, dtype=torch.bool)
    mask[:n, n:] = adjacency.T
    return mask


def forward_and_backward(attention, mask, batch, heads=1, width=32, device="cpu"):
    """A call that returns the output and the gradients of q, k and v, on seeded inputs."""
    generator = torch.Generator().manual_seed(0)
    shape = (batch, heads, len(mask), width)
    *inputs, upstream = (torch.randn(shape, generator=generator).to(device) for _ in range(4))
    inputs, mask = [x.requires_grad_() for x in inputs], mask.to(device)

    def run():
        out = attention(*inputs, mask)
        return out.detach(), *torch.autograd.grad(out, inputs, upstream)

    return run
