import gzip
import itertools
import json
import os
import subprocess
import sys
import time
import unicodedata

import pandas as pd
import pytest

import maskedncm_fast as mf
from maskedncm_fast.cli import main
from maskedncm_fast.cli.query_file import _read_queries

QUERIES = [f"P({y}=1 | do({x}=0))" for y, x in itertools.permutations("WXYZ", 2)]


@pytest.fixture
def command(tmp_path, capsys):
    main(["simulate", "kite", "--rows", "2000", "--out", str(tmp_path)])
    capsys.readouterr()

    def build(queries, *flags):
        (tmp_path / "queries.txt").write_text("# a comment\n\n" + "\r\n".join(queries), "utf-8-sig")
        data, graph, file = (
            str(tmp_path / name) for name in ("data.csv", "graph.txt", "queries.txt")
        )
        return ["bound", data, "--graph", graph, "--queries", file, *map(str, flags)]

    return build


def test_a_bad_query_gets_its_line_and_the_rest_go_on(command, capsys):
    assert (
        main(command([QUERIES[0], "P(y=1 | do(X=0))", QUERIES[1]], "--executor", "threads:2")) == 2
    )
    output = capsys.readouterr()
    lines = [json.loads(line) for line in output.out.splitlines()]
    assert [line["index"] for line in lines] == [0, 1, 2]
    assert "Did you mean 'Y'" in lines[1]["error"] and lines[2]["lower"] <= lines[2]["upper"]
    assert "1 of 3 queries failed" in output.err


def test_a_killed_run_resumes_with_nothing_lost_or_repeated(command, tmp_path, capsys):
    queries, results = QUERIES * 40, tmp_path / "out" / "results.jsonl"
    assert main(command(queries)) == 0
    expected = capsys.readouterr().out
    arguments = command(queries, "--out", results.parent)
    with subprocess.Popen([sys.executable, "-m", "maskedncm_fast", *arguments]) as process:
        while process.poll() is None and not (results.exists() and results.stat().st_size > 5000):
            time.sleep(0.002)
        process.kill()
    results.write_bytes(results.read_bytes()[:-20])  # as when the kill lands inside a write
    assert len(results.read_text()) < len(expected)
    for _ in range(2):
        assert main(arguments) == 0
        assert results.read_text() == expected


def test_resuming_with_other_inputs_is_refused_and_loses_nothing(command, tmp_path, capsys):
    out = tmp_path / "out"
    assert main(command(QUERIES[:2], "--out", out)) == 0
    before = (out / "results.jsonl").read_text()
    assert main(command(QUERIES[1:], "--out", out)) == 2
    assert main(command(QUERIES, "--out", out, "--method", "exact")) == 2
    with open(tmp_path / "data.csv", "a") as data:
        data.write("0,0,0,0\n")
    assert main(command(QUERIES, "--out", out)) == 2
    assert capsys.readouterr().err.count("Choose another --out") == 3
    assert (out / "results.jsonl").read_text() == before


ONE, TWO = "P(Y=né | do(X=0))", 'P(Y="a\xa0b" | do(X=1, Z=0))'
CELL = '"' + TWO.replace('"', '""') + '"'


@pytest.mark.parametrize(
    "content",
    [
        f"{ONE}\r{TWO}".encode("cp1252"),
        f"{ONE}\r\n{TWO}\r\n".encode("utf-16"),
        gzip.compress(f"{ONE}\n{TWO}".encode()),
        unicodedata.normalize("NFD", f"```text\n{ONE}\n{TWO}\n```").encode(),
        f"{ONE};;\n;;\n;{CELL};\n".encode(),
        f"Query\n{ONE}\n{TWO}\n".encode(),
        f'My list\n,query,note\n0,{ONE},"a, b"\n,,\n1,{CELL},\n'.encode(),
    ],
)
def test_queries_are_read_as_editors_and_spreadsheets_save_them(tmp_path, content):
    (tmp_path / "queries").write_bytes(content)
    assert _read_queries(tmp_path / "queries") == [ONE, TWO]


def test_a_state_is_found_however_its_accents_are_encoded():
    data = {"x": [0, 0, 0, 0], "y": ["ne\u0301", "a's b", "a's b", "a's b"]}
    query = 'P(y="a\u2019s\xa0b" | DO(x=0)) \u2013 P(y=né | do(x=0))  # Ann\'s'
    with pytest.warns(mf.MaskedNCMWarning, match="one DAG"):
        assert mf.bound(data, "x -> y", query).lower == pytest.approx(0.75 - 0.25)


def test_a_renamed_partition_is_other_data(command, tmp_path, capsys):
    arguments = command(QUERIES[:1], "--out", tmp_path / "out")
    pd.read_csv(arguments[1]).to_parquet(tmp_path / "parts", partition_cols=["W"])
    arguments[1] = str(tmp_path / "parts")
    assert main(arguments) == main(arguments) == 0
    (tmp_path / "parts" / "W=1").rename(tmp_path / "parts" / "W=2")
    assert main(arguments) == 2
    assert "other inputs or options ('partitions')" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="names a pipe by /dev/fd")
def test_a_graph_from_a_pipe_is_checked_for_changes(command, tmp_path, capsys):
    arguments = command(["P(Y=1 | do(X=0))"], "--out", tmp_path / "out")
    for text, status in (b"X -- Y", 0), (b"X -- Y", 0), (b"X -> Y", 2):
        reading, writing = os.pipe()
        os.write(writing, text)
        os.close(writing)
        arguments[3] = f"/dev/fd/{reading}"
        assert main(arguments) == status
        os.close(reading)
    assert "('graph')" in capsys.readouterr().err
