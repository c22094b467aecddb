from collections.abc import Sequence

import torch
from torch import Tensor


def latent_class_loss(
    roots: Tensor,
    row_of: Tensor,
    stages: Sequence[Tensor],
    slots: int,
    outputs: Tensor,
    terms: Tensor,
) -> tuple[Tensor, Tensor]:
    """The loss, and the outputs' values. A stage is (to, a, b) steps that read earlier slots."""
    squares = roots**2
    probabilities = squares / torch.zeros_like(roots).index_add(0, row_of, squares)[row_of]
    rest = roots.new_zeros(slots - 2 - len(roots))
    slot = torch.cat([roots.new_tensor([0, 1]), probabilities, rest])
    for to, a, b in stages:
        slot = slot.index_add(0, to, slot[a] * slot[b])
    values, (linear, stiffness, target, weight) = slot[outputs], terms
    squared = stiffness * (values - target) ** 2 / 2
    return (linear * values + squared - weight * torch.log(values + 1e-300)).sum(), values
