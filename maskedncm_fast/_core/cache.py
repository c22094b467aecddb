"""A cache whose memory is bounded."""

from collections.abc import Hashable

import numpy as np

_ENTRY_BYTES = 1000  # a key, and an array's own overhead


class ArrayCache:
    """Forgets its oldest arrays once it holds `most_bytes`. Threads may share it."""

    def __init__(self, most_bytes: int = 2**26) -> None:
        self._half = most_bytes // 2
        self._recent: dict[Hashable, np.ndarray] = {}
        self._older: dict[Hashable, np.ndarray] = {}
        self._recent_bytes = 0

    def get(self, key: Hashable) -> np.ndarray | None:
        found = self._recent.get(key)
        return self._older.get(key) if found is None else found

    def put(self, key: Hashable, array: np.ndarray) -> np.ndarray:
        if self._recent_bytes > self._half:
            self._older, self._recent, self._recent_bytes = self._recent, {}, 0
        self._recent[key] = array
        self._recent_bytes += array.nbytes + _ENTRY_BYTES
        return array
