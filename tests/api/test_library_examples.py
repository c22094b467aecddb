"""The manual's five-line examples, run against the real libraries."""

import re
from pathlib import Path

import pytest

import maskedncm_fast as mf

PAGE = Path(__file__).parents[2] / "docs" / "read-graphs.md"


@pytest.mark.parametrize("library", ["causallearn", "pgmpy", "dowhy"])
def test_five_lines_lead_from_a_librarys_object_to_bounds(library):
    pytest.importorskip(library)
    blocks = re.findall(r"```py(?:thon)?\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    (example,) = [block for block in blocks if f"from {library}" in block]
    assert len(list(filter(None, example.splitlines()))) == 5
    names = {}
    exec(example, names)
    expected = mf.bound(names["data"], "X -- Z -- Y", "P(Y=1 | do(X=0))")
    assert expected.lower < expected.upper
    assert (names["bounds"].lower, names["bounds"].upper) == (expected.lower, expected.upper)


def test_dowhys_other_forms():
    dowhy = pytest.importorskip("dowhy")
    data = mf.simulate("chain", rows=10).data
    graph = mf.as_graph("U [latent]\nX <- U -> Y\nX -> Z -> Y")
    assert mf.as_graph(dowhy.CausalModel(data, "X", "Y", graph=graph.to_text("gml"))) == graph
    models = pytest.importorskip("dowhy.gcm.causal_models")
    assert mf.as_graph(models.StructuralCausalModel(graph.to_networkx())) == graph
