import csv
import json
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf
from maskedncm_fast.cli import main
from maskedncm_fast.reports.plots import graphs, layers
from maskedncm_fast.reports.plots.canvas import RED
from maskedncm_fast.simulation.networks import barley

colors = pytest.importorskip("matplotlib.colors")

X, Y, Z = "=cmd|' /C calc'!A0", '<script>alert("y")</script>', r"$\frac{ & $"


@pytest.fixture(scope="module")
def hostile():
    simulation = mf.simulate("clique", rows=500)
    names = {"X": X, "Y": Y, "Z": Z}
    data, graph = simulation.data.rename(columns=names), mf.as_graph(simulation.graph, names=names)
    return mf.bound(data, graph, mf.Query({Y: 1}, do={X: 0}), method="exact")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_names_stay_text(hostile, tmp_path):
    hostile.report(tmp_path / "new")
    page = Page((tmp_path / "new" / "report.html").read_text())
    assert "script" not in page.tags
    assert Y in page.text and f"{hostile.upper:.4f}" in page.text
    assert [address[:15] for address in page.addresses] == ["data:image/png;"] * 2
    with open(tmp_path / "new" / "effects.csv") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["value"]) for row in rows] == hostile.effects["value"].tolist()
    assert all(row["parents"].startswith("'=") for row in rows)
    assert mf.read_graph(tmp_path / "new" / "graph.txt") == hostile.graph


def test_notebooks(hostile):
    for shown in hostile, hostile.graph:
        page = Page(shown._repr_html_())
        assert "img" in page.tags and "script" not in page.tags and Y in page.text


def test_every_effect_is_a_dot_and_the_differing_edges_are_marked(hostile):
    (dots,) = [line for line in hostile.plot().axes[0].lines if line.get_marker() == "o"]
    assert dots.get_xdata().tolist() == hostile.effects["value"].tolist()
    differing = set(hostile.lower_dag.edges) - set(hostile.upper_dag.edges)
    panels = mf.plot(hostile, "dags").axes
    assert differing and len(panels) == 2
    for axes, dag in zip(panels, (hostile.lower_dag, hostile.upper_dag), strict=True):
        at = {text.get_text(): np.array(text.get_position()) for text in axes.texts[1:]}
        places = {node: at[graphs.short(node)] for node in dag}
        arrows = [patch for patch in axes.patches if hasattr(patch, "get_arrowstyle")]
        drawn = {
            tuple(
                min(places, key=lambda node: np.linalg.norm(places[node] - end))
                for end in arrow._path_original.vertices[[0, -1]]
            ): colors.to_hex(arrow.get_edgecolor())
            for arrow in arrows
        }
        assert drawn.keys() == set(dag.edges)
        marked = {frozenset(edge) for edge, colour in drawn.items() if colour == RED}
        assert marked == set(map(frozenset, differing))


def test_what_has_no_picture_says_so(hostile):
    for result, kind, cause in (
        (hostile, "training", "Nothing was trained"),
        (3, None, "no picture"),
    ):
        with pytest.raises(mf.InputError, match=cause):
            mf.plot(result, kind)


def test_no_boxes_overlap_on_barley_and_arrows_point_down():
    graph = barley()
    placed = layers.place(dict.fromkeys(graph.nodes, 50), graph.directed, []).nodes
    assert all(placed[a][1] < placed[b][1] for a, b in graph.directed)
    rows = pd.DataFrame(placed.values(), columns=["x", "y"]).sort_values("x").groupby("y")
    assert rows["x"].diff().min() > 50


def test_a_large_graph_is_cut_down_and_says_so():
    star = mf.Graph(range(5000), [(node // 3, node) for node in range(1, 5000)])
    assert "(80 of 5,000 variables shown)" in star.plot().axes[0].texts[0].get_text()


def test_without_matplotlib_the_numbers_are_still_written(hostile, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "maskedncm_fast.reports.plots.figure", None)
    with pytest.raises(mf.InputError, match="pip install matplotlib"):
        hostile.plot()
    with pytest.warns(mf.MaskedNCMWarning, match="no pictures"):
        assert "report.html" in [path.name for path in hostile.report(tmp_path)]
    assert "table" in Page(hostile._repr_html_()).tags


def test_the_command_writes_it_all(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["simulate", "chain", "--rows", "300", "--out", "."])
    capsys.readouterr()
    command = ["bound", "data.csv", "--graph", "graph.txt", "--query", "P(Y=1 | do(X=0))", "--json"]
    assert main([*command, "--method", "attention", "--out", "out", "--save", "b.mncm"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == json.loads((tmp_path / "out/result.json").read_text())
    assert printed == mf.load("b.mncm").to_dict()
    for name in "effects", "dags", "training":
        assert (tmp_path / "out" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert main([*command, "--out", "data.csv"]) == 2
