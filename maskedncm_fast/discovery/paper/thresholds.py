"""The paper's two ways to choose the cut above which a weight counts as an edge."""

from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import InputError, check_real


def adaptive_threshold(weights: Any, *, spread: float = 3.0, scale: float = 0.3) -> float:
    """Algorithm 4: the median size, or `scale` times the largest if that is `spread` times more."""
    sizes = np.abs(_finite("weights", weights))
    largest, median = float(sizes.max()), float(np.median(sizes))
    scaled = check_real("scale", scale, 0, 1) * largest
    return median if largest / (median + 1e-8) <= check_real("spread", spread) else scaled


def best_threshold(truth: Any, weights: Any, thresholds: Any = None) -> tuple[float, float]:
    """Algorithm 3: the cut on |weights| with the best F1 against `truth`, and that F1.

    It reads the answer, so it serves only to score a method, and flatters even a random matrix.
    `truth` is non-zero at each edge. `thresholds` defaults to every non-zero size in `weights`.
    """
    if isinstance(truth, pd.DataFrame) and isinstance(weights, pd.DataFrame):
        if set(truth.index) != set(weights.index) or set(truth.columns) != set(weights.columns):
            raise InputError("`truth` and `weights` have different labels. Give both the same.")
        truth = truth.loc[weights.index, weights.columns]
    edges, sizes = _finite("truth", truth) != 0, np.abs(_finite("weights", weights))
    if edges.shape != sizes.shape:
        raise InputError(
            f"`truth` has shape {edges.shape} and `weights` {sizes.shape}. Give both the same."
        )
    cuts = np.unique(sizes[sizes > 0]) if thresholds is None else _finite("thresholds", thresholds)
    cuts = cuts.ravel()
    named = sizes.size - np.searchsorted(np.sort(sizes, axis=None), cuts)
    right = edges.sum() - np.searchsorted(np.sort(sizes[edges]), cuts)
    if not right.any():
        return 0.0, 0.0
    scores = 2 * right / (named + edges.sum())
    return float(cuts[scores.argmax()]), float(scores.max())


def _finite(name: str, values: Any) -> np.ndarray:
    try:
        numbers = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        numbers = numbers.astype(float)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if not numbers.size or not np.isfinite(numbers).all():
        raise InputError(f"`{name}` must be an array of finite numbers, and not empty.")
    return numbers
