"""How attention's inputs broadcast, and the four dimensions that the kernels take."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor


def leading_shape(q: Tensor, k: Tensor, v: Tensor) -> list[int] | None:
    """The broadcast of all dimensions but the last two, or None if the shapes disagree."""
    shapes = q_shape, k_shape, v_shape = q.shape, k.shape, v.shape
    if min(map(len, shapes)) < 2 or q_shape[-1] != k_shape[-1] or k_shape[-2] != v_shape[-2]:
        return None
    rank = max(map(len, shapes))
    leading = [1] * (rank - 2)
    for shape in shapes:
        for axis, extent in enumerate(shape[:-2], rank - len(shape)):
            if extent != 1:
                if leading[axis] != 1 and leading[axis] != extent:
                    return None
                leading[axis] = extent
    return leading


def broadcasts(shape: Sequence[int], scores: Sequence[int]) -> bool:
    extents = zip(reversed(shape), reversed(scores), strict=False)
    return len(shape) <= len(scores) and not any(own != 1 and own != full for own, full in extents)


def can_be_listed(shape: Sequence[int], scores: Sequence[int]) -> bool:
    """Whether a mask of this shape fits the scores, with an entry for each query and key."""
    return tuple(shape[-2:]) == tuple(scores[-2:]) and broadcasts(shape, scores)


def batches_and_heads(leading: Sequence[int]) -> tuple[list[int], int]:
    *batch, heads = [1, 1, *leading][-max(len(leading), 2) :]
    return batch, heads


def as_four_dimensions(x: Tensor, batch: Sequence[int], *rest: int) -> Tensor:
    if len(batch) == 1 and x.shape == (*batch, *rest):
        return x
    return x.expand(*batch, *rest).reshape(-1, *rest)


def kernel_shape(q: Tensor, v: Tensor, mask_shape: Sequence[int]) -> np.ndarray:
    *sizes, width = q.shape
    return np.array((*sizes, v.shape[2], width, v.shape[3], *mask_shape[:3]), dtype=np.int64)
