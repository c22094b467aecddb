"""`run/` holds a bulk run that the release fd041a1 began, cut off after two of its four queries."""

import json
import shutil
from pathlib import Path

import pytest

from maskedncm_fast.cli import main
from maskedncm_fast.cli.commands import bound

COMMAND = ["bound", "data.csv", "--graph", "graph.txt", "--queries", "queries.txt", "--out", "out"]


@pytest.fixture(autouse=True)
def copy_with_a_new_flag(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("run"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    add_arguments = bound.add_arguments

    def with_new_flag(parser):
        add_arguments(parser)
        parser.add_argument("--added-later", default="usual")

    monkeypatch.setattr(bound, "add_arguments", with_new_flag)


def test_it_resumes():
    results = Path("out/results.jsonl")
    begun = results.read_text()
    assert main(COMMAND) == 0
    assert results.read_text().startswith(begun)
    assert [json.loads(line)["index"] for line in results.read_text().splitlines()] == [0, 1, 2, 3]


@pytest.mark.parametrize("flags", [["--added-later", "other"], ["--seed", "1"]])
def test_it_does_not_resume_under_other_options(flags, capsys):
    assert main([*COMMAND, *flags]) == 2
    assert flags[0].strip("-").replace("-", "_") in capsys.readouterr().err
