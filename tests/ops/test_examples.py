"""The programs in examples/ run, and both sides of each comparison learn something."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def output_of(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", ["notears.py", "dagma.py"])
def test_both_penalties_find_the_same_arcs(output_of, name):
    theirs, ours = re.findall(r"(\d+) of (\d+) arcs", output_of(name, "--nodes=6"))
    assert ours == theirs and int(ours[0]) > int(ours[1]) / 2


def test_the_graph_transformer_learns_either_way(output_of, kernels_run):
    output = output_of("graph_transformer.py", "--nodes=200", "--epochs=12")
    theirs, ours = map(float, re.findall(r"([\d.]+)% right", output))
    assert min(theirs, ours) > 50 and "listed_attention_backward" in kernels_run
