import numpy as np
import pandas as pd
import pytest

from maskedncm_fast.data.discrete.counts import count_table
from maskedncm_fast.data.discrete.table import load_table
from maskedncm_fast.inference.mechanisms import CountMechanisms, TableMechanisms
from maskedncm_fast.inference.sampling import ancestral_order, sample_codes
from threads import two_threads

DAG = {"a": (), "b": ("a",), "c": ("a", "b"), "d": ("b", "c")}


def tables_of(sizes):
    rng, tables = np.random.default_rng(0), {}
    for child, parents in DAG.items():
        table = rng.random((int(np.prod([sizes[p] for p in parents])), sizes[child]))
        table[::2, -1] = table[1::2, 0] = 0
        tables[child, parents] = table / table.sum(1, keepdims=True)
    return tables


@pytest.mark.parametrize("sizes", [(3, 2, 4, 2), (2, 5, 3, 8), (4, 6, 5, 9), (9, 30, 300, 3)])
@pytest.mark.parametrize("rows", [0, 1, 40_001])
def test_both_backends_draw_the_same_rows(isa, sizes, rows):
    tables, order = tables_of(dict(zip("abcd", sizes, strict=True))), ancestral_order(DAG, "d")
    with two_threads():
        native, reference = (
            sample_codes(TableMechanisms(tables, backend), DAG, order, {"a": 1}, rows, seed=5)
            for backend in ("native", "reference")
        )
    np.testing.assert_equal(native, reference)


def test_guesses_and_large_tables_are_drawn_in_their_turn(isa):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, [2, 90, 90, 2, 2], (3000, 5)), columns=list("abcde"))
    dag, found = {**DAG, "e": ("d",)}, []
    for backend in ("native", "reference"):
        counts = count_table(load_table(frame, backend=backend), ["abc", "bcd", "de"], backend)
        for guessed in (None, np.zeros(2500, bool)):
            mechanisms = CountMechanisms(counts, backend)
            found.append(sample_codes(mechanisms, dag, list(dag), {"c": 3}, 2500, 1, guessed))
        assert 0 < guessed.mean() < 1
    for codes in found[1:]:
        np.testing.assert_equal(codes, found[0])


def test_rows_follow_the_joint_distribution_and_skip_impossible_states():
    tables, rows = tables_of(dict.fromkeys("abcd", 3)), 400_000
    codes = sample_codes(TableMechanisms(tables, "native"), DAG, list("abcd"), {}, rows, seed=1)
    a, b, c, d = (t.reshape([3] * (len(parents) + 1)) for (_, parents), t in tables.items())
    expected = np.einsum("a,ab,abc,bcd->abcd", a, b, c, d) * rows
    found = np.histogramdd(np.array(list(codes.values())).T, [np.arange(4)] * 4)[0]
    assert np.all(np.abs(found - expected) <= 4.5 * np.sqrt(expected))
