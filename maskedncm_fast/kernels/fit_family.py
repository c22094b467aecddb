"""A variable's best model among candidate parents. csrc/cpu/discovery/fit_family.cpp says more."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from .. import _native
from .._core.backend import ChosenBackend
from ..reference.fit_family import fit_family as reference_fit_family
from ..reference.noise_losses import GAUSSIAN_ENTROPY, spacing_entropy


@dataclass(frozen=True, eq=False)
class Regressors:
    """Centred series, as [series, rows], in a block for each variable, with their covariances."""

    features: np.ndarray  # for the mean, smoothest first
    gram: np.ndarray
    first: np.ndarray
    lines: np.ndarray  # how many of each variable's features are straight
    scores: np.ndarray  # bounded, for the noise's scale
    score_gram: np.ndarray
    score_first: np.ndarray


def fit_family(
    regressors: Regressors,
    candidates: np.ndarray,
    prices: np.ndarray,
    interacts: np.ndarray,
    target: np.ndarray,
    classes: int,
    penalty: float,
    curved: bool,
    backend: ChosenBackend,
) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss per row, each candidate's terms as (mean, scale, products), and the noise."""
    arguments: tuple[Any, ...] = (
        *vars(regressors).values(),
        *(candidates, prices, interacts, target, classes, penalty),
        *quantile_plan(len(target)),
        curved,
    )
    if backend == "reference":
        return reference_fit_family(*arguments)
    uses, noise = np.empty((len(candidates), 3), np.int64), np.empty(len(target))
    return _native.call("fit_family", *arguments, uses, noise), uses, noise


@functools.lru_cache(maxsize=64)
def quantile_plan(rows: int) -> tuple[np.ndarray, float]:
    """Where the noise's quantiles are read, and the price per row of a shape that they give it.

    The shares crowd at the ends, where a density changes fastest. The price undoes the estimate's
    bias on Gaussian noise and its overfitting, and adds what chance would often give it.
    """
    bins = round(2.2 * rows ** (1 / 3))
    even, blend = np.linspace(0, 1, 3 * bins + 1), min(6 * bins / rows, 1)
    shares = (1 - blend) * np.sin(np.pi / 2 * even) ** 2 + blend * even
    shares[-1] = 1
    gaussian = ndtri((np.arange(rows) + 0.5) / rows)
    bias = spacing_entropy(gaussian / gaussian.std(), shares) - GAUSSIAN_ENTROPY
    return shares, (bins / 2 + 2 * (bins / 2) ** 0.5) / rows - bias
