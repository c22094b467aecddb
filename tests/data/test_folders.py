import gzip
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf
from maskedncm_fast.data.sources import folders

ROWS = pd.DataFrame({"x": [0, 0, 1, 1, 0], "y": [1, 0, 1, 1, 1]})


def bound(folder, **options):
    return mf.bound(folder, "x -- y", "P(y=1 | do(x=0))", method="exact", **options)


@pytest.fixture(params=["local", "executor"])
def executor(request):
    with ThreadPoolExecutor(2) as pool:
        yield pool if request.param == "executor" else None


def test_empty_parts_and_leftovers_add_no_rows(tmp_path, executor):
    ROWS.to_csv(tmp_path / "0.csv", index=False)
    ROWS.to_csv(tmp_path / "0.csv.bak", index=False)
    ROWS[:0].to_csv(tmp_path / "1.csv", index=False)
    ROWS[:0].to_parquet(tmp_path / "2.parquet")
    assert bound(tmp_path, executor=executor).to_dict() == bound(ROWS).to_dict()
    (tmp_path / "0.csv").unlink()
    with pytest.raises(mf.InputError, match="The table is empty"):
        bound(tmp_path, executor=executor)


def test_a_part_with_other_names_is_not_skipped_silently(tmp_path, executor):
    ROWS.to_parquet(tmp_path / "0.parquet")
    ROWS.add_prefix("new_").to_parquet(tmp_path / "1.parquet")
    with pytest.warns(mf.MaskedNCMWarning, match="'1.parquet' has none of the columns"):
        assert bound(tmp_path, executor=executor).rows == 5


@pytest.mark.parametrize("twin", ["a.csv.gz", "a.tsv", "_delta_log"])
def test_rows_that_may_be_there_twice_get_a_warning(tmp_path, twin, executor):
    ROWS.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / twin).mkdir() if twin == "_delta_log" else ROWS.to_csv(tmp_path / twin, index=False)
    with pytest.warns(mf.MaskedNCMWarning, match="counted t"):
        bound(tmp_path, executor=executor)


def test_columns_that_are_only_in_folder_names_are_read(tmp_path):
    ROWS.assign(z=1).to_parquet(tmp_path, partition_cols=["x", "y"])
    assert mf.read_table(tmp_path, columns=["x"]).x.tolist() == sorted(ROWS.x)
    assert bound(tmp_path).to_dict() == bound(ROWS).to_dict()


def test_a_packed_parquet_file_is_not_called_damaged(tmp_path):
    (tmp_path / "t.parquet.gz").write_bytes(gzip.compress(ROWS.to_parquet()))
    with pytest.raises(mf.InputError, match="Unpack it"):
        bound(tmp_path / "t.parquet.gz")


@pytest.fixture
def row_groups(tmp_path, monkeypatch):
    """A file of five parts, with a state and a gap that come only in late ones."""
    monkeypatch.setattr(folders, "_PART_BYTES", 1)
    monkeypatch.setattr("maskedncm_fast.data.discrete.counting._MOST_BYTES_READ_WHOLE", 0)
    frame = pd.DataFrame(np.random.default_rng(0).integers(1, 4, (450, 3)), columns=["x", "y", "n"])
    frame["y"] = frame.y.map({1: "c", 2: "b", 3: "d"}).mask(frame.index > 420, "a")
    frame["x"] = frame.x.mask(frame.index == 333)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=100)
    assert len(folders.table_parts(mf.TableFile(tmp_path / "t.parquet"), None, split=True)) == 5
    return frame, tmp_path / "t.parquet"


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
@pytest.mark.parametrize("missing", ["drop", "state"])
@pytest.mark.parametrize("reachable", [True, False])
def test_row_groups_are_shared_out_with_equal_results(row_groups, monkeypatch, missing, reachable):
    (frame, path), asked = row_groups, []
    monkeypatch.setattr(
        folders.Part, "is_under", lambda part, root: asked.append(part.row_groups) or reachable
    )

    def answer(data, **options):
        query, options = "P(y=b | do(x=1))", {"missing": missing, "weights": "n", **options}
        return mf.bound(data, "x -- y", query, method="exact", **options).to_dict()

    with ThreadPoolExecutor(1) as pool:
        assert answer(path, executor=pool) == answer(frame)
    assert asked == [range(group, group + 1) for group in range(5)]


def test_a_fault_in_a_late_row_group_names_its_row_in_the_file(row_groups, executor):
    arguments = row_groups[1], "x -- y"
    with pytest.raises(mf.InputError, match="row 334"):
        mf.bound(*arguments, "P(y=b | do(x=1))", executor=executor)
    (error,) = mf.bound_many(*arguments, ["P(y=b | do(x=1))"], executor=executor, errors="return")
    assert "row 334" in str(error)


def test_a_linked_folder_is_read_once(tmp_path):
    for folder in "table/day=1", "archive":
        (tmp_path / folder).mkdir(parents=True)
        ROWS.to_parquet(tmp_path / folder / "part.parquet")
    (tmp_path / "table/day=2").symlink_to(tmp_path / "archive")
    (tmp_path / "table/latest").symlink_to(tmp_path / "table/day=1")
    (tmp_path / "link").symlink_to(tmp_path / "table")
    for root in "table", "link":
        assert mf.read_table(tmp_path / root)["day"].tolist() == [1] * 5 + [2] * 5


def test_parts_need_no_suffix(tmp_path):
    ROWS.to_parquet(tmp_path / "rows")
    ROWS.to_csv(tmp_path / "part-00001", index=False)
    (tmp_path / "README").write_text("x,y are measured daily")
    assert len(mf.read_table(tmp_path)) == 10


def test_a_table_that_is_left_out_is_named(tmp_path):
    ROWS.to_csv(tmp_path / "may.csv", index=False)
    ROWS.to_csv(tmp_path / "june.txt", index=False)
    with pytest.warns(mf.MaskedNCMWarning, match=r"not 'june\.txt'"):
        assert len(mf.read_table(tmp_path)) == 5
    (tmp_path / "june.txt").unlink()
    (tmp_path / "july.csv").symlink_to(tmp_path / "gone")
    with pytest.warns(mf.MaskedNCMWarning, match=r"july\.csv.*lead nowhere"):
        mf.read_table(tmp_path)


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
@pytest.mark.parametrize("labels", [["1.1", "1.10"], ["01", "1"], ["NA", "EU"], ["7", "a"]])
@pytest.mark.parametrize("layout", [{"partition_cols": ["x"]}, {"row_group_size": 1}])
def test_labels_that_look_alike_stay_apart(tmp_path, labels, layout, executor, monkeypatch):
    monkeypatch.setattr(folders, "_PART_BYTES", 1)
    pd.DataFrame({"x": labels, "y": [0, 1]}).to_parquet(tmp_path / "t", **layout)
    file = mf.TableFile(tmp_path / "t", keep=["NA"])
    assert sorted(mf.read_table(file)["x"]) == sorted(labels)
    query = mf.Query({"y": 1}, do={"x": labels[1]})
    assert mf.bound(file, "x -> y", query, method="exact", executor=executor).lower == 1


def test_a_file_with_only_a_digit_in_its_name_is_no_part(tmp_path):
    ROWS.to_csv(tmp_path / "may.csv", index=False)
    ROWS.to_csv(tmp_path / "part-m-00000", index=False)
    (tmp_path / "SHA256SUMS").write_text("3a7bd3e2  may.csv\n9f86d081  part-m-00000\n")
    (tmp_path / "notes2020").write_text("Measured daily\nat noon\n")
    with pytest.warns(mf.MaskedNCMWarning, match=r"not 'notes2020'\."):
        assert len(mf.read_table(tmp_path)) == 10
