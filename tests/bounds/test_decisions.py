"""Knowledge, shares, identification, the ranking of edges and screening, against brute force."""

import itertools
import json
import pickle
from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:The graph is one DAG")
EXACT = {"abs": 1e-9, "rel": 0}


def every_row(rng, nodes, states=2):
    """Each row that there can be, with a count."""
    frame = pd.DataFrame(itertools.product(range(states), repeat=len(nodes)), columns=list(nodes))
    return frame.assign(count=rng.integers(1, 60, len(frame)) ** 2)


def mean_under(frame, dag, do, outcome, given=()):
    """E[outcome | do, every variable in `given` is 1], by the truncated product."""
    rows, counts = {name: frame[name].to_numpy() for name in dag}, frame["count"].to_numpy()

    def margin(names):
        cell = sum((rows[name] * 3**i for i, name in enumerate(names)), np.zeros(len(frame), int))
        return np.bincount(cell, counts)[cell]

    mass = np.ones(len(frame))
    for name in dag:
        parents = list(dag.pred[name])
        mass *= rows[name] == do[name] if name in do else margin([name, *parents]) / margin(parents)
        mass *= rows[name] == 1 if name in given else 1
    return mass @ rows[outcome] / mass.sum()


def cases(count):
    """A class, knowledge, the members that agree, a table, and a difference with its values."""
    rng = np.random.default_rng(0)
    while count:
        graph = brute_force.random_class(rng, 5, density=0.6)
        required, forbidden, tiers = brute_force.random_knowledge(rng, graph)
        dags = brute_force.agreeing(brute_force.members(graph), required, forbidden, tiers)
        if not dags:
            continue
        outcome, *others = map(str, rng.permutation(graph.nodes))
        targets = others[: rng.integers(1, 3)]
        caused = {node for dag in dags for t in targets for node in nx.descendants(dag, t)}
        given = [name for name in others[2:] if name not in caused][: rng.integers(0, 3)]
        frame, settings = every_row(rng, graph.nodes), [dict.fromkeys(targets, s) for s in (1, 0)]
        terms = [mf.Query({outcome: 1}, do=do, given=dict.fromkeys(given, 1)) for do in settings]
        means = [[mean_under(frame, dag, do, outcome, given) for dag in dags] for do in settings]
        knowledge = mf.Knowledge(required=required, forbidden=forbidden, tiers=tiers)
        result = mf.bound(frame, graph, terms[0] - terms[1], knowledge=knowledge, weights="count")
        yield result, dags, targets, np.subtract(*means)
        count -= 1


@pytest.mark.filterwarnings("ignore:The data contradict")  # the rows are not drawn from the graph
def test_200_random_classes():
    identified = 0
    for result, dags, targets, values in cases(200):
        assert (result.lower, result.upper) == pytest.approx((values.min(), values.max()), **EXACT)
        assert any(set(dag.edges) == set(result.lower_dag.edges) for dag in dags)
        choices = [frozenset((t, tuple(sorted(dag.pred[t]))) for t in targets) for dag in dags]
        shares = {frozenset(row.parents.items()): row.share for row in result.effects.itertuples()}
        want = {choice: count / len(dags) for choice, count in Counter(choices).items()}
        assert shares == pytest.approx(want, **EXACT)
        assert result.identified == (np.ptp(values) < 1e-11)
        identified += result.identified
    assert 50 < identified < 170


def test_the_ranking_of_edges():
    for result, dags, _, values in cases(60):
        ranking = result.rank_edges()
        assert sorted(zip(ranking.a, ranking.b, strict=True)) == list(result.graph.undirected)
        assert ranking.narrows_at_worst.round(9).is_monotonic_decreasing
        for row in ranking.itertuples(index=False):
            is_forward = np.array([dag.has_edge(row.a, row.b) for dag in dags])
            forward, backward = values[is_forward], values[~is_forward]
            gains = np.ptp(values) - np.where(is_forward, np.ptp(forward), np.ptp(backward))
            ranges = forward.min(), forward.max(), backward.min(), backward.max()
            want = gains.min(), gains.mean(), is_forward.mean(), *ranges
            assert row[2:] == pytest.approx(want, **EXACT)


@pytest.mark.parametrize("seed", range(8))
def test_screening(seed):
    rng = np.random.default_rng(seed)
    graph = brute_force.random_class(rng, 4, density=0.7)
    frame, dags = every_row(rng, graph.nodes, 3), brute_force.members(graph)
    table = mf.screen(frame, graph, "v0", weights="count").effects
    assert sorted(table.treatment) == ["v1", "v2", "v3"]
    assert table.guaranteed.is_monotonic_decreasing
    for row in table.to_dict("records"):
        name = row["treatment"]
        means = np.array([[mean_under(frame, d, {name: s}, "v0") for d in dags] for s in range(3)])
        assert row["guaranteed"] == pytest.approx((means[:, None] - means).min(2).max(), **EXACT)
        gains = np.zeros(1) if row["to"] is None else means[row["to"]] - means[row["from"]]
        assert (row["lower"], row["upper"]) == pytest.approx((gains.min(), gains.max()), **EXACT)


@pytest.fixture(scope="module")
def kite():
    return mf.simulate("kite", rows=20_000)


@pytest.mark.parametrize("outcome", ["Y=1", "P(Y = 1)", {"Y": 1}, "Y", "Y >= 1", "Y in {1}"])
def test_ways_to_write_an_outcome(kite, outcome):
    row = mf.screen(kite.data, kite.graph, outcome, treatments=["X"]).effects.iloc[0]
    want = mf.bound(kite.data, kite.graph, f"E[Y|do(X={row['to']})] - E[Y|do(X={row['from']})]")
    assert (row.lower, row.upper) == pytest.approx((want.lower, want.upper), **EXACT)


def test_screening_leaves_out_what_may_cause_a_condition(kite):
    knowledge = mf.Knowledge(required=[("Z", "W"), ("W", "X")])
    with pytest.warns(mf.MaskedNCMWarning, match="'Z' may cause a condition"):
        result = mf.screen(kite.data, kite.graph, "P(Y=1 | W=0)", knowledge=knowledge)
    assert list(result.effects.treatment) == ["X"]
    with pytest.raises(mf.QueryError, match="conditioned on 'W'"):
        mf.screen(kite.data, kite.graph, "P(Y=1 | W=0)", treatments=["Z"])
    with pytest.raises(mf.QueryError, match="sets each treatment itself"):
        mf.screen(kite.data, kite.graph, "P(Y=1 | do(X=0))")


def test_a_screening_that_searched_guarantees_nothing(kite):
    with pytest.warns(mf.MaskedNCMWarning, match="`guaranteed` may be too high"):
        mf.screen(kite.data, kite.graph, "Y=1", treatments=["X"], search="policy")


def test_a_screening_holds_the_class_that_its_experiments_leave():
    chain = mf.simulate("chain")
    trial = [({"X": 0}, chain.data[chain.data.X == 0])]
    options = {"method": "sampled_dags", "config": mf.SampledDagsConfig(steps=0)}
    with pytest.warns(mf.MaskedNCMWarning):
        result = mf.screen(chain.data, chain.graph, "Y=1", experiments=trial, **options)
    assert result.graph.directed == (("X", "Z"), ("Z", "Y"))


@pytest.mark.parametrize("method", ["exact", "attention", "feedforward", "sampled_dags"])
def test_every_method_obeys_knowledge(kite, method):
    knowledge = mf.Knowledge(tiers=[["W"], ["X"], ["Y"]])
    result = mf.bound(kite.data, kite.graph, kite.truth.query, knowledge=knowledge, method=method)
    for dag in result.lower_dag, result.upper_dag:
        assert {("W", "X"), ("X", "Y"), ("W", "Y")} <= set(dag.edges)
    assert result.identified
    assert (result.lower, result.upper) == pytest.approx([kite.truth.value] * 2, abs=0.02)


def test_a_learned_graph_is_said_to_be(kite):
    result = mf.bound(kite.data, None, kite.truth.query, learning="bdeu")
    given = mf.bound(kite.data, mf.learn_cpdag(kite.data, score="bdeu"), kite.truth.query)
    assert (result.graph, result.lower, result.upper) == (given.graph, given.lower, given.upper)
    assert result.learned and not given.learned
    assert "the answer rests on it" in str(result)


def test_shares_that_cannot_be_counted_are_missing(monkeypatch):
    monkeypatch.setattr("maskedncm_fast.graphs.members.MOST_SOURCES", 2)
    graph = mf.Graph(["a", "b", "c", "d"], undirected=itertools.combinations("abcd", 2))
    frame, known = every_row(np.random.default_rng(0), "abcd"), mf.Knowledge(required=[("c", "d")])
    result = mf.bound(frame, graph, "P(a=1 | do(b=0))", knowledge=known, weights="count")
    assert result.effects.share.isna().all()
    assert result.to_dict()["effects"][0]["share"] is None
    assert result.rank_edges().narrows_at_worst[0] > 0


def test_a_search_cannot_rank_edges(kite):
    result = mf.bound(kite.data, kite.graph, kite.truth.query, method="exact", search="policy")
    with pytest.raises(mf.InputError, match="every possible effect"):
        result.rank_edges()


def test_results_can_be_kept(kite, tmp_path):
    options = {"knowledge": mf.Knowledge(required=[("Z", "W")]), "relearn": True}
    options |= {"confidence": 0.8, "resamples": 10}
    bounds = mf.bound(kite.data, None, kite.truth.query, **options)
    for result in bounds, mf.screen(kite.data, None, "Y=1", **options):
        result.save(tmp_path / "result.mf")
        for twin in pickle.loads(pickle.dumps(result)), mf.load(tmp_path / "result.mf"):
            assert (twin.to_dict(), str(twin)) == (result.to_dict(), str(result))


def test_the_commands(kite, tmp_path, capsys):
    def run(command, *flags):
        assert main([command, str(tmp_path / "kite.csv"), *flags]) == 0
        return capsys.readouterr().out

    kite.data.to_csv(tmp_path / "kite.csv", index=False)
    query = ["--query", kite.truth.query]
    want = mf.bound(kite.data, None, kite.truth.query, confidence=0.9)
    shown = run("bound", *query, "--confidence", "0.9")
    assert str(want.graph) in shown and str(want) in shown
    ranked = json.loads(run("rank", *query, "--json", "--out", str(tmp_path)))["ranked_edges"]
    assert ranked == want.rank_edges().to_dict("records")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "ranked_edges.csv"), want.rank_edges())
    screened = run("screen", "--outcome", "Y=1", "--json", "--out", str(tmp_path))
    assert json.loads(screened) == mf.screen(kite.data, None, "Y=1").to_dict()
