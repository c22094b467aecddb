"""Lists of lists, in the form that kernels take."""

from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np


def ragged(lists: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """(offsets, items), where list i is items[offsets[i]:offsets[i + 1]]."""
    offsets = np.fromiter(accumulate(map(len, lists), initial=0), np.int64, len(lists) + 1)
    return offsets, np.fromiter(chain.from_iterable(lists), np.int64, offsets[-1])
