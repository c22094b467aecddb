from functools import partial

import torch

import maskedncm_fast as mf


def _acyclicity(batch, n, arcs_per_node):
    generator = torch.Generator().manual_seed(0)
    present = torch.rand(batch, n, n, generator=generator) < arcs_per_node / n
    m = (present * torch.rand(batch, n, n, generator=generator) / arcs_per_node).requires_grad_()
    return lambda: torch.autograd.grad(mf.ops.acyclicity(m, backend="native").sum(), m)


WORKLOADS = {
    "acyclicity_small": partial(_acyclicity, 2000, 12, 12),
    "acyclicity_dense": partial(_acyclicity, 4, 200, 200),
    "acyclicity_sparse": partial(_acyclicity, 4, 400, 1),
}
