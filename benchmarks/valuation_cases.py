"""The masks and inputs on which the valuation and the MMD are timed."""

from itertools import pairwise

import torch

from maskedncm_fast import ops
from maskedncm_fast.simulation.networks import barley


def class_mask(graph):
    """1 for each arrow, and a half in both directions for each undirected edge."""
    place = {name: index for index, name in enumerate(graph.nodes)}
    mask = torch.zeros(len(place), len(place))
    for a, b in graph.directed:
        mask[place[a], place[b]] = 1
    for a, b in graph.undirected:
        mask[place[a], place[b]] = mask[place[b], place[a]] = 0.5
    return mask


def barley_mask(soft):
    return class_mask(barley().cpdag() if soft else barley())


def valuation_step(valuation, mask, samples=1000, hidden=128, device="cpu", depth=None):
    """A call that returns the values and the gradients of the mask and every layer.

    The networks are those of the paper's Table 1: two hidden layers and one noise input.
    """
    generator, n = torch.Generator().manual_seed(0), len(mask)

    def uniform(*shape, limit=1.0):
        return ((2 * torch.rand(shape, generator=generator) - 1) * limit).to(device)

    shapes = [(n, out, into) for into, out in pairwise([n + 1, hidden, hidden])] + [(n, hidden)]
    weights = [uniform(*shape, limit=2 / shape[-1] ** 0.5).requires_grad_() for shape in shapes]
    biases = [uniform(*shape[:-1], limit=0.1).requires_grad_() for shape in shapes]
    noise, upstream = uniform(samples, n, 1), uniform(samples, n) / samples
    mask = mask.to(device, copy=True).requires_grad_()
    plan = ops.ValuationPlan(mask, depth=depth)

    def run():
        values = valuation(noise, mask, weights, biases, plan=plan)
        return values.detach(), *torch.autograd.grad(values, [mask, *weights, *biases], upstream)

    return run


def torch_mmd(x, y, *, bandwidth):
    """The usual float32 form. Each matrix takes one product, with the norms folded into it."""

    def mean_kernel(a, b):
        halves = [-t.square().sum(-1, keepdim=True) / 2 for t in (a, b)]
        left = torch.cat([a, halves[0], torch.ones_like(halves[0])], -1)
        right = torch.cat([b, torch.ones_like(halves[1]), halves[1]], -1)
        return (left @ right.mT).exp_().mean()

    x, y = x / bandwidth, y / bandwidth
    return mean_kernel(x, x) - 2 * mean_kernel(x, y) + mean_kernel(y, y)


def mmd_step(mmd, features, points=1000, device="cpu"):
    """A call that returns the MMD of a model's samples from data, and the samples' gradient."""
    x, y = torch.rand(2, points, features, generator=torch.Generator().manual_seed(0)).to(device)
    x, y = x.clone().requires_grad_(), y.round()

    def run():
        value = mmd(x, y, bandwidth=features**0.5 / 2)
        return value.detach(), *torch.autograd.grad(value, x)

    return run
