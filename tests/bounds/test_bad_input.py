import networkx as nx
import numpy as np
import pytest

import maskedncm_fast as mf

CHAIN = mf.simulate("chain", rows=200)
SQUARE = [("X", "Z"), ("Z", "Y"), ("Y", "W"), ("W", "X")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"graph": nx.DiGraph([("X", "Z"), ("Z", "Y"), ("Y", "X")])}, "cycle X -> Z -> Y -> X"),
        ({"graph": mf.Graph(list("XZYW"), undirected=SQUARE)}, "No DAG extends.*W -- X"),
        ({"graph": "X -> Y; X <-> Y", "method": "exact"}, "hidden cause of X and Y"),
        ({"query": "P(y=1 | do(X=0))"}, "Did you mean 'Y'"),
        ({"query": "P(Y=2 | do(X=0))"}, "'Y' never has the state 2.*0, 1"),
        ({"query": "P(Y=1 | do(Y=0))"}, "'Y' is both an outcome and intervened on"),
        ({"query": "P(Y > 1 | do(X=0))"}, "No state of 'Y'"),
        ({"query": 3}, "`query` cannot be"),
        ({"data": CHAIN.data.assign(Z=[None, *[1] * 199])}, "'Z'.*missing"),
        ({"data": CHAIN.data.assign(Z=np.linspace(0, 1, 200))}, "'Z' looks continuous"),
        ({"data": CHAIN.data.rename(columns={"Z": "Z1"})}, "no column 'Z'.*'Z1'"),
        ({"data": CHAIN.data.iloc[:0]}, "empty|no rows"),
        ({"method": "exakt"}, "Did you mean 'exact'"),
        ({"search": "all"}, "`search` cannot be 'all'"),
        ({"backend": "gpu"}, "`backend` cannot be 'gpu'"),
        ({"device": "tpu"}, "`device` cannot be 'tpu'"),
        ({"seed": -1}, "`seed` must be"),
        ({"method": "attention", "config": mf.ExactConfig()}, "AttentionConfig"),
    ],
)
def test_each_fault_gets_an_error_that_names_it(change, message):
    arguments = {"data": CHAIN.data, "graph": CHAIN.graph, "query": CHAIN.truth.query, **change}
    with pytest.raises(mf.InputError, match=message):
        mf.bound(**arguments)


@pytest.mark.parametrize("setting", [{"width": 20}, {"heads": 5}, {"steps": 0}, {"orders": "all"}])
def test_settings_are_checked(setting):
    with pytest.raises(mf.InputError, match=next(iter(setting))):
        mf.AttentionConfig(**setting)


def test_a_condition_of_probability_zero_is_refused():
    frame = CHAIN.data.assign(A=CHAIN.data.Z, B=CHAIN.data.Z)
    graph = mf.Graph(list("ABXY"), [("A", "Y"), ("X", "Y")], [("A", "B")])
    with pytest.raises(mf.QueryError, match="probability zero"):
        mf.bound(frame, graph, "P(Y=1 | do(X=0), A=0, B=1)")


def test_columns_that_the_query_does_not_need_may_be_unusable():
    arcs = [("X", "Y"), ("Z", "Y"), ("Y", "later"), ("later", "last")]
    frame = CHAIN.data.assign(later=np.linspace(0, 1, 200), last=0)
    result = mf.bound(frame, nx.DiGraph(arcs), "P(Y=1 | do(X=0))")
    assert result.lower == mf.bound(frame, nx.DiGraph(arcs[:2]), "P(Y=1 | do(X=0))").lower
    with pytest.warns(mf.MaskedNCMWarning, match="leaves out later, last.*continuous"):
        assert sorted(result.lower_model.sample(3).columns) == ["X", "Y", "Z"]
