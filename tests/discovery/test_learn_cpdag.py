import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.cli import main
from maskedncm_fast.discovery.cpdag import search
from maskedncm_fast.kernels.improve_order import Rankings, improve_order
from maskedncm_fast.kernels.score_subsets import score_subsets
from maskedncm_fast.kernels.screen_parents import screen_parents


def family_score(frame, child, parents, score):
    """From the textbook formulas."""
    size, rows = frame[child].nunique(), len(frame)
    settings = math.prod(frame[parent].nunique() for parent in parents)
    key = frame[list(parents)].to_numpy() @ 3 ** np.arange(len(parents))
    counts = np.zeros((3 ** len(parents), 3))
    np.add.at(counts, (key.astype(int), frame[child]), 1)
    if score == "bdeu":
        a, b = 1 / settings, 1 / settings / size
        whole = sum(math.lgamma(a) - math.lgamma(a + n) for n in counts.sum(axis=1))
        return whole + sum(math.lgamma(b + n) - math.lgamma(b) for n in counts.flat)
    fit = sum(n * math.log(n / line.sum()) for line in counts for n in line if n)
    if score == "bic":
        return fit - math.log(rows) / 2 * settings * (size - 1)
    return fit - settings * (size - 1) - 0.7 * math.log(rows) * len(parents)


def best_score(frame, score, is_allowed):
    def subsets(names):
        return (s for size in range(len(names) + 1) for s in itertools.combinations(names, size))

    names = sorted(frame.columns)
    scores = {
        (child, parents): family_score(frame, child, parents, score)
        for child in names
        for parents in subsets([name for name in names if name != child])
        if is_allowed(child, parents)
    }
    return max(
        sum(
            max(scores.get((child, own), -math.inf) for own in subsets(sorted(order[:place])))
            for place, child in enumerate(order)
        )
        for order in itertools.permutations(names)
    )


@pytest.mark.parametrize("score", ["arc_bic", "bic", "bdeu"])
@pytest.mark.parametrize("seed", range(4))
def test_it_finds_the_best_dag_that_the_knowledge_allows(score, seed):
    frame = brute_force.random_table(np.random.default_rng(seed), 5, 1500)
    required, forbidden = [("v3", "v1")][: seed % 2], [("v0", "v2"), ("v4", "v3")][: 2 * (seed % 2)]
    knowledge = mf.Knowledge(required=required, forbidden=forbidden)
    graph = mf.learn_cpdag(frame, score=score, knowledge=knowledge)

    def is_allowed(child, parents):
        arcs = {(parent, child) for parent in parents}
        return arcs.isdisjoint(forbidden) and all(a in arcs for a in required if a[1] == child)

    best = best_score(frame, score, is_allowed)
    for dag in brute_force.members(graph):
        assert all(is_allowed(name, dag.pred[name]) for name in dag)
        own = sum(family_score(frame, name, list(dag.pred[name]), score) for name in dag)
        assert own == pytest.approx(best, abs=1e-6)
    assert graph == knowledge.apply(graph.cpdag())


def random_codes(rng, sizes, rows):
    codes = np.stack([rng.integers(0, size, rows) for size in sizes])
    return codes.astype(np.uint16 if max(sizes) > 256 else np.uint8), np.array(sizes)


@pytest.mark.parametrize("costs", [(0.0, 3.0, 0.5), (1.0, 0.0, 0.5)])
@pytest.mark.parametrize(("rows", "widest", "scale"), [(1, 2, 1), (3001, 5, 1), (2048, 300, 0.37)])
def test_score_subsets_matches_reference(isa, costs, rows, widest, scale):
    rng = np.random.default_rng(rows)
    table = random_codes(rng, [2, 3, 1, 4, 2, 2, widest], rows)
    weights = rng.integers(0, 4, rows, np.uint32) * scale
    for bases, offsets, extras in [
        ([[1], [6]], [0, 5, 6], [0, 4, 5, 3, 6, 0]),
        ([[0, 2, 3], [6, 1, 0]], [0, 0, 2], [4, 5]),
    ]:
        task = *table, weights, np.array(bases), np.array(offsets), np.array(extras), costs
        np.testing.assert_allclose(
            score_subsets(*task, "native"), score_subsets(*task, "reference"), rtol=1e-12, atol=1e-8
        )


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("rows", "widest"), [(1, 2), (17, 40), (3001, 700)])
def test_screen_parents_matches_reference(isa, rows, widest, is_weighted):
    rng = np.random.default_rng(rows)
    codes, sizes = random_codes(rng, [2, 3, 1, widest, 4, *[2, 3] * 12, 1], rows)
    codes[4], codes[5] = codes[1] + codes[0], rng.random(rows) < 0.99
    weights = rng.uniform(0.1, 3, rows) if is_weighted else None
    skipped = rng.integers(sizes) * (np.arange(len(sizes)) != 5)
    for families in ([[0], [2], [3], [5]], [[1, 0], [0, 4]], [[6, 2, 1, 4]]):
        task = codes, sizes, skipped, weights, np.array(families)
        np.testing.assert_allclose(
            screen_parents(*task, "native"), screen_parents(*task, "reference"), 1e-4, 1e-3
        )


@pytest.mark.parametrize("nodes", [1, 2, 9, 70])  # the last has two words of candidates
def test_improve_order_matches_reference(isa, nodes):
    rng = np.random.default_rng(nodes)
    lists = []
    for node in range(nodes):
        others = np.delete(np.arange(nodes), node)
        count = len(others) if nodes < 10 else 200 if node < 3 else 3
        sets = [
            sorted(rng.permutation(others)[: rng.integers(1, 4)].tolist()) for _ in range(count)
        ]
        scores = sorted(rng.integers(1, 9, len(sets)).tolist(), reverse=True)
        lists.append([*zip(sets, scores, strict=True), ([], 0)])
    kicks, found = rng.integers(nodes, size=40 if nodes < 10 else 5), []
    for backend in ("native", "reference"):
        order = np.arange(nodes)
        chosen = improve_order(Rankings.of(lists), order, kicks, 5, 2, backend)
        found.append((order.tolist(), chosen.tolist()))
    assert found[0] == found[1]


@pytest.mark.parametrize("rows", [3000, 100_000])
def test_chance_makes_no_collider_at_a_hub(rows):
    """Faint leaves are nearly independent, so two of them often pass for the hub's parents."""
    oriented = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        hub, lifts = rng.integers(2, size=(rows, 1)), [8 / rows**0.5] * 4 + [0.4] * 4
        frame = pd.DataFrame(rng.random((rows, 8)) < 0.1 + hub * lifts).assign(hub=hub)
        graph = mf.learn_cpdag(frame)
        assert len(graph.directed) + len(graph.undirected) == 8
        oriented += bool(graph.directed)
    assert oriented <= 1


def test_a_real_collider_at_a_hub_stays():
    rng = np.random.default_rng(0)
    causes = rng.integers(2, size=(3000, 2))
    hub = rng.random((3000, 1)) < 0.1 + 0.4 * causes.sum(axis=1, keepdims=True)
    frame = pd.DataFrame(np.hstack([causes, hub, rng.random((3000, 10)) < 0.2 + 0.5 * hub]))
    arcs = {("0", "2"), ("1", "2"), *(("2", str(leaf)) for leaf in range(3, 13))}
    assert set(mf.learn_cpdag(frame).directed) == arcs


def wide_table(rows):
    """Thirty colliders. In each, one cause is independent of the effect but for the other."""
    rng, columns, arcs = np.random.default_rng(rows), {}, set()
    for number in range(30):
        a, b, effect = (f"{letter}{number}" for letter in "abc")
        columns[a], columns[b] = rng.integers(3, size=rows), rng.integers(2, size=rows)
        risks = np.array([[0.1, 0.4], [0.9, 0.6], [0.5, 0.5]])
        columns[effect] = rng.random(rows) < risks[columns[a], columns[b]]
        arcs |= {(a, effect), (b, effect)}
    return pd.DataFrame(columns), arcs


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_wide_table_keeps_causes_that_act_only_with_another(is_weighted):
    frame, arcs = wide_table(3000)
    weights = np.random.default_rng(0).uniform(1, 2, 3000) if is_weighted else None
    graph = mf.learn_cpdag(frame, sampling_weights=weights)
    # Either of the other two can be the collider, as the cause is independent of both.
    found = {(cause, effect[1:]) for cause, effect in graph.directed}
    assert {(cause, effect[1:]) for cause, effect in arcs if cause[0] == "b"} <= found
    assert len(graph.directed) + len(graph.undirected) <= len(arcs) + 8


def test_a_long_wide_table_keeps_an_edge_that_only_all_its_rows_show(monkeypatch):
    frame, _ = wide_table(60_000)
    frame["faint"] = np.random.default_rng(1).random(len(frame)) < 0.5 + 0.02 * frame["a0"]
    graph = mf.learn_cpdag(frame)
    assert ("a0", "faint") in graph.undirected
    monkeypatch.setattr(search, "_NARROW", 100)  # which scores every column
    assert mf.learn_cpdag(frame) == graph


def test_a_wide_table_obeys_knowledge():
    frame, _ = wide_table(2000)
    knowledge = mf.Knowledge(required=[("a1", "c2"), ("b9", "c2")], forbidden=[("b3", "*")])
    graph = mf.learn_cpdag(frame, knowledge=knowledge)
    assert {("a1", "c2"), ("b9", "c2")} <= set(graph.directed)
    assert all(cause != "b3" for cause, _ in graph.directed)
    assert graph == knowledge.apply(graph)


def test_the_class_ignores_order_backend_and_how_rows_are_counted():
    frame = brute_force.random_table(np.random.default_rng(7), 7, 3000)
    graph = mf.learn_cpdag(frame, backend="native")
    assert graph.directed or graph.undirected
    assert graph == graph.cpdag()
    assert mf.learn_cpdag(frame.iloc[::-1, ::-1]) == graph
    assert mf.learn_cpdag(frame, backend="reference") == graph
    assert mf.learn_cpdag(frame.value_counts().reset_index(), weights="count") == graph
    assert mf.learn_cpdag(frame.assign(w=1e6), sampling_weights="w") == graph


def test_it_recovers_a_published_network(public_data):
    truth = mf.simulate(public_data / "networks/child.bif.gz", tables="network", rows=50_000)
    assert mf.learn_cpdag(truth.data) == truth.graph


@pytest.mark.parametrize(
    ("network", "released"),
    [("andes", {0: 54, 1: 70, 2: 59, 3: 76}), ("barley", {1: 43, 2: 39, 3: 39, 4: 38})],
)
def test_a_tangled_network_is_learned_as_well_as_the_release_did(public_data, network, released):
    """Andes needs several arcs turned at once, and Barley a parent replaced in a full table."""
    path, distances = public_data / f"networks/{network}.bif.gz", []
    for seed in released:
        simulation = mf.simulate(path, tables="network", rows=5000, seed=seed)
        learned = mf.learn_cpdag(simulation.data.apply(lambda column: column.cat.codes))
        found, truth = (set(own.to_networkx().edges) for own in (learned, simulation.graph))
        distances.append(len(set(map(frozenset, found ^ truth))))
    assert sum(distances) <= sum(released.values())


def test_awkward_columns():
    coin = np.random.default_rng(0).integers(0, 2, (2, 500))
    frame = pd.DataFrame({"a": coin[0], "twin": coin[0], "alone": coin[1], "fixed": 3})
    assert mf.learn_cpdag(frame) == mf.Graph(frame.columns, undirected=[("a", "twin")])
    assert mf.learn_cpdag(frame, columns=["a"]) == mf.Graph(["a"])
    assert mf.learn_cpdag(frame[:1]) == mf.Graph(frame.columns)


@pytest.mark.filterwarnings("ignore:The learned graph gives")
def test_required_parents_may_be_too_many_to_score():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (300, 14))).add_prefix("v")
    required = [(name, "v0") for name in frame.columns[1:]]
    graph = mf.learn_cpdag(frame, knowledge=mf.Knowledge(required=required))
    assert set(required) <= set(graph.directed)


def test_the_limit_on_parents_is_kept_and_reported():
    frame = brute_force.random_table(np.random.default_rng(7), 7, 3000)
    with pytest.warns(mf.MaskedNCMWarning, match="most_parents"):
        graph = mf.learn_cpdag(frame, config=mf.CpdagConfig(most_parents=1))
    assert max(degree for _, degree in graph.member().in_degree) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "bdue"}, "Did you mean 'bdeu'"),
        ({"columns": "a"}, "list of one or more names"),
        ({"columns": ["a", "c"]}, "'c'"),
        ({"knowledge": mf.Knowledge(tiers=[["a"], ["bb"]])}, "Did you mean 'b'"),
        ({"sampling_weights": [1, -1, 1]}, "holds -1 in row 2"),
        ({"sampling_weights": [0, 0, 0]}, "No row is left"),
        ({"sampling_weights": [1]}, "`sampling_weights` has the shape"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.learn_cpdag(pd.DataFrame({"a": [0, 1, 1], "b": [1, 0, 1]}), **options)


def test_the_command(tmp_path, capsys):
    frame = brute_force.random_table(np.random.default_rng(1), 4, 800)
    frame.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "known.txt").write_text("/knowledge\nrequiredirect\nv2 v0\n")
    flags = ["--score", "bic", "--knowledge", str(tmp_path / "known.txt"), "--json"]
    assert main(["learn", str(tmp_path / "table.csv"), *flags]) == 0
    graph = mf.learn_cpdag(frame, score="bic", knowledge=mf.Knowledge(required=[("v2", "v0")]))
    assert json.loads(capsys.readouterr().out) == graph.to_dict()
