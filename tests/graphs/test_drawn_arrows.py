"""An edge is read as the tool that wrote it draws it."""

import io
import itertools
import shutil
import subprocess

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf

pytestmark = pytest.mark.filterwarnings("error::maskedncm_fast.MaskedNCMWarning")


def gml(edges, header="directed 1", creator="", key="label"):
    nodes = " ".join(f'node [ id {i} {key} "{name}" ]' for i, name in enumerate("abc"))
    lines = (f"edge [ source {2 - i} target {1 - i} {edge} ]" for i, edge in enumerate(edges))
    return f"{creator}\ngraph [ {header} {nodes} {' '.join(lines)} ]"


FIRST, LAST = 'graphics [ arrow "first" ]', 'graphics [ arrow "last" ]'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("graph { edge [arrowhead=vee]; a -- b -- c }", "a -- b -- c"),
        ("digraph { edge [arrowhead=vee, arrowtail=vee]; a -> b -> c }", "a -> b -> c"),
        ("digraph { a -> b [dir=both, arrowhead=none]; b -> c [arrowsize=0] }", "a <- b -- c"),
        ("strict graph { a -- b [dir=forward]; b -- a [dir=back]; b -- c }", "a <- b -- c"),
        ("strict digraph { a -> b; edge [dir=none]; a -> b -> c }", "a -> b -- c"),
        (gml([FIRST, LAST]), "a <- b -> c"),
        (gml([FIRST, LAST], "version 2 directed 1", key="name"), "a -> b <- c"),
        (gml(['graphics [ arrow "both" ]', ""]), "a <- b <-> c"),
        (gml(['graphics [ arrow "none" ]', ""], key="name"), "a <- b -- c"),
        (gml([LAST, ""], "directed 0"), "a -- b <- c"),
        (gml(["directed 1", "directed 0"], ""), "a -- b <- c"),
        (gml(['graphics [ targetArrow "standard" ]', "graphics [ ]"]), "a -- b <- c"),
        (gml(['graphics [ fill "#000000" ]'] * 2, creator='Creator "yFiles"'), "a -- b -- c"),
        ("Graph Nodes:\npd;o-x\nGraph Edges:\n1. pd --> o-x [pd --> o-x]:1.0;", "pd -> o-x"),
    ],
)
def test_arrows(text, expected):
    assert mf.as_graph(text) == mf.as_graph(expected)


def test_a_shape_that_an_edge_asks_for_in_vain_is_named():
    with pytest.warns(mf.MaskedNCMWarning, match="a -> b has an arrowtail.*dir=both"):
        assert mf.as_graph("digraph { a -> b [arrowtail=vee] }") == mf.as_graph("a -> b")


@pytest.mark.skipif(not shutil.which("gv2gml"), reason="needs Graphviz")
@pytest.mark.parametrize(("kind", "arrow"), [("digraph", "->"), ("graph", "--")])
def test_every_style_against_graphviz(kind, arrow):
    directions = ["", *(f"dir={word}" for word in ("forward", "back", "both", "none"))]
    shapes = [["", f"{end}=none", f"{end}=vee"] for end in ("arrowtail", "arrowhead")]
    styles = [" ".join(style) for style in itertools.product(directions, *shapes)]
    edges = (f"{{ edge [{style}] a{i} {arrow} b{i} }}" for i, style in enumerate(styles))
    text = f"{kind} {{ {' '.join(edges)} }}"

    def output(*command):
        return subprocess.run(command, input=text, text=True, capture_output=True).stdout

    drawn = []
    for i, statement in enumerate(output("dot", "-Txdot").split(f" {arrow} ")[1:]):
        tail, head = (f"_{end}draw_" in statement.partition("];")[0] for end in "th")
        drawn.append(f"a{i} {'<' * tail}--{'>' * head} b{i}")
    assert mf.as_graph(text) == mf.as_graph(output("gv2gml")) == mf.as_graph("\n".join(drawn))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("digraph { s [selected] a -> s }", "'s' is marked as selected"),
        ("Graph Nodes:\na;[s]\nGraph Edges:\n1. a --> s", "'s' is marked as selected"),
        ("Graph Nodes:\na;b\nGraph Edges:\n1. a --> b [a --> b dd pl]:1.0;[edge]:1.0", "PAG"),
        ("Graph Nodes:\na;b\nGraph Edges:\n1. a --> b [a --> b]:0.6;[b <-o a]:0.4;", "PAG"),
        ("digraph { a -> b [color=transparent] }", "invisible"),
        (gml(["graphics [ visible 0 ]"]), "invisible"),
        (gml(['graphics [ sourceArrow "transparent_circle" ]']), "PAG"),
    ],
)
def test_what_is_no_plain_edge_is_refused(text, cause):
    with pytest.raises(mf.GraphError, match=cause):
        mf.as_graph(text)


@pytest.mark.parametrize("kind", [nx.Graph, nx.MultiGraph, nx.DiGraph, nx.MultiDiGraph])
def test_a_view_of_edges_is_read_as_its_graph(kind):
    graph = kind([("a", "b"), ("b", "c")])
    assert mf.as_graph(graph.edges) == mf.as_graph(graph)
    assert len(mf.as_graph(graph.edges).undirected) == (0 if graph.is_directed() else 2)


def test_dots_attributes_on_a_networkx_graph():
    edges = [("a", "b", {"dir": '"none"'}), ("b", "c", {"dir": "back"})]
    assert mf.as_graph(nx.DiGraph(edges)) == mf.as_graph("a -- b <- c")
    with pytest.raises(mf.GraphError, match="which end is which"):
        mf.as_graph(nx.Graph(edges))


def test_lingams_nans_are_a_hidden_cause():
    matrix = np.array([[0, np.nan, 0], [np.nan, 0, 0], [0.5, 0, 0]])
    np.savetxt(saved := io.StringIO(), matrix)
    for given in matrix, saved.getvalue():
        graph = mf.as_graph(given, names=list("abc"), convention="column_to_row")
        assert graph == mf.as_graph("b <-> a -> c")
    with pytest.raises(mf.GraphError, match=r"nan in row.*hidden"):
        mf.as_graph(matrix, convention="row_to_column")


def test_a_dataframes_cells_are_never_split_or_taken_for_comments():
    arcs = [("# of cars", "a;b;c"), ("a;b;c", "x|y, z")]
    frame = pd.DataFrame([*arcs, ("alone", None)], [3, 5, 8], ["from", "to"])
    assert mf.as_graph(frame) == mf.Graph(["# of cars", "a;b;c", "x|y, z", "alone"], arcs)
