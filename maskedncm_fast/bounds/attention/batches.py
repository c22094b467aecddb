"""Which rows each training step sees."""

import numpy as np


class WeightedBatches:
    """Unbiased batches: the heaviest rows are in every one, and the rest are drawn by weight."""

    def __init__(self, weights: np.ndarray, size: int) -> None:
        is_sampled = np.count_nonzero(weights) > size
        self.always = np.flatnonzero(weights * size >= 1 if is_sampled else weights)
        rest = weights.copy()
        rest[self.always] = 0
        self.drawn = max(1, size - len(self.always)) if rest.any() else 0
        self.cumulative = np.cumsum(rest)
        each = np.full(self.drawn, self.cumulative[-1] / max(self.drawn, 1))
        self.weights = np.concatenate([weights[self.always], each], dtype=np.float32)

    def draw(self, steps: int, rng: np.random.Generator) -> np.ndarray:
        if not self.drawn:
            return self.always
        # One draw from each equal slice of the weight, which covers the families evenly.
        points = (np.arange(self.drawn) + rng.random((steps, self.drawn))) / self.drawn
        drawn = np.searchsorted(self.cumulative, points * self.cumulative[-1])
        return np.hstack([np.broadcast_to(self.always, (steps, len(self.always))), drawn])
