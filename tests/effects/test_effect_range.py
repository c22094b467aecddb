import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf
from maskedncm_fast.cli import main
from maskedncm_fast.effects.adjustment import adjustment_sets

QUICK = mf.EffectConfig(tuning_rows=200)
CLASS = "a -- t -- m -- y -- a\nt -- y\na -- m"


def linear(rows=2000):
    rng = np.random.default_rng(0)
    a, u, v, w = rng.normal(size=(4, rows))
    t = 0.5 * a + u
    m = 0.6 * t + v
    return pd.DataFrame({"a": a, "t": t, "m": m, "y": 0.4 * t + m + a + w})


def slope(data, given):
    return np.linalg.lstsq(data[["t", *given]].assign(one=1), data["y"], rcond=None)[0][0]


def test_each_effect_is_the_regression_on_the_treatments_parents():
    data = linear()
    found = mf.effect_range(data, "t", "y", CLASS, at=[-0.5, 0.5], config=QUICK)
    assert len(found.effects) == 8 and found.effects["share"].sum() == pytest.approx(1)
    for row in found.effects.itertuples():
        parents = row.parents["t"]
        want = 0 if "y" in parents else slope(data, parents)
        assert row.low <= want <= row.high and row.value == pytest.approx(want, abs=0.12)
    assert (found.lower, found.upper) == (0, found.effects["value"].max())
    assert found.interval[0] <= found.lower and found.upper < found.interval[1]


@pytest.mark.parametrize("seed", range(20))
def test_the_sets_give_every_dags_own_effect_and_share(seed):
    """In linear models that share one covariance matrix, for each DAG of a random class."""
    rng, names = np.random.default_rng(seed), list("abcty")
    weights = np.triu(rng.uniform(0.5, 1, (5, 5)) * (rng.random((5, 5)) < 0.65), 1)
    order = rng.permutation(5)
    weights = weights[order][:, order]
    mixing = np.linalg.inv(np.eye(5) - weights)
    covariance = pd.DataFrame(mixing.T @ mixing, names, names)
    cpdag = mf.Graph(names, [(names[a], names[b]) for a, b in np.argwhere(weights)]).cpdag()

    def regression(target, given):
        return np.linalg.solve(covariance.loc[given, given], covariance.loc[given, target])

    want = []
    for flips in np.ndindex(*[2] * len(cpdag.undirected)):
        arcs = [
            edge[::-1] if flip else edge for edge, flip in zip(cpdag.undirected, flips, strict=True)
        ]
        dag = nx.DiGraph([*cpdag.directed, *arcs])
        dag.add_nodes_from(names)
        if nx.is_directed_acyclic_graph(dag) and cpdag.has_member(dag):
            fitted = pd.DataFrame(0.0, names, names)
            for node in names:
                fitted.loc[list(dag.pred[node]), node] = regression(node, list(dag.pred[node]))
            want.append(np.linalg.inv(np.eye(5) - fitted)[3, 4])
    got = []
    for _, given, share in adjustment_sets(cpdag, "t", "y", names):
        got += [0 if given is None else regression("y", ["t", *given])[0]] * round(
            share * len(want)
        )
    assert sorted(got) == pytest.approx(sorted(want))


def test_one_set_gives_the_answer_of_effect():
    data, graph = linear(300).eval("t = t > 0").eval("y = y + 9"), "a -> t -> y <- a"
    options = {"target": "treated", "scale": "ratio", "cluster": data.index % 40}
    one = mf.effect(data, "t", "y", graph=graph, **options)
    found = mf.effect_range(data, "t", "y", graph, **options)
    assert (found.lower, found.upper, *found.interval) == pytest.approx(
        (one.estimate, one.estimate, *one.interval)
    )
    assert mf.effect_range(data, "t", "y", "y -> t", scale="ratio").interval == (1, 1)


def test_the_errors_point_to_the_tool_that_can_answer():
    data = linear(100)
    with pytest.raises(mf.NoAdjustmentSetError, match="`effect_range`"):
        mf.effect(data, "t", "y", graph=CLASS)
    with pytest.raises(mf.NoAdjustmentSetError, match="`effect_range`"):
        mf.effect(data, "t", "y", graph="a -- t -> y <- a")
    for job in mf.effect, mf.effect_range:
        for graph in "t -> y\nt <-> y", "t -> y <- u -> t":
            with pytest.raises(mf.NoAdjustmentSetError, match="`bound`"):
                job(data, "t", "y", graph=graph)
    with pytest.raises(mf.InputError, match="two levels"):
        mf.effect_range(data, "t", "y", CLASS, at=[-1, 0, 1])
    with pytest.raises(mf.InputError, match="needs a `graph`"):
        mf.effect_range(data, "t", "y", None)


def test_the_command(tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    linear(200).to_csv("data.csv", index=False)
    (tmp_path / "class.txt").write_text(CLASS)
    command = "effect-range data.csv --graph class.txt --treatment t --outcome y --at -1 1"
    assert main([*command.split(), "--json", "--out", "out", "--save", "saved"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == mf.load("saved").to_dict() and printed["treated"] == 1
    assert len(pd.read_csv("out/effects.csv")) == 8 and (tmp_path / "out/effects.png").exists()
