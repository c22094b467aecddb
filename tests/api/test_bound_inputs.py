"""`bound` and its command, given tables and graphs in other forms than the plainest."""

import json

import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf
from maskedncm_fast.cli import main

GRAPH = mf.as_graph("z -- x -- y -- z")
QUERY = "P(y=1 | do(x=1))"


@pytest.fixture(scope="module")
def rows():
    noise = np.random.default_rng(0).random((3, 600))
    z = noise[0] < 0.4
    x = noise[1] < 0.2 + 0.6 * z
    return pd.DataFrame({"z": z, "x": x, "y": noise[2] < 0.1 + 0.3 * x + 0.5 * z}).astype(int)


def ends(data, graph=GRAPH, query=QUERY, **options):
    result = mf.bound(data, graph, query, method="exact", **options)
    return pytest.approx((result.lower, result.upper, result.rows), abs=1e-12)


def test_weights_stand_for_repeated_rows(rows):
    assert ends(rows.value_counts().reset_index(), weights="count") == ends(rows).expected


def test_the_result_records_what_the_options_did(rows):
    messy = rows.assign(x=rows["x"].mask(rows.index < 50, -9), y=rows["y"] + rows.index / 1e4)
    options = {"missing": "drop", "na_values": -9, "bins": {"y": [0, 0.5, 2]}}
    with pytest.warns(mf.MaskedNCMWarning, match="50 of 600 rows were dropped"):
        result = mf.bound(messy, GRAPH, QUERY, **options)
    assert (result.lower, result.upper, result.rows) == ends(rows[50:])
    assert "dropped" in result.warnings[0]
    assert len(result.to_dict()["notes"]) == 3


@pytest.mark.filterwarnings("ignore:The graph is one DAG")
def test_names_serve_the_table_the_graph_or_both(rows):
    dag = mf.as_graph("z -> x -> y <- z")
    expected, matrix, names = ends(rows, dag).expected, dag.to_matrix("column_to_row"), list(rows)
    assert ends(rows.to_numpy(), dag, names=names) == expected
    assert ends(rows[names[::-1]], matrix, names=names, convention="column_to_row") == expected
    assert ends(rows.to_numpy(), matrix, names=iter(names), convention="column_to_row") == expected
    with pytest.raises(mf.InputError, match=r"only numbered.*--names"):
        ends(rows, matrix, convention="column_to_row")

    # Columns that really are called X3, X1, X2 do not rename a graph that uses those names.
    names, query = ["X3", "X1", "X2"], "P(X2=1 | do(X1=1))"
    text = "X3 -> X1 -> X2 <- X3"
    assert ends(rows.to_numpy(), mf.as_graph(text), query, names=names) == expected
    with pytest.raises(mf.InputError, match="unclear"):
        ends(rows.to_numpy(), text, query, names=names)


@pytest.mark.parametrize(
    ("graph", "reason"),
    [("x o-> y", "PAG.*hidden confounders"), ("dag { y [latent] x <- z -> y }", "'y'.*latent")],
)
def test_a_pag_and_a_latent_outcome_are_refused_with_the_reason(rows, graph, reason):
    with pytest.raises(mf.InputError, match=reason):
        ends(rows, graph)


def test_the_flags(rows, tmp_path, capsys):
    table = rows.value_counts().reset_index().astype({"y": float})
    table.loc[len(table)] = [-9, 1, 1, 5]
    table.to_csv(tmp_path / "t", sep=":", decimal=",", header=False, index=False)
    (tmp_path / "g").write_text("X1 -> X2 -> X3 -> X1\nX2 -> X1\nX3 -> X2\nX1 -> X3")
    (tmp_path / "named").write_text("z -> x -> y -> z\nx -> z\ny -> x\nz -> y")
    flags = "--separator : --decimal , --names z,x,y,n --weights n --missing drop --na-values -9 "
    flags += "--bins y=0,0.5,1 --repair --json"
    command = ["bound", str(tmp_path / "t"), "--query", QUERY, *flags.split(), "--graph"]
    assert main([*command, str(tmp_path / "named")]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert (result["lower"], result["upper"], result["rows"]) == ends(rows)
    assert "x -> y and y -> x became x -- y" in printed.err
    assert main([*command, str(tmp_path / "g")]) == 2
    assert "4 names, but the graph has 3" in capsys.readouterr().err


def test_the_graph_command_converts(tmp_path, capsys):
    (tmp_path / "m").write_text("0 0\n1 0\n")
    assert main(["graph", str(tmp_path / "m")]) == 2
    assert "--convention" in capsys.readouterr().err
    flags = ["--convention", "column_to_row", "--names", "a", "b", "--format", "dagitty"]
    assert main(["graph", str(tmp_path / "m"), *flags]) == 0
    assert capsys.readouterr().out == "dag {\na\nb\na -> b\n}\n"
