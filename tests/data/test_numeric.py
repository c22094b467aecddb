import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf
from maskedncm_fast._core.errors import WarningLog
from maskedncm_fast.data.numeric import table as numeric
from maskedncm_fast.data.numeric.table import encode_rows, read_numeric
from maskedncm_fast.data.options import TableOptions

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
ROWS = 3000


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "size": random.normal(5, 2, ROWS),
            "colour": random.choice(["red", "green", "blue"], ROWS),
            "flag": random.random(ROWS) < 0.3,
            "count": random.poisson(3, ROWS),
        }
    )


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(numeric, "_CHUNK_CELLS", 1)
    monkeypatch.setattr(numeric, "_STREAMED_BYTES", 1)
    monkeypatch.setattr(numeric, "SAMPLE_ROWS", 700)


def test_kinds_moments_and_values(frame, small_chunks):
    table = read_numeric(frame, WarningLog())
    assert table.names == ("colour", "count", "flag", "size")
    assert table.given_order == tuple(frame.columns)
    assert [c.kind for c in table.columns] == ["categorical", "continuous", "binary", "continuous"]
    assert table.columns[0].levels == ("blue", "green", "red")
    values = table.values()
    assert np.array_equal(values[:, 3], frame["size"]) and len(table.sample) == 700
    np.testing.assert_allclose([c.mean for c in table.columns], values.mean(axis=0))
    np.testing.assert_allclose([c.scale for c in table.columns], values.std(axis=0))
    places = np.flatnonzero(np.isin(values[:, 3], table.sample[:, 3]))
    assert np.array_equal(values[places], table.sample) and 1350 < places.mean() < 1650


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda f: 3.5, "constant"),
        (lambda f: "same", "constant"),
        (lambda f: 32 - 1.8 * f["size"], "copy of 'size'"),
        (lambda f: f["colour"].map({"red": "a", "green": "c", "blue": "b"}), "copy of 'colour'"),
        (lambda f: np.random.default_rng(0).permutation(ROWS) + 100, "identifier"),
        (lambda f: [f"note {row}" for row in range(ROWS)], "free text"),
        (lambda f: pd.date_range("2020", periods=ROWS), "dates"),
        (lambda f: [[1]] * ROWS, "lists"),
    ],
)
def test_a_column_that_is_no_variable_is_left_out_by_name(frame, make, reason):
    frame["x"], warnings = make(frame), WarningLog()
    assert "x" not in read_numeric(frame, warnings).names
    assert len(warnings) == 1 and "'x'" in warnings[0] and reason in warnings[0]
    with pytest.raises(mf.DataError, match="'x'"):
        read_numeric(frame, WarningLog(), needed=["x"])


@pytest.mark.parametrize(
    ("value", "reason"), [(np.inf, "infinite"), (np.nan, "missing"), ("n.d.", "mixes numbers")]
)
def test_a_bad_cell_is_an_error_that_names_its_column(frame, small_chunks, value, reason):
    frame["size"] = [*frame["size"][:-1], value]
    with pytest.raises(mf.DataError, match=reason) as error:
        read_numeric(frame, WarningLog())
    assert "'size'" in str(error.value)


def test_a_shared_outlier_does_not_make_a_copy(frame):
    frame = frame.astype({"count": float})
    frame.loc[0, ["size", "count"]] = 1e12
    assert len(read_numeric(frame, WarningLog()).names) == 4


def test_dropping_rows_with_missing_codes(frame, small_chunks):
    frame["x"] = np.where(np.arange(ROWS) % 10, 1, -9)  # constant once those rows are gone
    table = read_numeric(frame, WarningLog(), TableOptions(missing="drop", na_values={"x": -9}))
    assert (table.rows, table.dropped_rows) == (2700, 300)
    assert np.array_equal(table.values()[:, 3], frame["size"][frame["x"] > 0])


def test_weights_repeat_rows(frame, small_chunks):
    counts = frame.pop("count")
    expected = read_numeric(frame.loc[frame.index.repeat(counts)], WarningLog()).values()
    assert np.array_equal(
        read_numeric(frame, WarningLog(), TableOptions(weights=counts)).values(), expected
    )
    by_name = read_numeric(frame.assign(n=counts), WarningLog(), TableOptions(weights="n"))
    assert np.array_equal(by_name.values(), expected)


def test_new_rows_are_matched_by_name_and_label(frame):
    table = read_numeric(frame, WarningLog(), categorical=["count"])
    assert np.array_equal(encode_rows(table.columns, frame.iloc[:5, ::-1]), table.sample[:5])
    with pytest.raises(mf.DataError, match=r"'colour'.*'pink'"):
        encode_rows(table.columns, frame.assign(colour="pink"))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_streamed_file_gives_the_graph_of_its_rows(tmp_path, small_chunks, monkeypatch, kind):
    simulation = mf.simulate("fc", rows=ROWS)
    expected = mf.discover(simulation.data)
    getattr(simulation.data, f"to_{kind}")(tmp_path / f"rows.{kind}", index=False)
    monkeypatch.delattr(numeric, "read_frame")
    found = mf.discover(tmp_path / f"rows.{kind}")
    assert found.graph == expected.graph == simulation.truth.graph
    np.testing.assert_allclose(found.edges["strength"], expected.edges["strength"], atol=1e-6)


def test_a_word_for_missing_leaves_the_files_decimal_mark_in_force(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1.250;1,5\nk.A.;2\n1.000;10,5\n1;3\n7;k.A.\n")
    file = mf.TableFile(tmp_path / "t.csv", decimal=",")
    table = read_numeric(file, WarningLog(), TableOptions(na_values="k.A.", missing="drop"))
    assert table.values().tolist() == [[1250, 1.5], [1000, 10.5], [1, 3]]
    assert table.notes[0] == "`na_values` marked values as missing: 1 in 'a', 1 in 'b'."
