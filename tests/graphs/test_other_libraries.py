"""Graphs to and from the real libraries, whose own methods say which way each edge points."""

import io

import networkx as nx
import numpy as np
import pytest

import maskedncm_fast as mf
from maskedncm_fast._core.errors import GraphError
from maskedncm_fast.graphs.network import read_network

DAG = mf.as_graph("a -> c <- b\na -> d\nalone")
CLASS = DAG.cpdag()
CONFOUNDED = mf.as_graph("a -> b\na <-> b\nb <-> c")


def test_networkx():
    assert mf.as_graph(CLASS.to_networkx()) == CLASS
    assert mf.as_graph(nx.path_graph(3), names=["x", "y", "z"]) == mf.as_graph("x -- y -- z")
    assert mf.as_graph([("a", "b"), ("c", "b")]) == mf.as_graph("a -> b <- c")
    digraph = CLASS.to_networkx()
    digraph.remove_node("alone")
    for arcs in digraph.edges, nx.to_pandas_edgelist(digraph)[::-1]:
        assert mf.as_graph(arcs) == mf.as_graph(digraph)
    with pytest.raises(GraphError, match="More than one node"):
        mf.as_graph(nx.DiGraph([(1, "1")]))


def test_pgmpy():
    base = pytest.importorskip("pgmpy.base")
    assert DAG.to_pgmpy().get_parents("d") == ["a"]
    assert mf.as_graph(DAG.to_pgmpy().to_pdag()) == CLASS
    for graph in DAG, CLASS, CONFOUNDED, mf.as_graph("u [latent]\nu -> a"):
        assert mf.as_graph(graph.to_pgmpy()) == graph
    with pytest.raises(GraphError, match="MAG"):
        mf.as_graph(base.MAG([("a", "b", "-", ">")]))


def test_causal_learn(tmp_path):
    pytest.importorskip("causallearn")
    from causallearn.utils.DAG2CPDAG import dag2cpdag
    from causallearn.utils.TXT2GeneralGraph import txt2generalgraph

    theirs = DAG.to_causal_learn()
    assert theirs.is_parent_of(theirs.get_node("a"), theirs.get_node("d"))
    assert mf.as_graph(dag2cpdag(theirs)) == CLASS
    for graph in DAG, CLASS, CONFOUNDED:
        theirs = graph.to_causal_learn()
        assert mf.as_graph(theirs) == mf.as_graph({"G": theirs}) == graph
        assert mf.as_graph(str(theirs)) == graph
    CLASS.write(tmp_path / "g.tetrad")
    assert mf.as_graph(txt2generalgraph(str(tmp_path / "g.tetrad"))) == CLASS


def test_causal_learns_searches():
    pytest.importorskip("causallearn")
    from causallearn.search.ConstraintBased.FCI import fci
    from causallearn.search.ConstraintBased.PC import pc
    from causallearn.utils.GraphUtils import GraphUtils

    a, b, c = np.random.default_rng(0).normal(size=(3, 500))
    rows = np.column_stack([a + b + c, a, b])
    found = pc(rows, show_progress=False)
    for form in found, found.G, GraphUtils.to_pydot(found.G).to_string():
        assert mf.as_graph(form, names=["c", "a", "b"]) == mf.as_graph("a -> c <- b")
    with pytest.raises(GraphError, match="PAG"):
        mf.as_graph(fci(rows, show_progress=False))


def test_pyagrum(tmp_path):
    gum = pytest.importorskip("pyagrum")
    network = gum.fastBN("a[3]->c<-b;a->d;alone")
    assert mf.as_graph(network) == mf.as_graph(network.toDot()) == DAG
    assert mf.as_graph(gum.EssentialGraph(network)) == CLASS
    assert DAG.to_pyagrum().existsArc(DAG.nodes.index("a"), DAG.nodes.index("d"))
    for graph in DAG, CLASS:
        assert mf.as_graph(graph.to_pyagrum(), names=graph.nodes) == graph
    assert mf.as_graph(gum.CausalModel(network, [("u", ["b", "d"])])).latent == ("u",)

    gum.saveBN(network, str(tmp_path / "n.bif"))
    ours = read_network(tmp_path / "n.bif")
    for index in np.ndindex(ours.tables["c"].shape):
        where = dict(zip((*ours.parents["c"], "c"), index, strict=True))
        assert ours.tables["c"][index] == pytest.approx(network.cpt("c")[where], abs=1e-5)


def test_bif_tables_agree_with_pgmpy():
    readwrite = pytest.importorskip("pgmpy.readwrite")
    text = "network n {\n}\n" + "".join(
        f"variable {name} {{\n type discrete [ {len(states)} ] {{ {', '.join(states)} }};\n}}\n"
        for name, states in {"a": "xy", "b": "xyz", "c": "xy"}.items()
    )
    text += "probability ( a ) {\n table 0.5, 0.5;\n}\nprobability ( b ) {\n table 1, 0, 0;\n}\n"
    text += (
        "probability ( c | a, b ) {\n table .1, .2, .3, .4, .5, .6, .9, .8, .7, .6, .5, .4;\n}\n"
    )
    theirs = readwrite.BIFReader(string=text).get_model().get_cpds("c").values
    ours = read_network(io.StringIO(text)).tables["c"]
    np.testing.assert_allclose(ours, np.moveaxis(theirs, 0, -1))
