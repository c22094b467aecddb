import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf
from maskedncm_fast.inference.coded_query import code_query
from maskedncm_fast.inference.evaluation import estimate
from maskedncm_fast.inference.query_text import as_query
from maskedncm_fast.simulation import regional
from maskedncm_fast.simulation.discrete import Scenario
from maskedncm_fast.simulation.weighting import weighted_values, weighted_variables


@pytest.mark.parametrize("name", ["chain", "clique", "square", "kite", "barley"])
def test_the_counts_of_many_rows_approach_the_true_bounds(name):
    case = mf.simulate(name, rows=300_000, seed=1)
    truth, found = case.truth, mf.bound(case.data, case.graph, case.truth.query, method="exact")
    assert truth.upper - truth.lower >= 0.1 and found.unsupported_mass < 1e-3
    assert truth.lower - 1e-12 <= truth.value <= truth.upper + 1e-12
    assert (found.lower, found.upper) == pytest.approx((truth.lower, truth.upper), abs=0.008)
    assert case.graph == truth.graph.cpdag()


def test_visible_lengths_are_those_of_painting_the_regions_in_turn():
    ends = np.sort(np.random.default_rng(0).random((41, 2)), axis=1)
    noise, region = (np.arange(200_000) + 0.5) / 200_000, np.zeros(200_000, int)
    for number in range(1, 41):
        region[(ends[number, 0] <= noise) & (noise <= ends[number, 1])] = number
    lengths = regional._visible_lengths(1, np.random.default_rng(0))[0]
    np.testing.assert_allclose(lengths, np.bincount(region, minlength=41) / 200_000, atol=5e-5)


def test_a_seed_fixes_the_model_whatever_the_rows_or_backend():
    few, many = mf.simulate("kite", rows=50, backend="reference"), mf.simulate("kite", rows=5000)
    pd.testing.assert_frame_equal(few.data, many.data.head(50))
    assert few.truth.lower == pytest.approx(many.truth.lower)
    assert mf.simulate("kite", rows=50, seed=1).truth.lower != few.truth.lower


def test_an_identified_query_warns_that_it_has_no_gap():
    collider = mf.Graph(list("abc"), [("a", "c"), ("b", "c")])
    with pytest.warns(mf.MaskedNCMWarning, match="gap is 0.000"):
        case = mf.simulate(collider, rows=100, query="P(c=2 | do(a=0))", states=3)
    assert case.truth.lower == case.truth.upper and case.data.c.max() == 2


def test_a_network_keeps_its_own_states_and_tables(public_data):
    path = public_data / "networks/asia.bif.gz"
    case = mf.simulate(path, rows=200_000, tables="network", query="P(lung=yes | do(smoke=yes))")
    assert (case.truth.lower, case.truth.upper, case.truth.value) == pytest.approx(
        (0.055, 0.1, 0.1)
    )
    assert (case.data.dysp == "yes").mean() == pytest.approx(0.436, abs=0.005)


def test_real_barley_with_its_67_sorts_is_bounded(public_data):
    path, query = public_data / "networks/barley.bif.gz", "P(protein=x_12_0 | do(sort=Brewster))"
    case = mf.simulate(path, rows=200_000, tables="network", query=query)
    found = mf.bound(case.data, case.graph, query, method="exact")
    assert case.data.sort.nunique() == 67
    assert (found.lower, found.upper) == pytest.approx(
        (case.truth.lower, case.truth.upper), abs=0.01
    )


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(mf.InputError, match="Did you mean 'barley'"):
        mf.simulate("barly")


def test_a_table_too_large_to_hold_is_refused():
    with pytest.raises(mf.InputError, match="too large a table"):
        mf.simulate("clique", rows=10, states=1000)


@pytest.mark.parametrize(
    "query",
    [
        "P(y=1 | do(x=0))",
        "P(y=1, w=0 | do(x=0, z=1))",
        "E[y | do(x=2)] - E[y | do(x=0)]",
        "P(y=1 | do(x=1), c=0)",
    ],
)
def test_weighting_gives_each_members_value_by_elimination(query):
    edges = [("x", "z"), ("z", "w"), ("x", "w"), ("w", "v")]
    graph = mf.Graph(list("xyzwvc"), [("v", "y"), ("c", "y"), ("x", "y")], undirected=edges)
    scenario, sizes = Scenario.of(graph, as_query(query)), dict.fromkeys(graph.nodes, 3)
    states = dict.fromkeys(graph.nodes, pd.Index(range(3)))
    coded, members = code_query(scenario.query, states), scenario.members()
    names, rng = weighted_variables(coded, members, sizes), np.random.default_rng(0)
    tables = {f: rng.dirichlet([1] * 3, 3 ** len(f[1])) for f in scenario.dag.items()}
    implied = scenario.model(tables, states, "reference").mechanisms
    expected = [estimate(coded, member.dag, implied, 0).value for member in members]
    joint = implied.distribution(names)
    assert np.ptp(expected) > 1e-6
    np.testing.assert_allclose(weighted_values(coded, members, names, joint), expected, atol=1e-13)
    treated = {"w": 0, "x": coded[0].do["x"]}
    joint[tuple(treated.get(name, slice(None)) for name in names)] = 0
    assert weighted_values(coded, members, names, joint / joint.sum()) is None


def test_rounding_does_not_choose_the_model_of_an_identified_query():
    graph = mf.Graph(list("abcxy"), [("c", "y"), ("a", "y")], undirected=[("x", "b"), ("b", "c")])
    with pytest.warns(UserWarning, match="gap is 0.000"):
        native, reference = (
            mf.simulate(graph, query="P(a=1 | do(x=0))", rows=50, backend=backend).data
            for backend in ("native", "reference")
        )
    pd.testing.assert_frame_equal(native, reference)
