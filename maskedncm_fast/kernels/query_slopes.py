"""A query's gradient by soft masks. csrc/cpu/valuation/query_slopes.cpp has the contract.

What defines it is the public model under autograd, which `bounds.feedforward.term_estimates` runs.
So this kernel has no file in `reference`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _native


class LinearForms(NamedTuple):
    """Each is `values @ worths[form] + constants[form]`, and reads one variable."""

    variables: np.ndarray
    worths: np.ndarray
    constants: np.ndarray


def query_slopes(
    schedule: Sequence[np.ndarray],
    rows: int,
    parameters: np.ndarray,
    units: int,
    layers: int,
    masks: np.ndarray,
    logit_noise: np.ndarray,
    fixed: np.ndarray,
    forms: LinearForms,
) -> tuple[np.ndarray, np.ndarray]:
    """Under each mask, the forms' product summed over the samples, and that sum's gradient."""
    sums, slopes = np.empty(len(masks), np.float32), np.empty_like(masks)
    network = *schedule, rows, parameters, units, layers
    _native.call("query_slopes", *network, masks, logit_noise, fixed, *forms, sums, slopes)
    return sums, slopes
