"""The attention model's sizes and parameters. This much of its definition needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    states: Sequence[int]  # of each variable
    width: int
    blocks: int
    heads: int
    hidden: int
    noise_size: int
    noise_width: int


def parameter_shapes(model: Architecture) -> dict[str, tuple[int, ...]]:
    """In the order of the kernel's flat vector. A norm holds its gain, then its bias."""
    n, states, d, blocks = len(model.states), sum(model.states), model.width, model.blocks
    return {
        "value_embedding": (states, d),
        "noise_out_weight": (n, model.noise_width, d),
        "noise_out_bias": (n, d),
        "attention_norm": (blocks, 2, d),
        "qkv_weight": (blocks, d, 3 * d),
        "out_weight": (blocks, d, d),
        "out_bias": (blocks, d),
        "feedforward_norm": (blocks, 2, d),
        "up_weight": (blocks, d, model.hidden),
        "up_bias": (blocks, model.hidden),
        "down_weight": (blocks, model.hidden, d),
        "down_bias": (blocks, d),
        "final_norm": (2, d),
        "head_weight": (states, d),
        "head_bias": (states,),
        "noise_in_weight": (n, model.noise_size, model.noise_width),
        "noise_in_bias": (n, model.noise_width),
    }
