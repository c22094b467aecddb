import json
import os
import signal
import subprocess
import sys

import pytest

from maskedncm_fast.cli import main

QUERY = "P(Y=1 | do(X=0))"


@pytest.fixture
def kite(tmp_path, capsys):
    assert main(["simulate", "kite", "--rows", "20000", "--out", str(tmp_path)]) == 0
    capsys.readouterr()
    return tmp_path


def bound(folder, *flags, graph="graph.txt", query=QUERY):
    return [
        "bound",
        str(folder / "data.csv"),
        "--graph",
        str(folder / graph),
        "--query",
        query,
        *flags,
    ]


def test_simulate_then_bound_recovers_the_truth(kite, capsys):
    truth = json.loads((kite / "truth.json").read_text())
    flags = ["--json", "--cpdag", "--method", "attention", "--config", "heads=2", "--progress"]
    assert main(bound(kite, *flags, graph="true_graph.txt")) == 0
    output = capsys.readouterr()
    result = json.loads(output.out)
    assert (result["lower"], result["upper"]) == pytest.approx(
        (truth["lower"], truth["upper"]), abs=0.02
    )
    assert result["config"]["heads"] == 2 and "Training" in output.err


def test_warnings_and_errors_go_to_standard_error(kite, capsys):
    assert main(bound(kite, graph="true_graph.txt")) == 0
    output = capsys.readouterr()
    assert "lies in" in output.out and output.err.startswith("warning: The graph is one DAG")
    assert main(bound(kite, query="P(y=1 | do(X=0))")) == 2
    output = capsys.readouterr()
    assert output.out == "" and output.err.count("\n") == 1 and "Did you mean 'Y'" in output.err


def test_the_demo_puts_the_network_beside_the_truth(capsys):
    assert main(["demo", "--rows", "200000", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["method"] == "attention"
    assert [result["lower"], result["upper"]] == pytest.approx(
        list(result["truth"].values()), abs=0.01
    )
    assert main(["demo", "--rows", "20000"]) == 0
    assert "true bounds" in capsys.readouterr().out


def test_info_names_the_instruction_set(isa, capsys):
    assert main(["info", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["isa"] == isa and {"threads", "cuda_built", "cuda_available"} <= facts.keys()


def test_help_and_exact_bounds_do_not_import_torch(kite):
    program = (
        "import sys; from maskedncm_fast.cli.main import build_parser, main;"
        "build_parser().format_help(); assert 'pandas' not in sys.modules;"
        "assert main(sys.argv[1:]) == 0; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, *bound(kite)], check=True, capture_output=True)


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_stops_training_cleanly(kite):
    endless = ["--config", "steps=3000000", "--config", "most_steps=3000000", "--progress"]
    command = [
        sys.executable,
        "-m",
        "maskedncm_fast",
        *bound(kite, "--method", "attention", *endless),
    ]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            assert b"Training" in process.stderr.read(400)
            process.send_signal(signal.SIGINT)
            rest = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and b"Traceback" not in rest


def test_out_does_not_write_over_the_graph_that_was_read(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("maskedncm_fast.reports.report.picture_kinds", lambda result: [])
    mine = '# by hand\n"=x" -> y\n'
    (tmp_path / "graph.txt").write_text(mine)
    assert main(["simulate", "graph.txt", "--rows", "500", "--out", "."]) == 0
    assert (tmp_path / "data.csv").read_text().startswith('"\'=x"')
    flags = ["--cpdag", "--query", 'P(y=1 | do("=x"=0))', "--out", str(tmp_path)]
    assert main(["bound", "data.csv", "--graph", "graph.txt", *flags]) == 0
    assert (tmp_path / "graph.txt").read_text() == mine and (tmp_path / "result.json").exists()
    assert capsys.readouterr().err.count("is an input") == 2
