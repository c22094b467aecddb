import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskedncm_fast import _native
from maskedncm_fast.data.discrete.contingency import group_rows
from maskedncm_fast.data.discrete.counts import count_table
from maskedncm_fast.data.discrete.table import load_table
from maskedncm_fast.kernels.count_cells import count_cells
from threads import two_threads


@pytest.mark.parametrize("rows", [1, 8191, 8192, 5 * 8192 + 77])  # either side of a tile
@pytest.mark.parametrize("widest", [67, 300])
@pytest.mark.parametrize("weighted", [False, True])
def test_native_counts_equal_numpys(isa, rows, widest, weighted):
    rng = np.random.default_rng(rows)
    sizes = [2, 2, 3, 1, 5, 2, widest, 2, 2, 2, 2, 250]
    codes = np.array([rng.integers(0, size, rows) for size in sizes])
    codes = codes.astype(np.uint8 if widest <= 256 else np.uint16)
    groups = [[0], [3], [1, 0], [2, 3, 4], [6], [4, 6, 0], [0, 1, 5, 7, 8, 9, 10], [6, 11, 4]]
    weights = rng.integers(0, 5, rows).astype(float) if weighted else None
    with two_threads():
        tables = count_cells(codes, sizes, groups, weights, "native")
    references = count_cells(codes, sizes, groups, weights, "reference")
    for group, table, reference in zip(groups, tables, references, strict=True):
        edges = [np.arange(sizes[column] + 1) for column in group]
        expected = np.histogramdd(codes[group].T, edges, weights=weights)[0].ravel()
        np.testing.assert_array_equal(table, expected)
        np.testing.assert_array_equal(reference, expected)


@pytest.mark.parametrize("seed", range(8))
def test_bit_sets_count_any_number_of_columns_however_lopsided(isa, seed):
    rng = np.random.default_rng(seed)
    rows, sizes = rng.integers(8192, 7 * 8192), rng.integers(1, 6, 3 + 13 * seed).tolist()
    # Columns that are nearly constant fill every counter of an intersection, or none.
    chances = [rng.dirichlet(np.full(size, 0.1)) for size in sizes]
    kind = [np.uint8, np.uint16][seed % 2]
    codes = [rng.choice(len(own), rows + 1, p=own).astype(kind)[1:] for own in chances]
    groups = [rng.permutation(len(sizes))[: rng.integers(1, 4)].tolist() for _ in sizes]
    with two_threads():
        tables = count_cells(codes, sizes, groups, None, "native")
    for group, table in zip(groups, tables, strict=True):
        cells = np.ravel_multi_index([codes[c] for c in group], [sizes[c] for c in group])
        np.testing.assert_array_equal(table, np.bincount(cells, minlength=len(table)))


def test_codes_out_of_range_stay_inside_the_tables(isa):
    codes = np.full((2, 20_000), 255, np.uint8)
    assert [t.sum() for t in count_cells(codes, [2, 200], [[0], [0, 1]], None, "native")] == [
        2e4
    ] * 2
    with pytest.raises(ValueError, match="no column"):
        offsets, columns = np.array([0, 1]), np.array([2])
        rest = np.array([2, 2]), offsets, columns, None, np.empty(2)
        _native.call("count_cells", list(codes), *rest)
    for second in (codes[1, 1:], codes[1].astype(np.uint16), np.zeros(40_000, "u1")[::2], None):
        with pytest.raises(TypeError, match="argument 0"):
            _native.call("count_cells", [codes[0], second], *rest)


@given(st.integers(0, 2**32), st.integers(1, 90), st.sampled_from([2, 7, 60_000]))
def test_rows_are_grouped_as_numpy_does_even_past_64_bits(seed, columns, size):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, size, (columns, 20))[:, rng.integers(0, 20, 50)]
    numbers, examples = group_rows(codes, [size] * columns, 50)
    distinct, expected = np.unique(codes, axis=1, return_inverse=True)
    np.testing.assert_array_equal(numbers, expected.ravel())
    np.testing.assert_array_equal(codes[:, examples], distinct)


@pytest.mark.parametrize("states", [2, 12, 40])  # a small table, a dense one, and a sparse one
def test_any_subset_of_a_bag_has_pandas_counts(states):
    frame = pd.DataFrame(
        np.random.default_rng(0).integers(0, states, (500, 4)), columns=list("abcd")
    )
    counts = count_table(load_table(frame, backend="native"), ["abc", "cd", "ab"], "native")
    assert [bag.names for bag in counts.bags] == [tuple("abc"), tuple("cd")]
    for names in ("ca", "abc", "d"):
        expected = frame.groupby(list(names)).size()
        np.testing.assert_array_equal(counts.sparse(names).counts, expected)
        dense = counts.dense(names, "native")
        np.testing.assert_array_equal(dense[dense > 0], expected)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"])
def test_native_encoding_equals_pandas(isa, dtype):
    rng = np.random.default_rng(0)
    rare = np.zeros(300_001, int)
    rare[[-1, 200_000]] = 5, 2
    wide = rng.choice([0, 100, 300, 2**31 + 1, 2**32 + 3], len(rare))
    frame = pd.DataFrame({"gaps": rng.choice([-3, 0, 7], len(rare)), "rare": rare, "wide": wide})
    frame = frame.astype(dtype)
    with two_threads():
        table = load_table(frame, backend="native")
    for name, codes in zip(table.names, table.codes, strict=True):
        expected, states = pd.factorize(frame[name], sort=True)
        np.testing.assert_array_equal(codes, expected)
        pd.testing.assert_index_equal(table.states[name], states)


@pytest.mark.parametrize(
    ("labels", "dtype", "is_borrowed"),
    [
        ([0, 1, 2], "i1", True),
        ([0, 1], "?", True),
        ([0], "u1", True),
        ([1], "?", False),
        ([0, 2], "i1", False),
        ([0, 1, -1], "i1", False),
        (range(-128, 128), "i1", False),
        (range(200), "u1", False),
    ],
)
@pytest.mark.parametrize("rows", [999, 300_001])
def test_codes_are_read_in_place_only_when_they_are_codes(isa, labels, dtype, is_borrowed, rows):
    column = np.full(rows, labels[0], dtype)
    column[-len(labels) :] = labels
    frame = pd.DataFrame({"a": column, "wide": np.arange(rows) % 300}, copy=False)
    with two_threads():
        table = load_table(frame, backend="native")
        (bag,) = count_table(table, [["a", "wide"]], "native").bags
    expected, states = pd.factorize(column, sort=True)
    assert np.shares_memory(table.codes[0], column) == is_borrowed
    np.testing.assert_array_equal(table.codes[0], expected)
    pd.testing.assert_index_equal(table.states["a"], pd.Index(states))
    np.testing.assert_array_equal(bag.counts, frame.groupby(["a", "wide"]).size())


def test_one_wide_column_leaves_the_other_groups_uncopied(monkeypatch):
    rows = np.arange(3000)
    frame = pd.DataFrame({"a": rows % 2, "b": rows % 7, "c": rows % 3, "wide": rows % 300})
    table, handed, call = load_table(frame, backend="native"), [], _native.call

    def recording(name, lines, *rest):
        handed.append([line.itemsize for line in lines])
        return call(name, lines, *rest)

    monkeypatch.setattr(_native, "call", recording)
    bags = count_table(table, [["b", "a"], ["c", "wide"]], "native").bags
    assert handed == [[1, 1], [2, 2]]
    for bag in bags:
        np.testing.assert_array_equal(bag.counts, frame.groupby(list(bag.names)).size())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_are_encoded_only_when_whole(isa, dtype):
    edges = [
        sign * 2.0**power for power in (21, 22, 23, 24, 31, 32, 51, 52, 99) for sign in (1, -1)
    ]
    codes, states = np.empty(2048, np.uint8), np.empty(256, np.int64)
    for start in (0, -2, *edges, *(edge - 2 for edge in edges)):
        values = (start + np.arange(2048) % 3).astype(dtype)
        count = int(_native.call("encode_small_numbers", values, codes, states))
        assert count or abs(start) > 2**21
        assert not count or np.array_equal(states[codes], values)
    for odd, count in [(-0.0, 1), (0.5, 0), (1e-30, 0), (np.nan, 0), (np.inf, 0), (-np.inf, 0)]:
        values = np.where(np.arange(2048) == 700, odd, 0).astype(dtype)
        assert _native.call("encode_small_numbers", values, codes, states) == count
