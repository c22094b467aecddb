import re

import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf
from maskedncm_fast import _native
from maskedncm_fast._core.errors import DataError, QuietWarningLog, WarningLog
from maskedncm_fast.data.discrete import counting
from maskedncm_fast.data.discrete.counts import count_table
from maskedncm_fast.data.discrete.table import load_table
from maskedncm_fast.data.numeric.table import read_numeric
from maskedncm_fast.data.options import TableOptions
from maskedncm_fast.data.sources import text_blocks

pytestmark = pytest.mark.filterwarnings("ignore:.*rows were dropped")

BACKEND = "reference" if _native.obstacle() else "native"
GAPS = pd.DataFrame(
    {"a": [1, -9, 2, None, 1], "b": ["x", "y", "?", "x", "y"], "unused": [None, 1, 1, 1, 1]}
)


def load(data, *columns, **options):
    return load_table(data, *columns, options=TableOptions(**options), backend=BACKEND)


def column(table, name):
    return table.states[name][table.codes[table.names.index(name)]].tolist()


def test_missing_values_need_a_decision():
    with pytest.raises(DataError, match=r"'a' has 1 missing value.*row 4.*missing='drop'"):
        load(GAPS, ["a"])
    assert "missing" in load(GAPS, ["b"], ["unused"]).unusable["unused"]


def test_dropping_follows_the_needed_columns_and_is_recorded():
    with pytest.warns(mf.MaskedNCMWarning, match="3 of 5 rows were dropped"):
        table = load(GAPS, ["a", "b"], ["unused"], missing="drop", na_values=["-9", "?"])
    assert (column(table, "a"), column(table, "b")) == ([1, 1], ["x", "y"])
    assert table.states["a"].dtype == np.int64
    assert table.notes == (
        "`na_values` marked values as missing: 1 in 'a', 1 in 'b'.",
        "3 of 5 rows were dropped for missing values: 2 in 'a', 1 in 'b'.",
    )


def test_missing_as_a_state():
    table = load(GAPS, ["a", "b"], missing="state", na_values={"a": -9})
    assert column(table, "a") == [1, "missing", 2, "missing", 1]
    assert column(table, "b") == GAPS["b"].tolist()
    assert "2 in 'a'" in table.notes[-1]


def test_numbers_are_numbers_once_the_word_among_them_is_gone():
    frame = pd.DataFrame({"a": ["10", "unknown", "9", None]})
    assert load(frame, missing="drop", na_values="unknown").states["a"].tolist() == [9, 10]


def test_weights_and_the_states_of_rows_that_never_occur():
    frame = pd.DataFrame({"a": [1, 2, None, 4], "n": [2, 0, 0, 5.0]})
    for table in load(frame, weights="n"), load(frame, ["a"], weights=[2, 0, 0, 5]):
        assert (table.names, column(table, "a")) == (("a",), [1, 4])
        assert table.weights.tolist() == [2, 5]
        assert "stand for 7" in table.notes[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": [1, 0.5, 1]}, "0.5 in row 2. Fractional.*sample size"),
        ({"weights": [1, -1, 1]}, "-1 in row 2"),
        ({"weights": [1, np.nan, 1]}, "nan in row 2"),
        ({"weights": [0, 0, 0]}, "each weight is 0"),
        ({"weights": [1, 1]}, "3 rows"),
        ({"weights": pd.Series([1, 2, 3], [2, 1, 0])}, "another index"),
        ({"weights": "word"}, "'x' in row 1"),
        ({"weights": "wordy"}, "Did you mean 'word'"),
        ({"weights": "a"}, "both a variable and the weights"),
        ({"missing": "ignore"}, "`missing` cannot be"),
        ({"na_values": {"aa": 1}}, "Did you mean 'a'"),
        ({"na_values": [1, 2, 3], "missing": "drop"}, "No row is left"),
        ({"bins": 1}, "2 or more"),
        ({"bins": [0, 1, 2]}, "which column"),
        ({"bins": {"a": [3, 2, 1]}}, "rising"),
        ({"bins": {"a": [1.5, 2.5, 9]}}, "holds 1, outside its bins"),
        ({"bins": {"aa": 2}}, "Did you mean 'a'"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(mf.InputError, match=cause):
        load(pd.DataFrame({"a": [1, 2, 3], "word": "x"}), ["a"], **options)


def test_bins_agree_with_pandas_and_leave_states_alone():
    values = np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame({"x": values, "grade": np.arange(300) % 7})
    with pytest.raises(DataError, match=r"continuous.*`bins`"):
        load(frame)
    table = load(frame, bins=3)
    assert column(table, "x") == pd.qcut(values, 3, labels=False).tolist()
    assert column(table, "grade") == frame["grade"].tolist()
    table = load(frame, ["grade"], bins={"grade": [0, 2, 6]})
    assert column(table, "grade") == pd.cut(frame["grade"], [-1, 2, 6], labels=False).tolist()
    assert table.notes == ("'grade' was cut into 2 bins: 0 is [0, 2], 1 is (2, 6].",)


def test_weighted_rows_are_cut_as_their_repeats_are():
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"x": random.normal(size=50), "n": random.integers(0, 9, 50)})
    repeated = frame.loc[frame.index.repeat(frame["n"]), ["x"]]
    assert load(frame, weights="n", bins=4).notes[-1] == load(repeated, bins=4).notes[-1]


@pytest.mark.parametrize(
    ("labels", "warning"), [(["Yes", "yes", "no"], "only in case"), (["1", "2", "dk"], "mixes")]
)
def test_likely_slips_in_labels_are_doubted(labels, warning):
    with pytest.warns(mf.MaskedNCMWarning, match=warning):
        load(pd.DataFrame({"a": labels}))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("missing", ["drop", "state"])
def test_a_stream_adds_up_to_the_whole_table(tmp_path, monkeypatch, kind, missing):
    monkeypatch.setattr(text_blocks, "FIRST_BLOCK_BYTES", 500)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(counting, "_MOST_UNMERGED", 2)
    rows = np.arange(1500)
    frame = pd.DataFrame(
        {
            "falling": 9 - rows // 200,
            "many": rows // 5,
            "word": np.where(rows > 1300, "a", np.where(rows % 2, "z", "m")),
            "late word": np.where(rows == 1400, "3+", (rows % 3).astype(str)),
            "gap": np.where(rows % 700 == 699, -9, rows % 2),
            "id": rows,
            "n": rows % 3,
        }
    )
    frame.to_csv(tmp_path / "csv", index=False)
    frame.to_parquet(tmp_path / "parquet", row_group_size=400)
    data = tmp_path / kind
    columns = (list(frame.columns[:5]), ["id", "absent"])
    options = {"weights": "n", "missing": missing, "na_values": -9}

    whole = load(data, *columns, **options)
    groups = [columns[0], ["id"]]
    counter = counting.TableCounter(data, *columns, groups, BACKEND, TableOptions(**options))
    streamed, expected = counter.count(WarningLog()), count_table(whole, groups, BACKEND)
    assert (streamed.notes, streamed.unusable) == (whole.notes, whole.unusable)
    for name in whole.names:
        assert streamed.states[name].tolist() == whole.states[name].tolist()
    for own, other in zip(streamed.bags, expected.bags, strict=True):
        np.testing.assert_array_equal(own.codes, other.codes)
        np.testing.assert_array_equal(own.counts, other.counts)


def test_a_word_for_missing_leaves_the_files_decimal_mark_in_force(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1.250;1,5\nk.A.;2\n1.000;10,5\n1;3\n7;k.A.\n")
    table = load(mf.TableFile(tmp_path / "t.csv", decimal=","), na_values="k.A.", missing="drop")
    assert (column(table, "a"), column(table, "b")) == ([1250, 1000, 1], [1.5, 10.5, 3])


def test_a_table_with_none_of_the_optional_columns_says_so():
    with pytest.raises(DataError, match="no column 'x'"):
        load(GAPS, [], ["x", "y"])


@pytest.mark.parametrize("twin", ["1", "1.0", "True", "1*"])
def test_text_beside_numbers_is_named(twin):
    with pytest.warns(mf.MaskedNCMWarning, match=re.escape(repr(twin))):
        load(pd.DataFrame({"a": pd.Series([0, 1, twin], dtype=object)}))


def test_both_encoders_get_the_same_rows_weights_and_clusters():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.integers(0, 3, 60), "b": rng.integers(-1, 4, 60)})
    frame = frame.assign(
        n=rng.integers(0, 3, 60), w=rng.integers(0, 5, 60), site=np.arange(60) // 7
    )
    design = {"weights": "n", "sampling_weights": "w", "cluster": "site"}
    options = TableOptions(missing="drop", na_values={"b": -1}, **design)
    kept = frame.query("b >= 0 and n > 0 and w > 0")
    repeated = kept.loc[kept.index.repeat(kept.n)]

    discrete = load_table(frame, options=options, backend=BACKEND, warnings=QuietWarningLog())
    assert column(discrete, "b") == kept.b.tolist() and discrete.names == ("a", "b")
    np.testing.assert_allclose(discrete.weights, kept.n * kept.w / repeated.w.mean())
    numeric = read_numeric(frame, QuietWarningLog(), options)
    np.testing.assert_array_equal(numeric.values(), repeated[["a", "b"]])
    np.testing.assert_allclose(numeric.sampling_weights, repeated.w / repeated.w.mean())
    np.testing.assert_array_equal(numeric.clusters, pd.factorize(repeated.site)[0])
    assert numeric.notes == discrete.notes
