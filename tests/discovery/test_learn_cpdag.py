import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest

import brute_force
import maskedncm_fast as mf
from maskedncm_fast import _native
from maskedncm_fast._core.ragged import ragged
from maskedncm_fast.cli import main
from maskedncm_fast.discovery.cpdag.subset_scores import SubsetScores
from maskedncm_fast.reference.improve_order import improve_order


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


@pytest.mark.parametrize("score", ["bic", "bdeu"])
@pytest.mark.parametrize(("rows", "widest", "scale"), [(1, 2, 1), (3001, 5, 1), (2048, 300, 0.37)])
def test_score_subsets_matches_reference(isa, score, rows, widest, scale):
    rng = np.random.default_rng(rows)
    sizes = [2, 3, 1, 4, 2, 2, widest]
    codes = np.stack([rng.integers(0, size, rows) for size in sizes])
    codes = codes.astype(np.uint16 if widest > 256 else np.uint8)
    weights = rng.integers(1, 4, rows) * scale
    tasks = [((), [0, 6]), ((1,), [0, 4, 5, 3, 6]), ((0, 2, 3), []), ((6, 1, 0), [4, 5])]
    config = mf.CpdagConfig(score=score)
    native, reference = (
        SubsetScores(codes, sizes, weights, config, backend, 0.5).each(tasks)
        for backend in ("native", "reference")
    )
    for (_, got), (_, want) in zip(native, reference, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1)


@pytest.mark.parametrize("nodes", [1, 2, 9])
def test_improve_order_matches_reference(isa, nodes):
    rng = np.random.default_rng(nodes)
    rankings = []
    for node in range(nodes):
        others = np.delete(np.arange(nodes), node)
        sets = [sorted(rng.permutation(others)[: rng.integers(1, 4)].tolist()) for _ in others]
        scores = sorted(rng.integers(1, 9, len(sets)).tolist(), reverse=True)
        rankings.append([*zip(sets, scores, strict=True), ([], 0)])
    offsets = np.cumsum([0, *map(len, rankings)])
    sets, scores = zip(*itertools.chain(*rankings), strict=True)
    order, chosen = np.arange(nodes), np.empty(nodes, np.int64)
    _native.call("improve_order", offsets, *ragged(sets), np.array(scores), 40, 5, 2, order, chosen)
    want = improve_order(rankings, range(nodes), 40, 5, 2)
    assert (order.tolist(), (chosen - offsets[:-1]).tolist()) == want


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
