"""The schedules that train `DualLatentVAE`. Epochs count from 1, and optimiser steps from 0."""

import math

from .._core.errors import InputError, check_choice, check_whole


def kl_annealing(epoch: int, *, end: int, final: float = 1.5) -> float:
    """λ_KL, which rises in a straight line to `final` at epoch `end`."""
    return final if epoch >= end else final * epoch / end


def causal_annealing(epoch: int, *, transition: int, mode: str = "hard", start: int = 0) -> float:
    """λ_causal, by Algorithm 2: 1 from epoch `transition` on.

    Before that it is 0 in "hard" mode. In "linear" mode it rises from 0 at epoch `start`.
    """
    check_choice("mode", mode, ("hard", "linear"))
    if mode == "linear" and start > transition:
        raise InputError(
            f"Linear annealing starts at epoch {start}, after its transition at {transition}. "
            "Start it earlier."
        )
    if epoch >= transition:
        return 1.0
    return 0.0 if mode == "hard" or epoch < start else (epoch - start) / (transition - start)


def exponential_decay(step: int, *, initial: float, decay_steps: int, decay_rate: float) -> float:
    """A learning rate that falls smoothly, by the factor `decay_rate` every `decay_steps`."""
    return float(initial * decay_rate ** (step / check_whole("decay_steps", decay_steps, 1)))


def cosine_decay(step: int, *, initial: float, decay_steps: int, minimum: float = 0.0) -> float:
    """A learning rate that falls along half a cosine to `minimum` at `decay_steps`, and stays."""
    done = min(step / check_whole("decay_steps", decay_steps, 1), 1)
    return minimum + (initial - minimum) * (1 + math.cos(math.pi * done)) / 2
