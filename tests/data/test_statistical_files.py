"""Stata, SPSS and SAS files."""

import gzip
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf

pyreadstat = pytest.importorskip("pyreadstat")

SURVEY = pd.DataFrame(
    {
        "trust": [3, 1, 2, 3, 1, 8],
        "age": [31, 99, 40, 31, 52, 40],
        "town": ["Ås", "Bø", "", "Ås", "Bø", "Ås"],
        "voted": [0, 1, 1, 0, 1, 0],
    }
)
LABELS = {"trust": {1: "low", 2: "fair", 3: "high", 8: "no answer"}, "age": {99: "refused"}}


@pytest.fixture(params=["dta", "sav", "zsav"])
def survey(request, tmp_path):
    options = {"compress": True} if request.param == "zsav" else {}
    write = pyreadstat.write_dta if request.param == "dta" else pyreadstat.write_sav
    write(SURVEY, str(tmp_path / "survey"), variable_value_labels=LABELS, **options)
    return tmp_path / "survey"


def test_labels_are_states_in_the_order_of_their_codes(survey):
    table = mf.read_table(survey, columns=["Trust", "town", "voted"])
    assert table["Trust"].tolist() == ["high", "low", "fair", "high", "low", "no answer"]
    assert table["Trust"].cat.categories.tolist() == ["low", "fair", "high", "no answer"]
    assert table["town"].isna().tolist() == [False, False, True, False, False, False]
    assert table["voted"].tolist() == SURVEY["voted"].tolist()


@pytest.mark.parametrize("code", [8, "no answer"])
def test_na_values_names_a_code_or_its_label(survey, code):
    with pytest.warns(mf.MaskedNCMWarning) as caught:
        found = mf.bound(
            survey, "voted -> trust", "P(trust>=fair | do(voted=0))", na_values=code, missing="drop"
        )
    assert found.lower == 1 and any("1 of 6 rows" in str(w.message) for w in caught)


def test_a_partly_labelled_scale_stays_numbers_aloud(survey):
    with pytest.warns(mf.MaskedNCMWarning, match="'99 = refused'.*`na_values`"):
        assert mf.read_table(survey, columns=["age"])["age"].tolist() == SURVEY["age"].tolist()
    for code in 99, "refused":
        with pytest.warns(mf.MaskedNCMWarning) as caught:
            found = mf.bound(
                survey, "voted -> age", "E[age | do(voted=1)]", na_values=code, missing="drop"
            )
        assert found.lower == pytest.approx(46)
        assert not any("only some" in str(w.message) for w in caught)


def test_two_codes_with_one_label_stay_apart(tmp_path):
    labels = {"job": {1: "other", 2: "farm", 3: "other"}}
    frame = pd.DataFrame({"job": [1, 2, 3, np.nan]})
    pyreadstat.write_sav(frame, str(tmp_path / "t"), variable_value_labels=labels)
    assert mf.read_table(tmp_path / "t")["job"].tolist()[:3] == ["other (1)", "farm", "other (3)"]


def test_what_spss_declares_missing_is_missing(tmp_path):
    pyreadstat.write_sav(SURVEY, str(tmp_path / "t"), missing_ranges={"age": [99]})
    assert mf.read_table(tmp_path / "t")["age"].isna().tolist() == (SURVEY["age"] == 99).tolist()


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_as_pandas_writes_it(tmp_path, version):
    frame = pd.DataFrame({"n": [1, 2, 1], "x": [0.5, np.nan, 2], "k": pd.Categorical(list("bab"))})
    frame["share"] = np.array([0.1, 0.2, 0.1], "float32")
    frame.to_stata(tmp_path / "t.dta", write_index=False, version=version)
    table = mf.read_table(tmp_path / "t.dta")
    pd.testing.assert_frame_equal(table, pd.read_stata(tmp_path / "t.dta"), check_dtype=False)
    assert table["share"].dtype == "float32"


def test_the_code_page_of_an_old_stata_file_is_named(tmp_path):
    garbled = "Омск".encode("cp1251").decode("latin-1")
    pd.DataFrame({"town": [garbled]}).to_stata(tmp_path / "t", write_index=False, version=114)
    with pytest.warns(mf.MaskedNCMWarning, match=f"{garbled}.*`encoding`"):
        mf.read_table(tmp_path / "t")
    assert mf.read_table(mf.TableFile(tmp_path / "t", encoding="cp1251"))["town"][0] == "Омск"


@pytest.mark.parametrize("version", [5, 8])
def test_a_sas_transport_file(tmp_path, version):
    frame = SURVEY[["age", "voted"]]
    pyreadstat.write_xport(frame, str(tmp_path / "t"), file_format_version=version)
    assert mf.read_table(tmp_path / "t").to_dict("list") == frame.to_dict("list")


def test_errors_name_the_file_and_the_remedy(survey, monkeypatch):
    content = survey.read_bytes()
    for changed, remedy in (content[:200], "Export it again"), (gzip.compress(content), "Unpack"):
        survey.write_bytes(changed)
        with pytest.raises(mf.DataError, match=f"survey: .*{remedy}"):
            mf.read_table(survey)
    survey.write_bytes(content)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(mf.InputError, match=r"`stats` extra.*pip install pyreadstat"):
        mf.read_table(survey)


def test_a_catalog_beside_a_sas_table_gives_its_labels(tmp_path, monkeypatch):
    """No library writes these two formats, so their readers are stood in for."""
    table = SimpleNamespace(
        value_labels={}, variable_to_label={"voted": "YESNO"}, readstat_variable_types={}
    )
    catalog = SimpleNamespace(value_labels={"YESNO": {0.0: "no", 1.0: "yes"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bdat", lambda *_, **__: (SURVEY, table))
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_: (None, catalog))
    (tmp_path / "t.sas7bdat").write_bytes(bytes(12) + b"\xc2\xea\x81\x60")
    assert mf.read_table(tmp_path / "t.sas7bdat")["voted"].tolist()[:2] == [0, 1]
    (tmp_path / "formats.sas7bcat").touch()
    assert mf.read_table(tmp_path / "t.sas7bdat")["voted"].tolist()[:2] == ["no", "yes"]
