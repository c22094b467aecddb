"""The squared maximum mean discrepancy under a Gaussian kernel."""

from torch import Tensor


def mmd(x: Tensor, y: Tensor, *, bandwidth: float, unbiased: bool = False) -> Tensor:
    """mean k(x, x') - 2 mean k(x, y) + mean k(y, y'), k(a, b) = exp(-|a - b|^2 / 2 bandwidth^2)."""
    # Distances come from products, which cancel far from the origin: centre, and use float64.
    centre = x.detach().double().mean(-2, keepdim=True)
    a, b = (x - centre) / bandwidth, (y - centre) / bandwidth
    value = _mean_within(a, unbiased) - 2 * _kernel(a, b).mean((-2, -1)) + _mean_within(b, unbiased)
    return (value if unbiased else value.clamp(min=0).detach() + (value - value.detach())).to(
        x.dtype
    )


def _kernel(a: Tensor, b: Tensor) -> Tensor:
    halves = a.square().sum(-1)[..., :, None] / 2 + b.square().sum(-1)[..., None, :] / 2
    return (a @ b.mT - halves).exp()


def _mean_within(a: Tensor, unbiased: bool) -> Tensor:
    count, kernel = a.shape[-2], _kernel(a, a)
    between = kernel.sum((-2, -1)) - kernel.diagonal(dim1=-2, dim2=-1).sum(-1)
    return between / (count * (count - 1)) if unbiased else (between + count) / count**2
