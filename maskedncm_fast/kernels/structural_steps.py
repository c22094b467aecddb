"""Adam steps of the structural model. csrc/cpu/discovery/structural_steps.cpp has the contract."""

from functools import partial

import numpy as np

from .. import _native
from .._core.run import Run


def structural_steps(
    gram: np.ndarray,
    first: np.ndarray,
    outputs: np.ndarray,
    allowed: np.ndarray,
    sparsity: np.ndarray,
    prices: np.ndarray,
    schedule: np.ndarray,
    done: int,
    state: np.ndarray,
    history: np.ndarray,
    run: Run,
) -> None:
    """Advance `state` and fill `history`."""
    arguments = gram, first, outputs, allowed, sparsity, prices, schedule, done, state, history
    if run.backend == "native" and run.device == "cpu":
        _native.call("structural_steps", *arguments)
        return
    # Only now, as they import torch.
    from ..ops._acyclicity import acyclicity
    from ..reference.structural_steps import structural_steps as reference
    from .cuda_graphs import ReplayedStep
    from .on_tensors import on_tensors

    penalty = partial(acyclicity, backend=run.backend)
    replayed = partial(ReplayedStep, device=run.device)
    on_tensors(partial(reference, penalty=penalty, replayed=replayed), arguments, run.device)
