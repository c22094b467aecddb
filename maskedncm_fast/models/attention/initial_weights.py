"""The weights that an attention E-NCM starts from."""

import numpy as np

from ...reference.attention_parameters import Architecture, parameter_shapes


def initial_weights(architecture: Architecture, seed: int) -> dict[str, np.ndarray]:
    rng, shapes = np.random.default_rng(seed), parameter_shapes(architecture)
    return {name: _drawn(name, shape, rng) for name, shape in shapes.items()}


def _drawn(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if name.endswith("_norm"):
        return np.broadcast_to(np.array([[1], [0]], np.float32), shape).copy()
    if name in ("value_embedding", "noise_out_bias"):
        deviation = 1.0
    elif name.endswith("_bias"):
        deviation = 0.0
    elif name in ("noise_out_weight", "head_weight"):
        deviation = 0.01  # starting near a fixed, uniform distribution converges soonest
    else:
        deviation = shape[-2] ** -0.5
    drawn = rng.standard_normal(shape, np.float32) * np.float32(deviation)
    if name == "qkv_weight":
        # Attention starts nearly even. A parent that it shuts out early gets no gradient to return.
        drawn[..., : 2 * shape[1]] *= 0.1
    return drawn
