"""The distinct labels in an Arrow column of text, and each row's code."""

import numpy as np
import pyarrow as pa

from .. import _native
from .._core.backend import ChosenBackend


def encode_labels(cells: pa.StringArray, backend: ChosenBackend) -> tuple[pa.Array, np.ndarray]:
    """For a column with no nulls. Row r is `labels[codes[r]]`."""
    if backend == "native" and len(cells):
        _, offsets, text = cells.buffers()
        offsets = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
        codes, examples = np.empty(len(cells), np.uint8), np.empty(256, np.int64)
        text = np.frombuffer(text, np.uint8)
        if count := int(_native.call("encode_labels", offsets, text, codes, examples)):
            return cells.take(examples[:count]), codes
    encoded = cells.dictionary_encode()
    return encoded.dictionary, np.asarray(encoded.indices)
