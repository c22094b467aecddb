import json
import pickle
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.inference.mechanisms import Mechanisms

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
generators = st.integers(0, 2**32).map(np.random.default_rng)


def random_case(rng, rows):
    """A class, and dependent rows in which every state occurs."""
    graph = brute_force.random_class(rng, 5, 0.6)
    sizes = rng.integers(2, 4, 5)
    codes = (rng.integers(0, 2, (rows, 5)) * (rng.random((rows, 5)) < 0.7)).cumsum(1) % sizes
    codes[:3] = np.arange(3)[:, None] % sizes
    return graph, pd.DataFrame(codes, columns=rng.permutation(graph.nodes))


def mass(joint, frame, payoff):
    return sum(p * payoff(dict(zip(frame.columns, cell, strict=True))) for cell, p in joint.items())


@settings(max_examples=100)
@given(generators, st.sampled_from([12, 300]), st.sampled_from(["native", "reference"]))
def test_bounds_equal_those_of_the_whole_class_listed(rng, rows, backend):
    graph, frame = random_case(rng, rows)
    y, *targets = rng.permutation(graph.nodes)[: rng.integers(2, 4)]
    do = dict.fromkeys(targets, 1)
    result = mf.bound(frame, graph, mf.Query({y: 0}, do=do), method="exact", backend=backend)

    found = {tuple(row.parents.items()): row.value for row in result.effects.itertuples()}
    values = {}
    for dag in brute_force.members(graph):
        value = mass(brute_force.joint_under(frame, dag, do)[0], frame, lambda row: row[y] == 0)
        parent_sets = tuple((t, tuple(sorted(dag.pred[t]))) for t in sorted(targets))
        assert found[parent_sets] == pytest.approx(value, abs=1e-12)
        values[frozenset(dag.edges)] = value
    assert result.complete
    assert result.lower == pytest.approx(min(values.values()), abs=1e-12)
    assert result.upper == pytest.approx(max(values.values()), abs=1e-12)
    assert values[frozenset(result.lower_dag.edges)] == pytest.approx(result.lower, abs=1e-12)
    assert values[frozenset(result.upper_dag.edges)] == pytest.approx(result.upper, abs=1e-12)


@settings(max_examples=100)
@given(generators)
def test_unsupported_mass_and_worst_case_follow_their_definitions(rng):
    graph, frame = random_case(rng, 10)
    y, x = rng.permutation(graph.nodes)[:2]
    result = mf.bound(frame, graph, mf.Query({y: 0}, do={x: 1}), method="exact")
    by_parents = {}
    for dag in brute_force.members(graph):
        cut = nx.restricted_view(dag, [], list(dag.in_edges(x)))
        kept = frame[sorted({x, y} | nx.ancestors(cut, y))]
        seen = brute_force.joint_under(kept, cut.subgraph(kept.columns), {x: 1})[1]
        event, missing = mass(seen, kept, lambda row: row[y] == 0), 1 - sum(seen.values())
        by_parents.setdefault(frozenset(dag.pred[x]), []).append((event, event + missing, missing))
    # A member that gives the outcome more ancestors may expose more unseen rows, so the result
    # lies between the tightest and the loosest choice of members.
    tightest = np.array(
        [(own[:, 0].max(), *own[:, 1:].min(0)) for own in map(np.array, by_parents.values())]
    )
    every = np.concatenate(list(by_parents.values()))
    assert every[:, 0].min() - 1e-12 <= result.worst_case[0] <= tightest[:, 0].min() + 1e-12
    assert tightest[:, 1].max() - 1e-12 <= result.worst_case[1] <= every[:, 1].max() + 1e-12
    assert tightest[:, 2].max() - 1e-12 <= result.unsupported_mass <= every[:, 2].max() + 1e-12


@settings(max_examples=200)
@given(generators)
def test_differences_expectations_sets_and_conditions_equal_brute_force(rng):
    graph, frame = random_case(rng, 200)
    y, x, z, w = rng.permutation(graph.nodes)[:4]
    members = brute_force.members(graph)
    joints = [[brute_force.joint_under(frame, dag, {x: s})[0] for s in (0, 1)] for dag in members]

    def check(query, value_of):
        result = mf.bound(frame, graph, query, method="exact")
        values = [value_of(*pair) for pair in joints]
        assert (result.lower, result.upper) == pytest.approx((min(values), max(values)), abs=1e-12)
        assert result.worst_case[0] <= result.lower and result.upper <= result.worst_case[1]

    def mean(joint, payoff, given=lambda row: True):
        return mass(joint, frame, lambda row: payoff(row) * given(row)) / mass(joint, frame, given)

    check(
        f"E[{y} | do({x}=1)] - E[{y} | do({x}=0)]",
        lambda off, on: mean(on, lambda row: row[y]) - mean(off, lambda row: row[y]),
    )
    check(
        f"P({y} >= 1, {w} in {{0}} | do({x}=0))",
        lambda off, _: mean(off, lambda row: row[y] >= 1 and row[w] == 0),
    )
    if all(mass(on, frame, lambda row: row[z] == 1) for _, on in joints):
        check(
            f"P({y}=0, {w}!=0 | do({x}=1), {z}=1)",
            lambda _, on: mean(
                on, lambda row: row[y] == 0 and row[w] != 0, lambda row: row[z] == 1
            ),
        )
    if all(mass(off, frame, lambda row: row[y]) for off, _ in joints):
        check(
            f"E[{y} | do({x}=1)] / E[{y} | do({x}=0)]",
            lambda off, on: mean(on, lambda row: row[y]) / mean(off, lambda row: row[y]),
        )


def test_a_hand_worked_worst_case():
    # x=1 is never seen with z=1, which is a quarter of the rows.
    frame = pd.DataFrame([(0, 1, 1), (0, 1, 0), (0, 0, 0), (1, 0, 1)], columns=list("zxy"))
    graph = mf.Graph(list("zxy"), [("z", "x"), ("z", "y"), ("x", "y")])
    with pytest.warns(mf.MaskedNCMWarning, match="25.0% of the probability"):
        result = mf.bound(frame, graph, "P(y=1 | do(x=1))", method="exact")
    assert (result.lower, result.unsupported_mass, result.worst_case) == (0.5, 0.25, (0.375, 0.625))
    difference = mf.bound(frame, graph, "P(y=1 | do(x=1)) - P(y=1 | do(x=0))", method="exact")
    assert difference.worst_case == (0.125, 0.375)
    assert mf.bound(frame, graph, "P(y=1 | do(x=1), z=1)", method="exact").worst_case == (0, 1)


@pytest.mark.parametrize(
    ("query", "lower", "upper", "parent_sets"),
    [
        ("P(Akt=1 | do(Erk=1))", 0.609444, 0.669580, 6),
        ("P(Akt=1 | do(PKA=1, PKC=1))", 0.251681, 0.609444, 34),
    ],
)
def test_sachs_has_its_known_bounds(public_data, query, lower, upper, parent_sets):
    graph = mf.read_graph(public_data / "networks/sachs.bif.gz").cpdag()
    result = mf.bound(public_data / "sachs/sachs.interventional.txt", graph, query, method="exact")
    assert (result.lower, result.upper) == pytest.approx((lower, upper), abs=1e-6)
    assert len(result.effects) == parent_sets


@pytest.mark.parametrize("rows", [30, 3000])
def test_sampling_stands_in_where_elimination_would_not_fit(monkeypatch, rows):
    graph, frame = mf.simulate("kite", rows=1).graph, mf.simulate("kite", rows=rows, states=3).data
    query = "E[Y | do(X=0)] - P(Y=1, W=0 | do(X=1))"
    exact = mf.bound(frame, graph, query, method="exact")
    monkeypatch.setattr(Mechanisms, "most_cells", 3)
    sampled = mf.bound(frame, graph, query, method="exact")
    assert exact.standard_error == 0 < sampled.standard_error < 0.003
    near = {"abs": 4 * sampled.standard_error}
    assert (sampled.lower, sampled.upper) == pytest.approx((exact.lower, exact.upper), **near)
    assert sampled.unsupported_mass == pytest.approx(exact.unsupported_mass, abs=0.005)


def test_a_value_from_a_few_draws_that_agree_does_not_pass_for_exact(monkeypatch):
    rows = np.arange(20_000)
    frame = pd.DataFrame({"z": rows < 20, "x": rows % 2, "y": rows % 10 < 9})
    graph, query = nx.DiGraph([("z", "y"), ("x", "y")]), "P(y=true | do(x=1), z=true)"
    monkeypatch.setattr(Mechanisms, "most_cells", 3)
    config = mf.ExactConfig(samples=5000)  # so about five meet the condition
    found = [
        mf.bound(frame, graph, query, method="exact", config=config, seed=s) for s in range(10)
    ]
    assert any(result.lower == 1 for result in found)
    for result in found:
        assert result.lower == pytest.approx(0.8, abs=3 * result.standard_error)
        assert "Raise `samples`" in result.warnings[0]


def test_ends_in_one_dag_train_the_rest_of_it_once():
    kite = mf.simulate("kite", rows=2000)
    graph = nx.DiGraph([("Z", "X"), ("X", "Y"), ("Y", "W")])
    result = mf.bound(kite.data, graph, "P(Y=1 | do(X=0))", method="attention")
    assert len(result.lower_model.networks) == 2
    assert result.lower_model.networks[1] is result.upper_model.networks[1]


@pytest.mark.parametrize("method", ["exact", "attention"])
def test_the_order_of_columns_rows_and_nodes_changes_nothing(method):
    kite = mf.simulate("kite", rows=2000)
    backwards = mf.Graph(kite.graph.nodes[::-1], kite.graph.directed, kite.graph.undirected)
    first = mf.bound(kite.data, kite.graph, kite.truth.query, method=method)
    second = mf.bound(kite.data.iloc[::-1, ::-1], backwards, kite.truth.query, method=method)
    assert first.to_dict() == second.to_dict()


def test_models_sample_in_the_users_labels_and_agree_with_the_bounds():
    kite = mf.simulate("kite", rows=5000)
    frame = kite.data.assign(X=kite.data.X.map({0: "off", 1: "on"}), Y=kite.data.Y == 1)
    frame["W"] = pd.Categorical.from_codes(frame.W, ["low", "high"], ordered=True)
    result = pickle.loads(pickle.dumps(mf.bound(frame, kite.graph, "P(Y=true | do(X=off))")))
    assert result.method == "exact" and "support" in result.reason
    assert json.loads(json.dumps(result.to_dict()))["upper"] == result.upper
    for model, bound in ((result.lower_model, result.lower), (result.upper_model, result.upper)):
        rows = model.sample(100_000, do={"X": "off"}, seed=3)
        assert rows.dtypes.to_dict() == frame.dtypes.to_dict() and set(rows.X) == {"off"}
        assert rows.Y.mean() == pytest.approx(bound, abs=0.006)
        assert model.probability(result.query) == pytest.approx(bound)
        assert model.probability("P(W > low)") == pytest.approx((frame.W == "high").mean())


def test_one_dag_gives_a_point_and_a_warning_only_if_it_has_equivalents():
    frame = mf.simulate("chain", rows=500).data
    with pytest.warns(mf.MaskedNCMWarning, match=r"g\.cpdag\(\) \(--cpdag\)"):
        result = mf.bound(frame, nx.DiGraph([("X", "Z"), ("Z", "Y")]), "P(Y=1 | do(X=0))")
    assert result.lower == result.upper and len(result.warnings) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        unrelated = frame.assign(Z=np.arange(len(frame)) % 2)
        mf.bound(unrelated, nx.DiGraph([("X", "Y"), ("Z", "Y")]), "P(Y=1 | do(X=0))")
