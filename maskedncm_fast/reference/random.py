"""The kernels' random numbers (csrc/cpu/random.h), so that both backends draw the same ones."""

import numpy as np

_WORD, _LONG = 2**32, 2**64


def random_bits(seed: int, stream: int, counters: np.ndarray) -> np.ndarray:
    key = (seed * 0x9E3779B97F4A7C15 + stream + 1) % _LONG
    for _ in range(2):
        key = (key ^ key >> 32) * 0xD6E8FEB86659FD93 % _LONG
    inner, outer = np.uint32((key ^ key >> 32) % _WORD), np.uint32(key >> 32)
    return _scramble(_scramble(counters.astype(np.uint32) + inner) ^ outer)


def random_uniforms(seed: int, stream: int, counters: np.ndarray) -> np.ndarray:
    """float32 in [0, 1), one for each counter."""
    return (random_bits(seed, stream, counters) >> 8).astype(np.float32) * np.float32(2**-24)


def _scramble(x: np.ndarray) -> np.ndarray:
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return x ^ x >> 16
