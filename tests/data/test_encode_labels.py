import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maskedncm_fast import _native
from maskedncm_fast.kernels.encode_labels import encode_labels

POOLS = [
    [""],
    ["", "a", "é", "a\0"],
    [str(number) for number in range(256)],
    ["x" * size + end for size in (6, 7, 8, 15, 16, 70) for end in "ab"],
    ["same start" + middle + "same ending" for middle in "123"],
]


@pytest.mark.parametrize("pool", POOLS)
def test_it_agrees_with_pyarrow(isa, pool):
    cells = pa.array(pool).take(np.random.default_rng(0).integers(0, len(pool), 9001))[3:]
    labels, codes = encode_labels(cells, "native")
    assert codes.dtype == np.uint8 and labels.take(codes) == cells
    assert labels.to_pylist() == sorted(encode_labels(cells, "reference")[0].to_pylist())


def test_many_labels_are_left_to_pyarrow(isa):
    cells = pa.array(map(str, range(257)))
    labels, codes = encode_labels(cells, "native")
    assert labels.take(codes) == cells


@settings(deadline=None, derandomize=True)
@given(st.lists(st.text("ab\0é", max_size=12)))
def test_any_column_comes_back(texts):
    backend = "reference" if _native.obstacle() else "native"
    labels, codes = encode_labels(pa.array(texts, pa.string()), backend)
    assert labels.take(codes).to_pylist() == texts and len(labels) == len(set(texts))


@pytest.mark.parametrize("offsets", [[0, 5], [-1, 1], [2, 1]])
def test_offsets_outside_the_text_are_refused(isa, offsets):
    outputs = np.empty(1, np.uint8), np.empty(256, np.int64)
    with pytest.raises(ValueError, match="offsets"):
        _native.call("encode_labels", np.array(offsets, np.int32), np.zeros(4, np.uint8), *outputs)
