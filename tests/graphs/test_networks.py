"""Networks with their tables, as pgmpy, pyAgrum, Hugin and GeNIe write them."""

import gzip
import io
import sys

import numpy as np
import pytest

import maskedncm_fast as mf
from maskedncm_fast.graphs.network import read_network

RISK = np.arange(1, 7).reshape(2, 3) / 10  # of a poor catch, by tide and wind
PLAIN = {"tide": ("low", "high"), "wind": ("a", "b", "c"), "catch": ("poor", "good")}
SPACED = {"the tide": ("very low", "high"), "wind (m/s)": ("a", "b", "c"), "a, b": ("é", "good")}
COMMAS = {"tide": ("(0, 5]", "(5, 9]"), "wind": ("calm, dry", "b;1", "c"), "catch": ("1,5", "2,5")}

HUGIN = """% a potential (remark)
net { HR_Desc = "a } b"; }
discrete node marée { label = "50% of it"; states = ("très bas" "high"); }
node catch { states = ("poor" "good"); }
potential (marée) { data = ( 0.25 0.75 ); }
potential (catch | marée) { data = (( 0.1 0.9 ) % low
  ( 0.6 0.4 )); }
"""
GENIE = """<?xml version="1.0" encoding="ISO-8859-1"?><smile version="1.0" id="n"><nodes>
<cpt id="a"><state id="x"/><state id="y"/><probabilities>0.25 0.75</probabilities></cpt>
<deterministic id="b"><state id="u"/><state id="v"/><parents>a</parents>
<resultingstates>v u</resultingstates></deterministic></nodes>
<extensions><genie><node id="a"><name>Tide</name></node>
<submodel id="s"><node id="b"><name>The catch</name></node></submodel></genie></extensions></smile>
"""


def write_with_pyagrum(path, states):
    gum = pytest.importorskip("pyagrum")
    network = gum.BayesNet("a harbour")
    tide, wind, catch = (network.add(gum.LabelizedVariable(n, n, s)) for n, s in states.items())
    network.addArc(wind, catch)
    network.addArc(tide, catch)
    network.cpt(tide)[:], network.cpt(wind)[:] = [0.4, 0.6], [0.2, 0.3, 0.5]
    network.cpt(catch)[:] = np.stack([RISK, 1 - RISK], -1)
    gum.saveBN(network, str(path))


def write_with_pgmpy(path, states):
    writers = pytest.importorskip("pgmpy.readwrite")
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    tide, wind, catch = states
    named = {"state_names": {name: list(own) for name, own in states.items()}}
    model = DiscreteBayesianNetwork([(tide, catch), (wind, catch)])
    model.add_cpds(
        TabularCPD(tide, 2, [[0.4], [0.6]], **named),
        TabularCPD(wind, 3, [[0.2], [0.3], [0.5]], **named),
        TabularCPD(catch, 2, [RISK.ravel(), 1 - RISK.ravel()], [tide, wind], [2, 3], **named),
    )
    format = path.suffix[1:].replace("bifxml", "xmlbif").upper()
    path.write_text(str(getattr(writers, f"{format}Writer")(model)), "utf-8")


@pytest.mark.parametrize(
    ("write", "ending", "states"),
    [
        *((write_with_pyagrum, ending, PLAIN) for ending in ("bif", "bifxml", "net", "xdsl")),
        *((write_with_pyagrum, e, s) for e in ("bifxml", "xdsl") for s in (SPACED, COMMAS)),
        (write_with_pyagrum, "net", PLAIN | {"tide": ("[0;5[", "[5;9]")}),
        *((write_with_pyagrum, e, PLAIN | {"tide": ("<5", "R&D")}) for e in ("bifxml", "xdsl")),
        *((write_with_pgmpy, "bif", states) for states in (PLAIN, SPACED, COMMAS)),
        *((write_with_pgmpy, "net", states) for states in (PLAIN, COMMAS)),
        (write_with_pgmpy, "bifxml", PLAIN),
    ],
)
def test_a_network_comes_back_as_it_was_written(tmp_path, write, ending, states):
    pytest.importorskip("pyagrum")
    write(written := tmp_path / f"harbour.{ending}", states)
    (path := tmp_path / "harbour").write_bytes(gzip.compress(written.read_bytes()))
    tide, wind, catch = states
    assert mf.read_graph(path) == mf.Graph(states, [(tide, catch), (wind, catch)])
    assert read_network(path).states == states
    query = mf.Query({catch: states[catch][0]}, do={tide: states[tide][1]})
    case = mf.simulate(path, tables="network", rows=10, query=query)
    assert case.truth.value == pytest.approx(RISK[1] @ [0.2, 0.3, 0.5])


def test_hugins_and_genies_own_forms():
    pytest.importorskip("pyagrum")
    hugin, genie = (read_network(io.StringIO(text)) for text in (HUGIN, GENIE))
    assert hugin.states == {"marée": ("très bas", "high"), "catch": ("poor", "good")}
    np.testing.assert_allclose(hugin.tables["catch"], [[0.1, 0.9], [0.6, 0.4]])
    assert genie.graph.directed == (("Tide", "The catch"),)
    assert genie.tables["The catch"].tolist() == [[0, 1], [1, 0]]
    assert mf.as_graph(GENIE.replace("The catch", "Tide")).directed == (("a", "b"),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HUGIN.replace("discrete", "continuous"), "'marée' is of the kind 'continuous'"),
        (HUGIN.replace("node catch", "decision catch"), "'catch' is of the kind 'decision'"),
        (HUGIN[: HUGIN.index("potential (catch")], "cut short"),
        (HUGIN.replace("0.25 0.75", "1"), "pyAgrum cannot read this NET"),
        (GENIE.replace("deterministic", "noisymax"), "'b' is of the kind 'noisymax'"),
        (GENIE.replace("</nodes>", "</nodes><dynamic/>"), "dynamic"),
        (GENIE.replace("0.25", "0.5"), "does not sum to 1"),
        ("<BIF><NETWORK><VARIABLE><NAME>a</NAME></VARIABLE></NETWORK></BIF>", "cut short"),
        ("a -> b", "no probability tables"),
    ],
)
def test_nothing_is_left_out_in_silence(text, cause):
    pytest.importorskip("pyagrum")
    with pytest.raises(mf.GraphError, match=cause):
        read_network(io.StringIO(text))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyagrum", None)
    (tmp_path / "h.net").write_text(HUGIN, "utf-8")
    with pytest.raises(mf.GraphError, match=r"h\.net.*`networks` extra.*pip install pyagrum"):
        mf.read_graph(tmp_path / "h.net")


@pytest.mark.parametrize("remark", ["// flood, at (6)", "//flood", "/* flood */"])
def test_a_comment_may_touch_a_bif_state(remark):
    text = f"variable tide {{ type discrete[2] {{ a//b, high{remark}\n }}; }}\n"
    network = read_network(io.StringIO(text + "probability ( tide ) { table 0.5, 0.5; }"))
    assert network.states == {"tide": ("a//b", "high")}
