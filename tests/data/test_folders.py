from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import maskedncm_fast as mf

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
    with pytest.raises(mf.InputError, match=r"a row|one row"):
        bound(tmp_path, executor=executor)


def test_a_part_with_other_names_is_not_skipped_silently(tmp_path, executor):
    ROWS.to_parquet(tmp_path / "0.parquet")
    ROWS.add_prefix("new_").to_parquet(tmp_path / "1.parquet")
    with pytest.warns(mf.MaskedNCMWarning, match="'1.parquet' has none of the columns"):
        assert bound(tmp_path, executor=executor).rows == 5


@pytest.mark.parametrize("twin", ["a.csv.gz", "a.tsv", "_delta_log"])
def test_rows_that_may_be_there_twice_get_a_warning(tmp_path, twin):
    ROWS.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / twin).mkdir() if twin == "_delta_log" else ROWS.to_csv(tmp_path / twin, index=False)
    with pytest.warns(mf.MaskedNCMWarning, match="counted t"):
        bound(tmp_path)
