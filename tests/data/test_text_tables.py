"""One table, saved in the ways that people, spreadsheets, R and Windows save it."""

import bz2
import csv
import gzip
import io
import lzma
import os
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import maskedncm_fast as mf
from maskedncm_fast._core import limits
from maskedncm_fast._core.errors import DataError
from maskedncm_fast.data.sources import text_blocks
from maskedncm_fast.data.sources.frames import read_frame
from maskedncm_fast.data.sources.table_file import ReadLog

ROWS = 40
CELLS = ["yes", "New York", "Lee, A", "a;b", "a|b", "O'Neil", 'say "no"', "two\nlines", "é"]
CLEAN = {
    "dose": [row % 3 for row in range(ROWS)],
    "région": [("Nord Est", "None", "Süd")[row * 7 % 5 % 3] for row in range(ROWS)],
    "level": [(0.5, 1234.25, -2.0, 12.5)[row % 4] for row in range(ROWS)],
}


def lines(separator=",", cell=str):
    rows = [list(CLEAN), *zip(*CLEAN.values(), strict=True)]
    return [separator.join(map(cell, row)) for row in rows]


def text(separator=",", cell=str):
    return "\n".join(lines(separator, cell)) + "\n"


def floats(write):
    return lambda value: write(value) if isinstance(value, float) else str(value)


def quoted(value):
    return f'"{value}"'


def as_r(value):
    return quoted(value) if isinstance(value, str) else str(value)


def inserted(place, extra):
    return "\n".join([*lines()[:place], extra, *lines()[place:]])


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


SAME = {
    "clean": text(),
    "semicolons": text(";"),
    "tabs": text("\t"),
    "bars": text("|"),
    "windows": text().replace("\n", "\r\n"),
    "old mac": text().replace("\n", "\r"),
    "no last line end": text().rstrip(),
    "utf-8 with a mark": text().encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "utf-16 without a mark": text().encode("utf-16-le"),
    "utf-32": text().encode("utf-32"),
    "windows-1252": text(";").encode("cp1252"),
    "decomposed accents": text().replace("ü", "u\u0308"),
    "gzip": gzip.compress(text().encode()),
    "bzip2": bz2.compress(text().encode()),
    "xz": lzma.compress(text().encode()),
    "decimal commas": text(";", floats(lambda x: str(x).replace(".", ","))),
    "quoted decimal commas": text(",", floats(lambda x: quoted(str(x).replace(".", ",")))),
    "thousands points": text(";", floats(german)),
    "thousands commas": text(",", floats(lambda x: f'"{x:,}"')),
    "thousands spaces": text(";", floats(lambda x: german(x).replace(".", "\xa0"))),
    "exponents": text(",", floats(lambda x: f"{x:E}")),
    "1.0 for 1": text().replace("\n1,", "\n1.0,", 3),
    "wide digits": text().replace("\n1,", "\n\uff11,", 1),
    "typeset minus": text().replace("-", "\u2212"),
    "all quoted": text(",", quoted),
    "spaces after": text(", "),
    "spaces before quotes": text(", ", quoted),
    "spaces around": text(" ; "),
    "a title": "Survey of 2020\n\n" + text(),
    "a padded title": "Survey of 2020,,\n,,\n" + text(),
    "export details": "Exported:,2024-01-02\nBy:,lab\n" + text(),
    "a full row of details": "Export,by lab,final\n\n" + text(),
    "group names": "Given,Given,Measured\n" + text(),
    "comments": "# made by hand, twice, well\n" + text(),
    "declared separator": "sep=;\n" + text(";"),
    "code fence": f"```csv\n{text()}```\n",
    "empty rows": inserted(5, "\n,,\n   ") + "\n,,\n\n",
    "joined files": inserted(9, lines()[0]),
    "an empty last column": text().replace("\n", ",\n"),
    "an empty first column": "".join(f",{line}\n" for line in lines()),
    "write.csv": "\n".join(f'"{i or ""}",{x}' for i, x in enumerate(lines(",", as_r))),
    "write.table": "\n".join(f'"{i}" ' * (i > 0) + x for i, x in enumerate(lines(" ", as_r))),
    "aligned": text("", lambda value: f"{as_r(value):>12}"),
}


def saved(folder, content):
    path = folder / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(folder, content, columns=None, names=None, **options):
    file = mf.TableFile(saved(folder, content), **options)
    return mf.read_table(file, columns=columns, names=names).to_dict("list")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text_blocks, "FIRST_BLOCK_BYTES", 64)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 100)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_clean_table(tmp_path, form, request):
    if form == "windows-1252":
        warnings.filterwarnings("ignore", ".*not Unicode")
    assert read(tmp_path, SAME[form]) == CLEAN
    plainly = read_frame(saved(tmp_path, SAME[form]), log=ReadLog(backend="reference"))
    assert plainly.to_dict("list") == CLEAN
    request.getfixturevalue("small_blocks")
    assert read(tmp_path, SAME[form], list(CLEAN)) == CLEAN


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (inserted(1, "mg,,cm"), "units"),
        (inserted(1, "-,,-"), "units"),
        (text() + "39,Total,12\n", "total"),
    ],
)
def test_a_row_that_is_not_data_is_skipped_aloud(tmp_path, content, warning):
    with pytest.warns(mf.MaskedNCMWarning, match=warning):
        assert read(tmp_path, content) == CLEAN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "empty"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ('a,b\n"1,234",1\n5,2\n', "'1,234', which could be 1.234 or 1234"),
        ("a;b\n1.234;1\n5;2\n", "'1.234', which could be"),
        ("a;b\n1.5;1\n2,5;2\n", "different decimal marks"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "Line 4 .* has 3 cells"),
        ("a,b,c\n1,2,3\n4,5,6\n1,1,1\n7,8", "Line 5 .* has 2 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "Line 3 opens a quote"),
        ("1,0,1\n0,0,1\n1,1,0\n", "looks like data.*--names"),
        ("yes,no\nyes,yes\nno,no\n", "looks like data"),
        ("a,b\n1,2,3\n1,4,5\n1,0,0\n", "header has 2 names"),
        (b"\xd0\xcf\x11\xe0" + bytes(40), r"\.xls"),
        (bytes(range(256)) * 4, "not a table"),
        (gzip.compress(text().encode())[:-20], "damaged"),
    ],
)
def test_doubt_is_an_error_that_names_its_cause(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, content)


def test_options_settle_each_doubt(tmp_path):
    assert read(tmp_path, "a;b\n1.234;1\n5;2\n", decimal=",")["a"] == [1234, 5]
    assert read(tmp_path, "a;b\n1.234;1\n5;2\n", decimal=".")["a"] == [1.234, 5]
    assert read(tmp_path, "a:b\n1:2\n", separator=":") == {"a": [1], "b": [2]}
    assert read(tmp_path, "a,b\nдж,1\n".encode("cp1251"), encoding="cp1251")["a"] == ["дж"]
    assert read(tmp_path, "a,b\nNA,1\nEU,2\n", keep=["NA"])["a"] == ["NA", "EU"]
    assert read(tmp_path, "x,y\n5,9\n1,2\n", header=2) == {"5": [1], "9": [2]}
    assert read(tmp_path, "0,1\n1,1\n0,0\n", names=["a", "b"]) == {"a": [0, 1, 0], "b": [1, 1, 0]}
    assert read(tmp_path, "a,b\n1,1\n0,0\n", names=["b", "a"]) == {"a": [1, 0], "b": [1, 0]}


def test_names_may_be_numbers(tmp_path):
    assert read(tmp_path, "2,0,1\n1,1,0\n", ["0", "1", "2"]) == {"0": [1], "1": [0], "2": [1]}


def test_total_may_be_a_state(tmp_path):
    assert len(read(tmp_path, "hip,fell\nPartial,0\nPartial,1\nTotal,1\n")["hip"]) == 3


def test_a_row_is_empty_only_if_the_unread_columns_are_too(tmp_path):
    column = read(tmp_path, "a,b\n1,2\n,3\n,\n4,5\n", ["a"])["a"]
    np.testing.assert_array_equal(column, [1, np.nan, 4])


def test_columns_match_across_case_and_spacing_but_not_to_causal_learns_numbers(tmp_path):
    assert read(tmp_path, "Blood_Pressure ,x,X\n1,2,3\n", ["blood pressure", "X"]) == {
        "blood pressure": [1],
        "X": [3],
    }
    with pytest.raises(DataError, match="--names"):
        read(tmp_path, "t,x1,x2\n1,2,3\n", ["X1", "X2", "X3"])


@pytest.mark.usefixtures("small_blocks")
def test_late_surprises_change_no_earlier_row(tmp_path, monkeypatch):
    monkeypatch.setattr("maskedncm_fast.data.sources.separated._SAMPLE_CELLS", 0)
    late = '3+,70000,"two\nlines é"\n1.0,0.5,5\'11"\n'
    table = read(tmp_path, ("a,b,c\n" + "1,2,x\n" * 200 + late).encode("cp1252"))
    assert table["a"] == ["1"] * 200 + ["3+", "1"]
    assert table["b"] == [2] * 200 + [70000, 0.5]
    assert table["c"][-3:] == ["x", "two\nlines é", "5'11\""]


def test_truth_values_long_codes_and_missing_words(tmp_path):
    table = read(tmp_path, f"a,b,c,d\nTRUE,{10**20 + 1},?,?\nfalse,{10**20},1,None\n")
    assert table["a"] == [True, False]
    assert table["b"] == [str(10**20 + 1), str(10**20)]
    assert pd.isna(table["c"][0])
    assert table["d"] == ["?", "None"]


@pytest.mark.parametrize(("limit", "size"), [("COLUMNS", 2), ("CELLS", 50), ("LINE_BYTES", 5)])
def test_limits(tmp_path, monkeypatch, limit, size):
    monkeypatch.setattr(limits, limit, size)
    with pytest.raises(DataError, match="limit"):
        read(tmp_path, text().rstrip())


def test_the_public_tables(public_data):
    for name, separator in ("sachs_pooled.txt", "\t"), ("sachs_observational.csv", ","):
        path = public_data / "sachs" / name
        pd.testing.assert_frame_equal(mf.read_table(path), pd.read_csv(path, sep=separator))
    names = [f"column {number}" for number in range(30)]
    path = public_data / "ihdp" / "ihdp_npci_1.csv"
    pd.testing.assert_frame_equal(mf.read_table(path, names=names), pd.read_csv(path, names=names))
    with pytest.raises(DataError, match="--names"):
        mf.read_table(path)


def test_compression_is_told_by_content(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(text().encode())
    assert mf.read_table(tmp_path / "t.csv.gz").to_dict("list") == CLEAN


def test_a_code_page_that_is_guessed_is_named_with_a_word(tmp_path):
    content = "miasto,n\nŁódź,1\n".encode("cp1250")
    with pytest.warns(mf.MaskedNCMWarning, match=r"table\.csv.*cp1252.*'£ódŸ'.*`encoding`"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding="cp1250")["miasto"] == ["Łódź"]


def test_a_very_long_cell_is_a_cell(tmp_path):
    for note in "z" * 300_000, '"' + "z, " * 100_000 + 'z"':
        table = read(tmp_path, f"a,note\n1,{note}\n" + "2,short\n" * 25)
        assert table["note"][0] == note.strip('"') and table["a"] == [1] + [2] * 25


def test_words_split_at_single_spaces_are_named(tmp_path):
    content = "place name\n" + "Las Vegas\nSan Diego\n" * 3
    with pytest.warns(mf.MaskedNCMWarning, match="--separator"):
        read(tmp_path, content)
    assert list(read(tmp_path, content, separator=",")) == ["place name"]


@pytest.mark.filterwarnings("error")
def test_a_sign_for_missing_among_labels_is_named(tmp_path):
    content = "work,stars\nfarm,*\n?,**\nshop,*\n"
    with pytest.warns(mf.MaskedNCMWarning, match=r"'\?'.*'work'.*`na_values`"):
        read(tmp_path, content)
    assert read(tmp_path, content, keep=["?"])["work"] == ["farm", "?", "shop"]


def test_a_row_of_state_counts_is_skipped_aloud(tmp_path):
    rows = "".join(f"{row % 2},{row % 3}\n" for row in range(30))
    with pytest.warns(mf.MaskedNCMWarning, match="numbers of states"):
        assert len(read(tmp_path, "a,b\n2,3\n" + rows)["a"]) == 30
    assert len(read(tmp_path, "a,b\n2,2\n" + rows)["a"]) == 31


@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3), min_size=4, max_size=12),
    st.sampled_from(",;\t|"),
)
@settings(deadline=None, derandomize=True, max_examples=60)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator):
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([["one", "two", "three"], *rows])
    table = read(tmp_path_factory.mktemp("csv"), content.getvalue())
    assert list(map(list, zip(*table.values(), strict=True))) == rows


@pytest.mark.skipif(sys.platform != "linux", reason="names a pipe by /dev/fd")
@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
def test_a_pipe_gives_its_header_and_then_its_rows():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(b"x[0],x[1],y\n0,1,1\n0,1,0\n1,1,0\n"))
    os.close(writing)
    found = mf.bound(f"/dev/fd/{reading}", "x -> y", 'P(y=1 | do(x="0,1"))', method="exact")
    os.close(reading)
    assert found.lower == 0.5


def test_plain_files_import_no_detector(tmp_path):
    path = saved(tmp_path, "a;b\n1,5;New York\n2,5;Rome\n")
    script = f"import maskedncm_fast as mf, sys; mf.read_table({str(path)!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"chardet", "clevercsv", "torch"}.intersection(modules)


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            b"mass, kg;height, m\n1,5;2,5\n3,5;4,5\n",
            {"mass, kg": [1.5, 3.5], "height, m": [2.5, 4.5]},
        ),
        (b"Field trial\nMay 2020\nsoil, dose\nwet, 1\n", {"soil": ["wet"], "dose": [1]}),
        (
            b"Field trial\nMay 2020\nsoil,city\nwet,New York\n",
            {"soil": ["wet"], "city": ["New York"]},
        ),
        (b"Trial\n\nsoil dose\n" + b"wet 1,5\n" * 30, {"soil": ["wet"] * 30, "dose": [1.5] * 30}),
        (b"a,b\n<5,<1\n7,8\n9,8\n6,2\n", {"a": ["<5", "7", "9", "6"], "b": ["<1", "8", "8", "2"]}),
        (b"a,b\r\n1,caf\xe9\r\n\x1a", {"a": [1], "b": ["café"]}),
    ],
    ids=["commas in names", "title, spaces", "title, city", "title, R", "censored", "DOS"],
)
def test_commas_spaces_and_signs_do_not_move_the_table(tmp_path, content, expected):
    (tmp_path / "t.csv").write_bytes(content)
    assert mf.read_table(tmp_path / "t.csv").to_dict("list") == expected
