import gzip
import io
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import maskedncm_fast as mf
from maskedncm_fast._core.errors import CyclicGraphError, GraphError
from maskedncm_fast.graphs.network import read_network
from sample_texts import BIF, CLASS, GRAPH_TEXTS, LABELLED, ROWS

DAG = mf.Graph(["a", "b", "c"], [("a", "c"), ("b", "c")])


def read(text, **options):
    return mf.read_graph(io.StringIO(text), **options)


SAVINGS = {
    "utf-8": str.encode,
    "windows": lambda text: text.replace("\n", " \r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r").encode("utf-16"),
    "fenced and gzipped": lambda text: gzip.compress(f"```\n{text}\n```\n\n".encode()),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", GRAPH_TEXTS)
def test_one_class_in_every_form(tmp_path, form):
    for save in SAVINGS.values():
        (tmp_path / "graph").write_bytes(save(GRAPH_TEXTS[form]))
        assert mf.read_graph(tmp_path / "graph", convention="row_to_column") == CLASS
    assert mf.as_graph(GRAPH_TEXTS[form], convention="row_to_column") == CLASS


@pytest.mark.parametrize("text", ["[a][c|a:b][b]", '[1] "[a][b]\n[c|b:a]"', "a\tc\nb\tc"])
def test_forms_that_hold_only_a_dag(text):
    assert read(text) == DAG


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "empty"),
        ("a -> b\nb - c", "Line 2, 'b - c'"),
        ("a -> b\nb c", "Line 2.*no arrow"),
        ("a -> b\na-b", "no arrow"),
        ("a -> b, c", "comma"),
        ("a -> b\nb => c", "Line 2"),
        ("a ->", "not an edge"),
        ("a -> b\nb -> a", "cycle a -> b -> a"),
        ("a o-> b", "PAG.*a o-> b"),
        ("pag { a @-> b }", "PAG"),
        ("mag { a -> b }", "MAG"),
        ("digraph { a -> b [arrowtail=odot, dir=both] }", "PAG"),
        ("dag { s [selected] }", "selection"),
        ("digraph { a -> b [style=invis] }", "invis"),
        ("digraph { a-1 -> b }", "hyphen"),
        ("digraph { a -> b", "cut short"),
        ("digraph { a } digraph { b }", "one graph"),
        ("Graph Nodes:\na;b\nGraph Edges:\n1. a --> bb", "Did you mean 'b'"),
        ("Graph Nodes:\na;b\nGraph Edges:\n1. a --> b pd nl", "PAG"),
        ("Graph Nodes:\na;b\nGraph Edges:\nAmbiguous triples (unsure):\n<a, b, c>", "ambiguous"),
        ("Graph Nodes:\na;b\n", "cut short"),
        ("[a][b|c]", "'c' is a parent"),
        ("graph [ node [ id 0 ] edge [ source 0 target 1 ] ]", "GML"),
        ('<graphml><graph edgedefault="directed"><hyperedge/></graph></graphml>', "Hyperedge"),
        ('<!DOCTYPE g [<!ENTITY a "b">]><graphml/>', "entity"),
        ('<?xml version="1.0"?><gexf version="1.3">', "GEXF"),
        ("graph TD\n  a --> b", "Mermaid"),
        ("network x {} variable a { type continuous; }", "Continuous"),
        ("from,to,strength,direction\na,b,1,0.5", "averaged.network"),
        ("from,to,weight\na,b,0.5\nb,a,0.2", "cycle"),
        ("x,y\na,b\nb,c", "header or the first edge"),
        ("a,b,c,d\n" + "\n".join(ROWS[:3]), "square"),
        ("\n".join(LABELLED).replace("b,0,0,1", "b,0,0,"), "must be a number"),
        ("\n".join(LABELLED).replace("\nb,", "\nz,"), "same names"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(text, cause):
    with pytest.raises(GraphError, match=cause):
        read(text, convention="row_to_column")


def test_nodes_may_have_the_names_of_a_header():
    assert read("cause -> effect").directed == (("cause", "effect"),)
    assert len(read("source,target\ntarget,sink").directed) == 2


def test_one_name_spelled_two_ways():
    assert len(read("\u00e2ge -> b\na\u0302ge -> c").nodes) == 3
    with pytest.warns(mf.MaskedNCMWarning, match="'tub', 'TUB'"):
        read("asia -> tub\nTUB -> either")


def test_opposite_arcs_in_dot_are_one_edge_with_a_warning():
    with pytest.warns(mf.MaskedNCMWarning, match="dir=none"):
        assert read("digraph { a -> b -> a }").undirected == (("a", "b"),)


@pytest.mark.parametrize(
    "text",
    [
        "dag { u [latent] u -> a }",
        "Graph Nodes:\n(u);a\nGraph Edges:\n1. u --> a",
        'digraph { u [label="Unobserved Confounders"]; u -> a }',
        'graph[directed 1 node[id "u" observed "no"] node[id "a"] edge[source "u" target "a"]]',
    ],
)
def test_a_latent_variable_is_kept_and_is_no_class(text):
    assert read(text).latent == ("u",)
    with pytest.raises(GraphError, match="'u' latent"):
        read(text).member()


@st.composite
def graphs(draw, names):
    nodes = draw(st.lists(names, min_size=1, max_size=5, unique=True))
    pairs = [(a, b) for i, a in enumerate(nodes) for b in nodes[i + 1 :]]
    kinds = [draw(st.sampled_from(["", "d", "u", "b", "db", "ub"])) for _ in pairs]
    edges = [[p for p, kind in zip(pairs, kinds, strict=True) if sign in kind] for sign in "dub"]
    return mf.Graph(draw(st.permutations(nodes)), *edges, draw(st.sets(st.sampled_from(nodes))))


ORDINARY = st.sampled_from(
    ["a", "X 1", "p44/42", "é", "node", "graph", "7", "o", "a.b", "dd", "to"]
)
AWKWARD = ['say "hi"', "<script>", "=1+1", "a\\", "a -> b", "#1", "'q'", "a;b,c", "[x]", "&amp;"]


@pytest.mark.parametrize("format", ["edges", "tetrad", "dagitty", "dot", "gml", "matrix"])
@given(st.data())
def test_round_trips(format, data):
    names = ORDINARY if format == "tetrad" else ORDINARY | st.sampled_from(AWKWARD)
    graph = data.draw(graphs(names))
    if format == "matrix":
        graph = mf.Graph(graph.nodes, graph.directed, graph.undirected, graph.bidirected)
    back = read(graph.to_text(format, convention="causal_learn"), convention="causal_learn")
    assert (back, back.nodes) == (graph, graph.nodes)


def test_files_follow_their_endings_and_refuse_what_they_cannot_hold(tmp_path):
    for name in "g.txt", "g.DOT", "g.gml", "g.dagitty", "g.tetrad", "g.csv":
        CLASS.write(tmp_path / name, convention="column_to_row")
        assert mf.read_graph(tmp_path / name, convention="column_to_row") == CLASS
    with pytest.raises(GraphError, match="Pass `format`"):
        CLASS.write(tmp_path / "g.xyz")
    with pytest.raises(GraphError, match="needs `convention`"):
        CLASS.write(tmp_path / "g.csv")
    with pytest.raises(GraphError, match=r"cannot hold.* 'a;b'"):
        mf.Graph(["a;b", "c"]).to_text("tetrad")
    with pytest.raises(GraphError, match="a <-> b"):
        read("a <-> b").to_text("matrix", convention="row_to_column")


def test_names_stay_text_for_other_readers():
    pydot = pytest.importorskip("pydot")
    graph = mf.Graph(AWKWARD, [(AWKWARD[0], AWKWARD[1])], [(AWKWARD[2], AWKWARD[3])])
    (drawn,) = pydot.graph_from_dot_data(graph.to_text("dot"))
    assert [json.loads(node.get_name()) for node in drawn.get_nodes()] == AWKWARD
    assert [edge.get("dir") for edge in drawn.get_edges()] == [None, "none"]
    assert list(nx.parse_gml(graph.to_text("gml"))) == AWKWARD
    text = graph.to_text("matrix", convention="row_to_column")
    assert text.count('"\'=1+1"') == 2
    assert '"=' not in text


def test_bif_tables():
    network = read_network(io.StringIO(BIF))
    assert network.states == {"a": ("<5", "5+"), "b": ("x y", "z", "w"), "c": ("no", "yes")}
    assert network.parents == {"a": (), "b": ("a",), "c": ("b", "a")}
    np.testing.assert_allclose(network.tables["b"], [[0.1, 0.3, 0.6], [0.2, 0.3, 0.5]])
    np.testing.assert_allclose(network.tables["c"][..., 1], [[0, 0], [0, 2 / 3], [0, 0]])
    for old, new in ("default 1, 0;", ""), ("(z,", "(q,"), ("0.25", "0.9"), ("0.25,", ""):
        with pytest.raises(GraphError, match="table of"):
            read_network(io.StringIO(BIF.replace(old, new)))


def test_the_error_shows_the_users_own_edge_under_each_reading():
    with pytest.raises(GraphError) as raised:
        mf.Graph.from_matrix([[0, 1], [0, 0]], names=["rain", "mud"])
    rows = str(raised.value).splitlines()
    assert "'row_to_column'" in rows[1] and rows[1].endswith("rain -> mud")
    assert "'column_to_row'" in rows[2] and rows[2].endswith("mud -> rain")
    with pytest.raises(GraphError, match=r"'causal_learn'.*rain -> mud"):
        mf.Graph.from_matrix([[0, -1], [1, 0]], names=["rain", "mud"])


@pytest.mark.parametrize("convention", ["row_to_column", "column_to_row", "causal_learn"])
def test_matrices_in_memory(convention):
    import pandas as pd
    import scipy.sparse
    import torch

    matrix = CLASS.to_matrix(convention)
    entries = {"row_to_column": (1, 0), "column_to_row": (0, 1), "causal_learn": (-1, 1)}
    assert (matrix[0, 2], matrix[2, 0]) == entries[convention]
    for given_ in (
        matrix.tolist(),
        torch.tensor(matrix),
        scipy.sparse.csr_array(matrix),
        str(matrix),
    ):
        assert mf.as_graph(given_, names=CLASS.nodes, convention=convention) == CLASS
    frame = pd.DataFrame(matrix, CLASS.nodes, CLASS.nodes)
    assert mf.Graph.from_matrix(frame[::-1], convention=convention) == CLASS
    for unnamed in frame.set_axis(range(4)).set_axis(range(4), axis=1).to_csv(), str(matrix):
        assert read(unnamed, names=CLASS.nodes, convention=convention) == CLASS


def test_opposite_weights_are_a_cycle():
    weights = [[0, -0.9], [0.1, 0]]
    with pytest.raises(CyclicGraphError):
        mf.Graph.from_matrix(weights, convention="row_to_column")
    graph = mf.Graph.from_matrix(weights, convention="row_to_column", threshold=0.3)
    assert graph.directed == (("X1", "X2"),)


@pytest.mark.parametrize(
    ("matrix", "convention", "cause"),
    [
        ([[0, -1], [1, 0]], "row_to_column", "causal_learn"),
        ([[0, 1], [0, 0]], "causal_learn", "only 0 and 1"),
        ([[0, 2], [1, 0]], "causal_learn", "PAG"),
        ([[0, np.nan], [0, 0]], "row_to_column", "nan in row 'X1'"),
        ([[1, 0], [0, 0]], "row_to_column", "cycle of one"),
        ([[0, 1]], "row_to_column", "square"),
        ([[0, 1], [0]], "row_to_column", "one length"),
        ([[0, 1], [0, 0]], "rows", "cannot be 'rows'"),
    ],
)
def test_bad_matrices(matrix, convention, cause):
    with pytest.raises(mf.InputError, match=cause):
        mf.Graph.from_matrix(matrix, convention=convention)


def test_names_follow_a_nodes_number_and_never_its_position():
    text = "Graph Nodes:\nX3;X1;X2\nGraph Edges:\n1. X1 --> X3\n2. X2 --> X3\n"
    assert read(text, names=["a", "b", "c"]) == DAG
    assert read("p -> c <- b", names={"p": "a"}) == DAG
    with pytest.raises(GraphError, match="2 names, but the graph has 3"):
        read(text, names=["a", "b"])
    with pytest.raises(GraphError, match="already has names"):
        read("p -> q", names=["a", "b"])
    with pytest.raises(GraphError, match="More than one node"):
        read(text, names=["a", "a", "c"])


@pytest.mark.parametrize(
    "text",
    [
        "from,to,undirected\na,b,TRUE\nb,c,FALSE",
        "from,to,is_undirected,bidirected\na,b,1,0\nb,c,,0",
        "from,to,dir\na,b,none\nc,b,back",
        "from,to,Edge Type\na,b,Undirected edge\nb,c,Directed edge",
        "from,to,orientation\na,b,undirected\nb,c,directed",
        "from,mark,to\na,--,b\nc,<-,b",
        "from,to,type,note,lag\na,b,undirected,--,none\nb,c,directed,--,none",
        "from,to,truth,type\na,b,directed,undirected\nb,c,undirected,directed",
    ],
)
def test_an_edges_kind_is_read_from_any_column_that_states_it(text):
    assert mf.as_graph(text) == mf.Graph(list("abc"), [("b", "c")], [("a", "b")])


@pytest.mark.parametrize("columns", ["dir\na,b,both", "undirected,bidirected\na,b,1,1"])
def test_an_edge_of_doubtful_kind_is_refused(columns):
    with pytest.raises(mf.InputError, match="directed, undirected or bidirected"):
        mf.as_graph(f"from,to,{columns}")


@pytest.mark.parametrize("header", ["from,to,weight\n", ""])
def test_a_threshold_applies_to_a_weighted_edge_list(header):
    graph = mf.as_graph(header + "a,b,-0.9\nb,c,0.1\nb,a,0.01", threshold=0.1)
    assert graph == mf.Graph(list("abc"), [("a", "b")])


def test_a_table_of_arcs_between_numbered_nodes():
    arcs = pd.DataFrame({"target": [1, 2, 3], "source": [0, 1, 2]})
    assert mf.as_graph(arcs).directed == (("0", "1"), ("1", "2"), ("2", "3"))


def test_a_total_is_no_node_and_a_threshold_needs_every_weight():
    assert mf.as_graph("from,to,weight\na,b,0.5\nTotal,,0.5").nodes == ("a", "b")
    with pytest.raises(GraphError, match=r"Line 3.*`threshold` needs a number"):
        mf.as_graph("from,to,weight\na,b,0.5\nb,c,(0.01)", threshold=0.1)


def test_a_code_page_that_is_guessed_is_named(tmp_path):
    (path := tmp_path / "g.txt").write_bytes("дождь -> грязь".encode("cp1251"))
    with pytest.warns(mf.MaskedNCMWarning, match=r"g\.txt.*cp1252.*'äîæäü'.*`encoding`"):
        mf.read_graph(path)
    assert mf.read_graph(path, encoding="cp1251").nodes == ("дождь", "грязь")


@pytest.mark.filterwarnings("error")
def test_a_code_page_that_xml_declares_is_used(tmp_path):
    nx.write_graphml(nx.DiGraph([("дождь", "грязь")]), tmp_path / "g.xml", encoding="windows-1251")
    assert mf.read_graph(tmp_path / "g.xml").nodes == ("дождь", "грязь")
