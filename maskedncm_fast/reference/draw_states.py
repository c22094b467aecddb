import numpy as np

from .random import random_uniforms


def draw_states(cumulative: np.ndarray, chosen: np.ndarray, seed: int, stream: int) -> np.ndarray:
    """For each `chosen` row of cumulative probabilities, one state by the inverse CDF."""
    uniforms = random_uniforms(seed, stream, np.arange(len(chosen)))
    states = np.zeros(len(chosen), np.uint16)
    for threshold in cumulative.T[:-1]:
        states += uniforms >= threshold[chosen]
    return states
