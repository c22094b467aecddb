"""`check`, and the tests that `bound` runs by itself."""

import itertools
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.checking.independences import implied_independences, independences_near
from maskedncm_fast.cli.main import main
from maskedncm_fast.data.discrete import counting
from maskedncm_fast.inference.members import DagClass

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
generators = st.integers(0, 2**32).map(np.random.default_rng)
TRUE, LACKING = "z -> x -> m -> y; z -> m; y -> w", "z -> x -> m -> y -> w"
LIFT = "P(y=1 | do(x=1)) - P(y=1 | do(x=0))"


def mediated(rows=5000, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.integers(2, size=rows)
    x = rng.binomial(1, 0.3 + 0.4 * z)
    m = rng.binomial(1, 0.2 + 0.3 * x + 0.2 * z)
    y = rng.binomial(1, 0.2 + 0.5 * m)
    return pd.DataFrame({"z": z, "x": x, "m": m, "y": y, "w": rng.binomial(1, 0.2 + 0.5 * y)})


@given(generators)
def test_every_separable_pair_is_tested_given_a_set_that_separates_it(rng):
    dag = brute_force.random_dag(rng, 6, 0.4)
    latent = dag.nodes[: rng.integers(2)]
    hidden = [pair for pair in itertools.combinations(dag.nodes, 2) if rng.random() < 0.1]
    whole = dag.to_networkx()
    whole.add_edges_from((pair, end) for pair in hidden for end in pair)
    measured = set(dag.nodes) - set(latent)
    found = implied_independences(mf.Graph(dag.nodes, dag.directed, (), hidden, latent))
    assert all(nx.is_d_separator(whole, a, b, set(given)) for a, b, given in found)
    assert all(measured.issuperset(test.names) for test in found)
    separable = {
        frozenset(pair)
        for pair in itertools.combinations(measured, 2)
        for size in range(5)
        for given in itertools.combinations(measured - set(pair), size)
        if nx.is_d_separator(whole, *pair, set(given))
    }
    assert sorted(map(sorted, separable)) == sorted(sorted(test[:2]) for test in found)


@given(generators)
def test_the_tests_of_a_class_hold_in_every_member(rng):
    graph = brute_force.random_class(rng, 6, 0.4)
    query, dag_class = mf.Query({"v0": 1}, do={"v1": 1}), DagClass(graph)
    near, every = list(independences_near(dag_class, query)), implied_independences(graph)
    scope = set(dag_class.pdag.names_of(dag_class.scope(query)))
    assert sorted(near) == sorted(test for test in every if scope.issuperset(test.names))
    for dag in brute_force.members(graph):
        assert all(nx.is_d_separator(dag, a, b, set(given)) for a, b, given in every)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_true_graph_passes_and_a_missing_edge_is_named(backend):
    assert mf.check(mediated(), TRUE, backend=backend).passed
    result = mf.check(mediated(), LACKING, backend=backend)
    assert not result.passed and result.edge_to_add == "z -> m"
    assert list(result.tests) == ["a", "b", "given", "p_value", "size", "rejected"]
    assert result.tests.loc[0, ["a", "b", "given"]].tolist() == ["z", "m", ("x",)]
    assert result.tests["size"][0] == pytest.approx(0.19, abs=0.03)
    assert mf.check(mediated(), f"{LACKING}; z <-> m", backend=backend).passed


def test_a_full_table_gets_the_p_value_of_the_g_test():
    frame = mediated(2000)[["z", "w"]]
    expected = stats.chi2_contingency(pd.crosstab(frame.z, frame.w), False, "log-likelihood")
    assert mf.check(frame, mf.Graph(["z", "w"])).tests["p_value"][0] == pytest.approx(
        expected.pvalue, rel=0.02
    )


def test_sparse_strata_neither_raise_alarms_nor_hide_a_steady_dependence():
    graph, alarms, found = [(f"c{i}", v) for i in range(7) for v in "ab"], 0, 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.integers(3, size=(4000, 7))).add_prefix("c")
        a = rng.binomial(1, 0.2 + 0.3 * frame.c0)
        for effect in 0, 0.25:
            b = rng.binomial(1, 0.1 + 0.3 * frame.c0 + effect * a)
            failed = not mf.check(frame.assign(a=a, b=b), graph).passed
            alarms, found = alarms + (failed and not effect), found + (failed and effect > 0)
    assert alarms <= 3 and found == 20


def test_weights_count_as_repeated_rows():
    frame = mediated()
    weighted = mf.check(frame.value_counts().reset_index(), LACKING, weights="count")
    pd.testing.assert_frame_equal(weighted.tests, mf.check(frame, LACKING).tests)
    assert weighted.rows == 5000


def test_clusters_are_not_taken_for_independent_rows():
    copies = mediated(400).assign(site=range(400)).loc[np.arange(8000) // 20]
    assert not mf.check(copies, TRUE).passed
    assert mf.check(copies, TRUE, cluster="site").passed
    assert mf.bound(copies, TRUE, LIFT, cluster="site", confidence=0.9).fitted
    assert not mf.check(mediated(), LACKING, cluster=np.arange(5000) // 10).passed


@pytest.mark.parametrize("is_tallied", [False, True])
def test_sampling_weights_undo_a_selection(is_tallied):
    frame = mediated(20_000).assign(weight=lambda own: np.where(own.z == own.w, 1, 5))
    frame = frame[np.random.default_rng(1).random(20_000) < 1 / frame.weight]
    frame = frame.value_counts().reset_index() if is_tallied else frame.assign(count=1)
    options = {"weights": "count"} if is_tallied else {}
    assert not mf.check(frame, TRUE, **options).passed
    assert mf.check(frame, TRUE, sampling_weights="weight", **options).passed
    assert mf.check(frame, LACKING, sampling_weights="weight", **options).edge_to_add == "z -> m"


@pytest.mark.parametrize("bins", [None, 3])
def test_a_continuous_variable_is_held_fixed_more_finely_than_its_bins(bins):
    a, b, c = np.random.default_rng(0).normal(size=(3, 5000)).cumsum(0)
    frame = pd.DataFrame({"a": a, "b": b, "c": c})
    assert mf.check(frame, "a -> b -> c", bins=bins).passed
    assert not mf.check(frame, "b -> a -> c", bins=bins).passed


def test_vectors_and_columns_with_many_states():
    frame = mediated().assign(id=np.arange(5000) % 500)
    assert mf.check(frame, "v -> m -> y; id", vectors={"v": ["z", "x"]}).passed
    assert mf.check(frame, "v; m -> y", vectors={"v": ["z", "x"]}).edge_to_add == "m -- v"


def test_a_graph_that_cannot_fail_says_so():
    result = mf.check(mediated(), "z -> x -> y; x <-> y")
    assert result.passed and result.tests.empty and "implies no independence" in str(result)
    assert (
        "nothing to compare" in mf.check(mediated().assign(z=0), mf.Graph(["z", "x"])).warnings[0]
    )


def test_bad_input_is_refused():
    with pytest.raises(mf.GraphError, match="Orient them"):
        mf.check(mediated(), "z -- x; x <-> y")
    with pytest.raises(mf.DataError, match="'q'"):
        mf.check(mediated(), "z -> q")
    with pytest.raises(mf.InputError, match="`significance`"):
        mf.check(mediated(), TRUE, significance=5)


def test_the_command_prints_saves_and_reports(tmp_path, capsys):
    mediated().to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "graph.txt").write_text(LACKING)
    inputs = [tmp_path / "data.csv", "--graph", tmp_path / "graph.txt"]
    outputs = ["--json", "--out", tmp_path / "out", "--save", tmp_path / "saved"]
    assert main(["check", *map(str, inputs + outputs)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == mf.load(tmp_path / "saved").to_dict() and not printed["passed"]
    assert pd.read_csv(tmp_path / "out" / "tests.csv")["given"][0] == "x"
    assert "add the edge z -&gt; m" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_bound_names_the_edge_that_its_query_lacks(tmp_path, monkeypatch, is_streamed):
    data = mediated()
    if is_streamed:
        monkeypatch.setattr(counting, "_MOST_BYTES_READ_WHOLE", 0)
        data.to_parquet(data := tmp_path / "data.parquet")
    assert mf.bound(data, TRUE, LIFT).fitted
    result = mf.bound(data, LACKING, LIFT)
    assert not result.fitted and any("Add the edge z -> m" in own for own in result.warnings)
    batch = mf.bound_many(data, LACKING, [LIFT, "P(x=1 | do(z=1))"])
    assert [own.fitted for own in batch] == [False, True]


def test_bound_minds_a_variable_left_aside_only_if_it_confounds():
    frame = mediated()
    assert not mf.bound(frame, "x -> m; z", "P(m=1 | do(x=1))").fitted
    assert mf.bound(frame, "m -> y; x", "P(y=1 | do(m=1))").fitted


def test_bound_tests_a_continuous_outcome():
    frame = mediated().assign(y=lambda own: own.x + own.z + np.sin(np.arange(5000)))
    assert mf.bound(frame, "z -> x -> y; z -> y", "E[y | do(x=1)]").fitted
    assert not mf.bound(frame, "z -> x -> y", "E[y | do(x=1)]").fitted
