import importlib
from pathlib import Path


def test_the_grid_resumes_after_an_interruption(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    figures = importlib.import_module("masked_ncm_figures")
    options = ["--graphs=chain", "--methods=exact", "--dimensions=1", "--data-sets=2", "--out"]
    figures.main([*options, str(tmp_path)])
    log = tmp_path / "runs.jsonl"
    first, second = log.read_text().splitlines()
    log.write_text(f"{first}\n{second[:40]}")

    figures.main([*options, str(tmp_path)])
    assert log.read_text().splitlines()[0] == first  # its time would differ in a second run
    assert len(figures.finished_runs(log)) == 2
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["figure_3.png", "figure_5.png"]
    assert "Quoted from the paper" in capsys.readouterr().out
