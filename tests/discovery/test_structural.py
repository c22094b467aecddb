import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import maskedncm_fast as mf
from maskedncm_fast import _native
from maskedncm_fast.cli import main
from maskedncm_fast.data.numeric.checks import copied_rows

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
needs_kernels = pytest.mark.skipif(bool(_native.obstacle()), reason="too slow on the reference")


@pytest.fixture(scope="module")
def fork():
    return mf.simulate("fc", rows=2000, seed=3)


@pytest.fixture(scope="module")
def found(fork):
    return mf.discover(fork.data)


def linear(arcs, names, noise="normal", rows=2000):
    random, columns = np.random.default_rng(0), {}
    for name in names:
        causes = sum(columns[a] for a, b in arcs if b == name)
        columns[name] = getattr(random, noise)(size=rows) + 0.8 * causes
    return pd.DataFrame(columns)


def f1(got, want):
    return 2 * len({*got} & {*want}) / (len(got) + len(want))


def test_the_fork_collider_is_recovered(fork, found):
    assert found.graph == fork.truth.graph
    assert found.warnings == ()
    # x5 is a bump of x1 with sd 0.83, plus noise of sd 0.1.
    assert found.directed_weights.loc["x1", "x5"] == pytest.approx(0.993, abs=0.005)
    assert found.directed_weights.loc["x5", "x1"] == 0
    assert found.bidirected_weights.loc["x2", "x3"] == pytest.approx(0.7, abs=0.04)


@needs_kernels
@pytest.mark.parametrize(
    ("name", "options", "least"),
    [
        ("er(12,50,10)", {}, (0.92, 0.7)),
        ("er(12,15,5)", {"variant": "mix", "bow_free": True}, (0.92, 0.75)),
    ],
)
def test_random_graphs_are_recovered(name, options, least):
    scores = []
    for seed in range(4):
        simulation = mf.simulate(name, rows=4000, seed=seed, **options)
        got, want = mf.discover(simulation.data).graph, simulation.truth.graph
        scores.append([f1(got.directed, want.directed), f1(got.bidirected, want.bidirected)])
    assert (np.mean(scores, axis=0) >= least).all()


@needs_kernels
def test_independent_columns_rarely_get_an_edge():
    runs = 0
    for seed in range(20):
        random = np.random.default_rng(seed)
        data = pd.DataFrame(np.exp(1.5 * random.normal(size=(500, 3))))
        data = data.assign(rare=random.random(500) < 0.05, count=random.poisson(8, 500))
        runs += len(mf.discover(data.assign(label=random.choice([*"abcd"], 500))).edges) > 0
    assert runs <= 2


def test_a_linear_gaussian_pair_is_not_oriented():
    with pytest.warns(mf.MaskedNCMWarning, match="cannot orient 'a -- b'"):
        found = mf.discover(linear(["ab"], "ab"))
    assert found.graph == mf.Graph(["a", "b"], undirected=[("a", "b")])
    assert found.directed_weights.loc["a", "b"] == found.directed_weights.loc["b", "a"] > 0.5


@pytest.mark.parametrize("arcs", [["ab", "bc", "cd"], ["ac", "bc", "cd"], ["ab", "ac", "bd", "cd"]])
def test_linear_gaussian_data_give_the_equivalence_class(arcs):
    assert mf.discover(linear(arcs, "abcd")).graph == mf.Graph([*"abcd"], map(tuple, arcs)).cpdag()


@pytest.mark.parametrize("noise", ["uniform", "exponential"])
def test_noise_that_is_not_gaussian_orients_a_line(noise):
    for cause, effect in ("ab", "ba"):
        graph = mf.discover(linear([cause + effect], cause + effect, noise)).graph
        assert graph == mf.Graph(["a", "b"], [(cause, effect)])


def test_a_hidden_cause_between_two_colliders():
    data = linear(["ab", "ub", "uc", "dc"], "adubc").drop(columns="u")
    assert mf.discover(data).graph == mf.as_graph("a -> b; d -> c; b <-> c")


def test_labels_as_causes_and_effects():
    random = np.random.default_rng(0)
    a, b, *noise = random.normal(size=(6, 3000))
    region, treated = random.integers(12, size=3000), a + b + noise[0] > 0
    data = pd.DataFrame({"a": a, "b": b, "treated": np.where(treated, "yes", "no")})
    data = data.assign(region=region, y=2 * treated + np.sin(region * 2) + noise[1], other=noise[2])
    arcs = [("a", "treated"), ("b", "treated"), ("treated", "y"), ("region", "y")]
    assert mf.discover(data, categorical=["region"]).graph == mf.Graph(data.columns, arcs)


def test_a_binary_cause_of_two_effects_is_not_put_last():
    random = np.random.default_rng(0)
    t = random.random(2000) < 0.4
    data = pd.DataFrame({"t": t, "y": 4 * t + random.normal(size=2000)})
    data["z"] = -2 * t + random.normal(size=2000)
    graph = mf.discover(data).graph
    assert ("t", "y") in graph.directed and not graph.bidirected
    assert {*graph.directed, *graph.undirected} == {("t", "y"), ("t", "z")}


def test_column_order_and_units_do_not_matter(fork, found):
    shuffled = mf.discover(fork.data.iloc[:, ::-1])
    assert shuffled.edges.equals(found.edges) and shuffled.history.equals(found.history)
    assert shuffled.graph.nodes == tuple(shuffled.directed_weights.index) == found.graph.nodes[::-1]
    rescaled = mf.discover(fork.data * [1e200, 1e-200, -3, 1, 1] + [0, 0, 0, 1e9, 0])
    assert rescaled.graph == found.graph
    np.testing.assert_allclose(rescaled.edges["strength"], found.edges["strength"], atol=1e-3)


@needs_kernels
def test_the_reference_gives_the_same_graph_and_losses(fork):
    config = mf.StructuralConfig(epochs=150, ordered_epochs=200)
    native, reference = (
        mf.discover(fork.data, config=config, backend=name) for name in ("native", "reference")
    )
    assert (native.backend, reference.backend) == ("native", "reference")
    assert native.graph == reference.graph
    np.testing.assert_allclose(native.history["loss"], reference.history["loss"], atol=0.05)
    np.testing.assert_allclose(native.edges["strength"], reference.edges["strength"], atol=1e-3)


@needs_kernels
@settings(max_examples=8)
@given(st.integers(0, 99), st.permutations(["x1", "x2", "x3", "x4"]), st.booleans())
def test_constraints_hold_whatever_the_data_say(seed, order, bow_free):
    a, b, c, d = order
    data = mf.simulate("er(4,5,3)", rows=1000, seed=seed).data
    required, forbidden = [(a, b), (b, c)], [(a, d), (c, d), (d, c)]
    graph = mf.discover(data, required=required, forbidden=forbidden, bow_free=bow_free).graph
    possible = {*graph.directed, *graph.undirected, *(pair[::-1] for pair in graph.undirected)}
    assert {*required} <= {*graph.directed} and possible.isdisjoint(forbidden)
    if bow_free:
        assert not any(pair in possible or pair[::-1] in possible for pair in graph.bidirected)


def test_forbidding_one_direction_orients_the_rest():
    graph = mf.discover(linear(["ab", "bc"], "abc"), forbidden=[("b", "c")]).graph
    assert graph == mf.Graph([*"abc"], [("c", "b"), ("b", "a")])


def test_tiers_join_the_listed_arcs():
    knowledge = mf.Knowledge(tiers=[["a"], ["b"]])
    data = linear(["ab", "cd"], "abcd")
    graph = mf.discover(data, knowledge=knowledge, required=[("d", "c")]).graph
    assert graph == mf.Graph([*"abcd"], [("a", "b"), ("d", "c")])


@needs_kernels
def test_recurrence_tells_firm_edges_from_baseless_ones(fork):
    options = {"resamples": 4, "required": [("x2", "x5")]}
    alone = mf.discover(fork.data, **options)
    with ThreadPoolExecutor(2) as executor:
        assert mf.discover(fork.data, executor=executor, **options).edges.equals(alone.edges)
    assert alone.edges.set_index(["source", "target"]).loc[("x1", "x5"), "recurrence"] == 1
    assert "of resamples" in repr(alone)
    faint = linear([], "ab", rows=4000).eval("b = b + 0.095 * a")
    assert 0 < mf.discover(faint, resamples=12).edges["recurrence"].item() < 1


def test_the_callback_sees_every_epoch_and_changes_nothing(fork):
    config, seen = mf.StructuralConfig(epochs=30, ordered_epochs=20), []
    watched = mf.discover(fork.data, config=config, callback=seen.append)
    assert [epoch.number for epoch in seen] == watched.history["epoch"].tolist() == [*range(1, 51)]
    assert [epoch.losses["loss"] for epoch in seen] == watched.history["loss"].tolist()
    assert list(seen[-1].directed_weights.columns) == list(fork.data.columns)
    assert watched.history.equals(mf.discover(fork.data, config=config).history)


def test_the_result_pickles_saves_and_prints(found, tmp_path):
    found.save(tmp_path / "found")
    for twin in (pickle.loads(pickle.dumps(found)), mf.load(tmp_path / "found")):
        assert twin.to_dict() == found.to_dict()
    plain = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert plain["directed_weights"]["x1"]["x5"] == found.directed_weights.loc["x1", "x5"]
    assert "x2 <-> x3" in repr(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": mf.StructuralConfig(learning_rate=1e3)}, "diverged"),
        ({"method": "structual"}, "Did you mean 'structural'"),
        ({"method": "paper", "bow_free": True}, "has no `bow_free`"),
        ({"required": [("x1", "x2"), ("x2", "x1")]}, "cycle"),
        ({"required": [("x1", "x2")], "forbidden": [("x1", "x2")]}, "required, but"),
        ({"required": ("x1", "x2")}, "Each arc"),
        ({"forbidden": [("x1", "x9")]}, "'x9'"),
        ({"columns": ["x1"]}, "two usable columns"),
        ({"resamples": -1}, "resamples"),
        ({"callback": 3}, "callback"),
    ],
)
def test_bad_options(fork, options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.discover(fork.data, **options)


def test_few_rows_and_outliers_are_named(fork):
    with pytest.raises(mf.DataError, match=r"20 usable rows.*'x1'"):
        mf.discover(fork.data[:20])
    assert "60 rows are few" in mf.discover(fork.data[:60]).warnings[0]
    spoiled = fork.data.copy()
    spoiled.loc[0, "x3"] = -9999
    assert "-9999 holds most of the variance of column 'x3'" in mf.discover(spoiled).warnings[0]


def test_copied_rows_are_named(fork):
    resampled = fork.data[:500].sample(500, replace=True, random_state=0)
    assert "exact copies" in mf.discover(resampled).warnings[0]
    assert "exact copies" in mf.discover(fork.data[:200], weights=np.full(200, 5)).warnings[0]


@pytest.mark.parametrize(
    "coarsen",
    [
        lambda d: d.round(0),
        lambda d: d[["x2", "x3"]].round(1),
        lambda d: d[["x1"]].round(2).assign(rare=d["x2"] > 2.5),
        lambda d: d.mul(d.index % 2, axis=0),
    ],
)
def test_rows_that_agree_by_chance_are_not_copies(fork, coarsen):
    data = coarsen(fork.data)
    assert data.duplicated().mean() > 0.1
    assert not copied_rows(list(data.to_numpy(float).T)).any()


def test_a_total_is_named():
    data = linear([], "abc").eval("total = a + b")
    assert "determine 'a', 'b', 'total'" in mf.discover(data).warnings[0]


@needs_kernels
def test_a_native_run_does_not_import_torch():
    code = "import sys, maskedncm_fast as mf; mf.discover(mf.simulate('fc', rows=300).data); "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)


def test_the_commands(tmp_path, capsys):
    assert main(["simulate", "fc", "--rows", "2000", "--out", str(tmp_path)]) == 0
    capsys.readouterr()
    data = str(tmp_path / "data.csv")
    assert main(["discover", data, "--json", "--bow-free", "--required", "x1", "x4"]) == 0
    graph = mf.Graph(**json.loads(capsys.readouterr().out)["graph"])
    assert graph == mf.read_graph(tmp_path / "true_graph.txt")
    assert main(["discover", data, "--config", "learning_rate=1000"]) == 2
    assert "diverged" in capsys.readouterr().err


@needs_kernels
def test_the_fork_collider_is_recovered_from_few_rows():
    """With few rows the best DAG takes one bump as a proxy for the other."""
    for seed in range(3):
        simulation = mf.simulate("fc", rows=500, seed=seed)
        assert mf.discover(simulation.data).graph == simulation.truth.graph
