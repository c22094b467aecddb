from functools import partial

import numpy as np
import torch

import maskedncm_fast as mf


def _acyclicity(batch, n, arcs_per_node, **options):
    generator = torch.Generator().manual_seed(0)
    present = torch.rand(batch, n, n, generator=generator) < arcs_per_node / n
    m = (present * torch.rand(batch, n, n, generator=generator) / arcs_per_node).requires_grad_()
    return lambda: torch.autograd.grad(mf.ops.acyclicity(m, backend="native", **options).sum(), m)


def _on_arrays(batch, n):
    m = np.random.default_rng(0).normal(size=(batch, n, n)) ** 2 / n
    return partial(mf.ops.acyclicity_and_gradient, m, backend="native")


WORKLOADS = {
    "acyclicity_small": partial(_acyclicity, 2000, 12, 12),
    "acyclicity_dense": partial(_acyclicity, 4, 200, 200),
    "acyclicity_sparse": partial(_acyclicity, 4, 400, 1),
    "log_det_small": partial(_acyclicity, 2000, 12, 12, kind="logdet"),
    "log_det_dense": partial(_acyclicity, 16, 200, 200, kind="logdet"),
    "acyclicity_and_gradient": partial(_on_arrays, 16, 100),
}
