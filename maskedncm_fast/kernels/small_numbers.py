"""Codes for a column of a few small whole numbers. Where these decline, `pandas.factorize` runs."""

import numpy as np

from .. import _native


def states_of_codes(codes: np.ndarray) -> int:
    """n if the bytes are 0 to n - 1 with none left out, and otherwise 0."""
    return max(int(_native.call("states_of_codes", codes)), 0)


def encode_small_numbers(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The distinct numbers in order, with each row's place put in `codes`. Empty if it declines."""
    found = np.empty(256, np.int64)
    return found[: int(_native.call("encode_small_numbers", numbers, codes, found))]
