import csv
import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from maskedncm_fast import _native
from maskedncm_fast.data.sources.csv_blocks import encode_block


def columns_of(text, width, positions):
    block = text.encode()
    encoded = encode_block(block, block.count(b"\n"), ",", width, positions)
    if encoded is None:
        return None
    assert all(list(labels) == sorted(set(labels)) for labels, _ in encoded)
    return [[labels[code].decode() for code in codes] for labels, codes in encoded]


@pytest.mark.parametrize("threads", [1, 3])
def test_it_agrees_with_the_csv_module(isa, threads):
    random = np.random.default_rng(0)
    pools = [
        ["", "a", "é"],
        [str(number) for number in range(256)],
        ["x" * size + end for size in (6, 7, 8, 15, 16, 70) for end in "ab"],
        ["same start" + middle + "same ending" for middle in "123"],
    ]
    cells = np.array([random.choice(pool, 9001) for pool in pools]).T
    text = "".join(",".join(row) + "\n" for row in cells.tolist())
    expected = [list(column) for column in zip(*csv.reader(io.StringIO(text)), strict=True)]
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert columns_of(text, 4, [0, 1, 2, 3]) == expected
        assert columns_of(text, 4, [3, 1]) == [expected[3], expected[1]]
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\nc\n",
        "a,b,c\n",
        "\n",
        '"a,b"\n',
        'a,"b\nc,d"\n',
        "".join(f"{n},x\n" for n in range(257)),
    ],
    ids=["short", "long", "blank", "quoted separator", "quoted line end", "many labels"],
)
def test_it_declines_what_it_cannot_read(isa, text):
    assert columns_of(text, 2, [0]) is None


@given(st.lists(st.lists(st.text('a",\n', max_size=4), min_size=2, max_size=2), min_size=1))
def test_whatever_it_accepts_is_split_where_csv_splits_it(isa, rows):
    text = "".join(",".join(row) + "\n" for row in rows)
    if (found := columns_of(text, 2, [0, 1])) and not any('"' in c[1:-1] for r in found for c in r):
        assert [len(row) for row in csv.reader(io.StringIO(text))] == [2] * len(found[0])


@pytest.mark.parametrize(
    ("text", "slots", "lines"),
    [(b"a\nb\n", [0], 1), (b"a", [0], 1), (b"a\n", [1], 1), (b"a\n", [-1], 1), (b"", [0], 1)],
)
def test_it_checks_its_arguments(isa, text, slots, lines):
    outputs = np.empty(1, np.uint8), np.empty(512, np.int32), np.empty(1, np.int64)
    with pytest.raises(ValueError, match=r"lines|slot"):
        _native.call(
            "encode_csv_block", np.frombuffer(text, np.uint8), 44, np.array(slots), lines, *outputs
        )
