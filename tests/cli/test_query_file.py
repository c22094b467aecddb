import itertools
import json
import subprocess
import sys
import time

import pytest

from maskedncm_fast.cli import main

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
