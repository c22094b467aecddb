from functools import partial

import torch

from maskedncm_fast import ops


def _attention(density, batch):
    generator = torch.Generator().manual_seed(0)
    mask = torch.rand(96, 96, generator=generator) < density
    *inputs, upstream = torch.randn(4, batch, 1, 96, 32, generator=generator)
    inputs = [x.clone().requires_grad_() for x in inputs]
    attention = partial(ops.masked_attention, *inputs, mask, backend="native")
    return lambda: torch.autograd.grad(attention(), inputs, upstream)


def _drop_in():
    generator = torch.Generator().manual_seed(0)
    mask = torch.rand(1000, 1000, generator=generator) < 0.01
    *inputs, upstream = torch.randn(4, 1, 2, 1000, 16, generator=generator)
    inputs = [x.clone().requires_grad_() for x in inputs]
    attention = partial(ops.scaled_dot_product_attention, *inputs, mask, 0.1)
    return lambda: torch.autograd.grad(attention(), inputs, upstream)


def _accelerated_layer():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(32, 4, 32, batch_first=True).eval()
    x, blocked = torch.randn(2, 768, 32), torch.rand(768, 768) > 0.005
    return torch.no_grad()(ops.accelerate()(partial(layer, x, blocked)))


WORKLOADS = {
    # Small enough for a core's own cache: the shared one made it vary with the machine's load.
    "masked_attention_sparse": partial(_attention, 0.25, 8),
    "masked_attention_dense": partial(_attention, 1.0, 50),
    "drop_in_attention": _drop_in,
    "accelerated_layer": _accelerated_layer,
}
