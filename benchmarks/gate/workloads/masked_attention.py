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


WORKLOADS = {
    # Small enough for a core's own cache: the shared one made it vary with the machine's load.
    "masked_attention_sparse": partial(_attention, 0.25, 8),
    "masked_attention_dense": partial(_attention, 1.0, 50),
}
