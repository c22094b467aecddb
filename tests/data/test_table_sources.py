import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import maskedncm_fast as mf
from maskedncm_fast._core.errors import DataError
from maskedncm_fast.data.discrete.table import load_table
from maskedncm_fast.data.options import TableOptions
from maskedncm_fast.data.sources.frames import read_frame

FRAME = pd.DataFrame(
    {
        "a": [3, 1, 1, 2] * 3,
        "b": ["yes", "None", "no", "yes"] * 3,
        "c": [True, False, False, True] * 3,
        "d": [0.5, 1.125, 0.5, 0.5] * 3,
    }
)


def decoded(data, required=None, **options):
    table = load_table(data, required, options=TableOptions(**options), backend="reference")
    return {n: table.states[n][table.codes[i]].tolist() for i, n in enumerate(table.names)}


def in_file(write):
    def make(folder):
        write(folder / "table")
        return folder / "table"

    return make


def in_polars(change):
    return lambda _: change(pytest.importorskip("polars"), pa.table(FRAME))


def in_excel(folder):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(folder / "table.xlsx") as book:
        pd.DataFrame({"Notes": ["collected in May"]}).to_excel(
            book, sheet_name="About", index=False
        )
        FRAME.to_excel(book, sheet_name="Rows", startrow=2, startcol=1)
        book.sheets["Rows"]["A1"] = "A title"
    return folder / "table.xlsx"


def in_folder(folder):
    FRAME[:5].to_parquet(folder / "1.parquet")
    FRAME[5:][["d", "c", "b", "a"]].to_csv(folder / "2.csv", index=False)
    (folder / "_SUCCESS").touch()
    return folder


SOURCES = {
    "parquet": in_file(FRAME.set_axis(range(20, 8, -1)).to_parquet),
    "feather": in_file(FRAME.to_feather),
    "excel": in_excel,
    "folder": in_folder,
    "arrow": lambda _: pa.concat_tables([pa.table(FRAME[:5]), pa.table(FRAME[5:])]),
    "arrow batch": lambda _: pa.RecordBatch.from_pandas(FRAME.astype({"b": "category"})),
    "polars": in_polars(lambda pl, table: pl.from_arrow(table)),
    "lazy": in_polars(lambda pl, table: pl.from_arrow(table).lazy().cast({"b": pl.Categorical})),
    "nullable": lambda _: FRAME.convert_dtypes(),
    "pandas on arrow": lambda _: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "repeated index": lambda _: FRAME.set_axis([0] * 12),
    "dict": lambda _: FRAME.to_dict("list"),
    "records": lambda _: FRAME.to_records(index=False),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_rows(tmp_path, source):
    assert decoded(SOURCES[source](tmp_path)) == FRAME.to_dict("list")


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        lambda rows: np.array(rows, ">i4"),
        lambda rows: np.array(rows, "f2"),
        pd.DataFrame,
        lambda rows: torch.tensor(rows, dtype=torch.bfloat16, requires_grad=True),
    ],
)
def test_arrays_are_named_and_never_matched_by_position(make):
    data = make([[1, 2], [3, 4]])
    assert decoded(data, names=["y", "x"]) == {"x": [2, 4], "y": [1, 3]}
    with pytest.raises(DataError, match=r"names|no column 'x'"):
        decoded(data, required=["x", "y"])
    with pytest.raises(DataError, match="3 names, but the table has 2"):
        decoded(data, names=["x", "y", "z"])


def test_a_frame_is_not_copied():
    assert np.shares_memory(read_frame(FRAME, columns=["a"])["a"].to_numpy(), FRAME["a"].to_numpy())


def test_extra_columns_are_ignored_whatever_they_hold():
    extra = pd.DataFrame([[[1], None]] * 12, columns=["junk", "junk"])
    assert decoded(pd.concat([extra, FRAME], axis=1), required=["a"]) == {"a": FRAME["a"].tolist()}


def test_an_order_of_categories_survives_parquet(tmp_path):
    grades = pd.Categorical(["low", "high", "low"], ["low", "high"], ordered=True)
    pd.DataFrame({"g": grades}).to_parquet(tmp_path / "t", row_group_size=2)
    assert load_table(tmp_path / "t", backend="reference").states["g"].tolist() == ["low", "high"]


def test_a_partitioned_folder_has_its_key_as_a_column(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["a"])
    assert decoded(tmp_path) == FRAME.sort_values("a", kind="stable").to_dict("list")


def test_two_likely_sheets_need_a_choice(tmp_path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="2020")
        FRAME[:2].to_excel(book, sheet_name="2021")
    with pytest.raises(DataError, match=r"'2020', '2021'.*--sheet"):
        mf.read_table(tmp_path / "t.xlsx")
    assert len(mf.read_table(mf.TableFile(tmp_path / "t.xlsx", sheet="2021"))) == 2


def test_what_is_no_table_is_refused(tmp_path):
    FRAME.to_parquet(tmp_path / "cut")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-9])
    for data in None, 3, FRAME["a"], FRAME[:0], np.zeros(3), {"a": [1], "b": []}, tmp_path:
        with pytest.raises(DataError):
            mf.read_table(data)
    with pytest.raises(DataError, match="damaged"):
        mf.read_table(tmp_path / "cut")
    with pytest.raises(DataError, match="Did you mean 'cut'"):
        mf.read_table(tmp_path / "cuts")


@pytest.mark.parametrize("columns", [None, ["b", "a"], ["c"]])
def test_naming_a_frames_columns_neither_copies_nor_changes_it(columns):
    values = np.arange(12.0).reshape(4, 3)
    frame = pd.DataFrame(values, index=[5, 5, 3, 1], copy=False)
    table = mf.read_table(frame, names=list("abc"), columns=columns)
    expected = pd.DataFrame(values, frame.index, list("abc"))[sorted(columns or "abc")]
    pd.testing.assert_frame_equal(table, expected)
    assert all(np.shares_memory(table[name].to_numpy(), values) for name in table)
    assert list(frame.columns) == [0, 1, 2]


def test_decimals_become_the_nearest_floats():
    texts = ["0.57", "1.10", "-12345.67", None]
    column = pa.array([text and decimal.Decimal(text) for text in texts], pa.decimal128(12, 2))
    found = mf.read_table(pa.table({"x": column}))["x"]
    np.testing.assert_array_equal(found, [0.57, 1.1, -12345.67, np.nan])


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
def test_a_stream_of_batches_survives_the_look_at_its_header():
    reader = pa.table(FRAME).to_reader()
    assert mf.bound(reader, "a -> c", "P(c=True | do(a=3))", method="exact").rows == len(FRAME)
