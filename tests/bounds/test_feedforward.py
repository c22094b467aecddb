import json
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import maskedncm_fast as mf
from maskedncm_fast.bounds.feedforward.network import NamedNetwork
from maskedncm_fast.cli import main

QUICK = mf.FeedForwardConfig(warm_up_steps=30, steps=30, refinement_steps=120, restarts=2)
BASELINE = mf.SampledDagsConfig(steps=120)
QUERY = "P(y=yes | do(x=low))"
CHAIN = mf.Graph(["x", "z", "y"], undirected=[("x", "z"), ("z", "y")])


def chain_rows(rows, seed, x=None, z=None):
    """x -> z -> y, in labels, with three states for z."""
    rng = np.random.default_rng(seed)
    high = rng.random(rows) < 0.6 if x is None else np.full(rows, x == "high")
    level = rng.binomial(2, np.where(high, 0.85, 0.2)) if z is None else np.full(rows, z // 10)
    yes = rng.random(rows) < np.array([0.1, 0.5, 0.9])[level]
    columns = {"x": np.where(high, "high", "low"), "z": 10 * level, "y": np.where(yes, "yes", "no")}
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def rows():
    return chain_rows(5000, 0)


def extremes(bounds):
    return pytest.approx((bounds.lower, bounds.upper), abs=0.005)


@pytest.mark.parametrize(("method", "config"), [("feedforward", QUICK), ("sampled_dags", BASELINE)])
def test_models_attain_the_bounds_in_the_users_labels(rows, tmp_path, method, config):
    data = rows.assign(late=np.where(rows.y == "yes", rows.z > 0, False), other=rows.index % 2)
    arcs = [("y", "late"), ("other", "late"), ("z", "late")]
    graph = mf.Graph(data.columns, arcs, CHAIN.undirected)
    state = torch.get_rng_state()
    found = pickle.loads(pickle.dumps(mf.bound(data, graph, QUERY, method=method, config=config)))
    is_yes = data.y == "yes"
    through_z = data.z[data.x == "low"].map(is_yes.groupby(data.z).mean()).mean()
    assert (through_z, is_yes.mean()) == extremes(found)
    assert (found.method, found.complete, found.warnings) == (method, False, ())
    for value, model in (found.lower, found.lower_model), (found.upper, found.upper_model):
        assert graph.has_member(model.dag)
        forced = model.sample(40_000, do={"x": "low"})
        assert (forced.y == "yes").mean() == pytest.approx(value, abs=0.01)
    drawn = found.upper_model.sample(40_000)
    assert set(drawn.z) == {0, 10, 20}
    assert drawn.late.mean() == pytest.approx(data.late.mean(), abs=0.015)
    assert all(isinstance(n.module, mf.models.FeedForwardNCM) for n in found.upper_model.networks)
    assert torch.equal(state, torch.get_rng_state())
    json.dumps(found.to_dict())
    found.save(tmp_path / "bounds.mncm")
    assert mf.load(tmp_path / "bounds.mncm").upper_model.sample(40_000).equals(drawn)


@pytest.mark.parametrize(
    "query", ["P(Y=1 | do(X=0))", "E[Y | do(X=1)] - E[Y | do(X=0)]", "P(Y=1, Z=0 | do(X=0, W=1))"]
)
def test_kite_agrees_with_exact(query):
    kite = mf.simulate("kite")
    found = mf.bound(kite.data, kite.graph, query, method="feedforward")
    exact = mf.bound(kite.data, kite.graph, query, method="exact")
    assert (exact.lower, exact.upper) == extremes(found)
    assert kite.graph.has_member(found.lower_dag) and kite.graph.has_member(found.upper_dag)


def test_the_query_gradient_finds_members_that_chance_would_miss():
    """One member in 21 has the spoke pointing into the hub."""
    rng = np.random.default_rng(0)
    hub = rng.random(4000) < 0.5
    data = pd.DataFrame({f"s{i}": hub ^ (rng.random(4000) < 0.2) for i in range(40)}).assign(h=hub)
    graph = mf.Graph([*data, "y"], undirected=[("h", f"s{i}") for i in range(40)] + [("s7", "y")])
    data["y"] = data.s7 ^ (rng.random(4000) < 0.1)
    query = "P(y=1 | do(h=1))"
    config = mf.FeedForwardConfig(warm_up_steps=40, steps=40, refinement_steps=120, restarts=1)
    found = mf.bound(data, graph, query, method="feedforward", config=config)
    exact = mf.bound(data, graph, query, method="exact")
    assert (exact.lower, exact.upper) == extremes(found) and found.upper - found.lower > 0.2


def test_many_parent_values_are_drawn_in_batches():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(2, size=(6000, 9)), columns=list("abcdefghx"))
    data["y"] = rng.random(6000) < 0.15 + 0.4 * data.x + 0.3 * data.a
    graph = mf.Graph(data.columns, [(name, "y") for name in "abcdefghx"])
    config = mf.SampledDagsConfig(steps=150, batch_size=128)
    found = mf.bound(data, graph, "P(y=1 | do(x=1), a=0)", method="sampled_dags", config=config)
    assert found.lower == found.upper == pytest.approx(0.55, abs=0.03)


def test_backend_and_column_order_change_nothing(rows):
    config = mf.FeedForwardConfig(warm_up_steps=3, steps=3, refinement_steps=10, restarts=1)

    def run(data, **options):
        with pytest.warns(mf.MaskedNCMWarning, match="has not fitted the data"):
            return mf.bound(data, CHAIN, QUERY, method="feedforward", config=config, **options)

    first, turned = run(rows, backend="native"), run(rows.iloc[:, ::-1], backend="native")
    plain = run(rows, backend="reference")
    assert (first.lower, first.upper) == (turned.lower, turned.upper)
    assert first.history["loss"] == pytest.approx(plain.history["loss"], rel=1e-4)
    assert "has not fitted" in first.warnings[0] and "not bounds" in repr(first)
    assert first.to_dict()["fitted"] is False


@pytest.mark.parametrize(
    ("method", "config", "remedy"),
    [
        ("feedforward", replace(QUICK, warm_up_steps=0, steps=0, restarts=1), "`restarts`"),
        ("sampled_dags", replace(BASELINE, dags=1), "`dags`"),
    ],
)
def test_a_search_that_misses_a_bound_says_so(method, config, remedy):
    """One member in 16 has s7 as a cause of the hub, so a search of a few is all but blind."""
    rng = np.random.default_rng(0)
    hub = rng.random(2000) < 0.5
    data = pd.DataFrame({f"s{i}": hub ^ (rng.random(2000) < 0.2) for i in range(15)}).assign(h=hub)
    graph = mf.Graph(data.columns, undirected=[("h", f"s{i}") for i in range(15)])
    with pytest.warns(mf.MaskedNCMWarning, match="range is too narrow"):
        found = mf.bound(data, graph, "P(s7=1 | do(h=1))", method=method, config=config)
    assert found.fitted and found.lower > 0.7
    assert f"as low as {data.s7.mean():.4f}. Raise {remedy}" in found.warnings[0]


@pytest.mark.parametrize(("rare_rows", "fitted"), [(400, False), (3, True)])
def test_a_misfit_that_only_the_intervention_shows(monkeypatch, rare_rows, fitted):
    """The network is wrong by 0.15 for one value of x in 100, which three rows cannot prove."""
    counts = [(x, y, 50_000) for x in range(1, 100) for y in (0, 1)]
    counts += [(0, 0, rare_rows), (0, 1, 0)]
    data = pd.DataFrame(counts, columns=["x", "y", "n"])

    def probabilities(self, family, codes):
        if family[0] == "x":
            return np.array([[0, *[1 / 99] * 99]])
        return np.where(codes.T == 0, [0.85, 0.15], 0.5)

    monkeypatch.setattr(NamedNetwork, "probabilities", probabilities)
    options = {"method": "sampled_dags", "config": replace(BASELINE, steps=0), "weights": "n"}
    graph = mf.Graph(["x", "y"], undirected=[("x", "y")])
    known = {"knowledge": mf.Knowledge(required=[("x", "y")])}
    with warnings.catch_warnings(record=True):
        found = mf.bound(data, graph, "P(y=1 | do(x=0))", **options, **known)
    assert found.fitted == fitted
    assert fitted or "gives 0.1500 in a member where the count tables give 0.0" in found.warnings[0]


def test_experiments_that_no_member_explains_are_doubted(rows):
    def warnings(do, table):
        options = {"method": "sampled_dags", "config": replace(BASELINE, steps=0)}
        with pytest.warns(mf.MaskedNCMWarning) as caught:
            mf.bound(rows, CHAIN, QUERY, experiments=[(do, table)], **options)
        return [str(w.message) for w in caught if "No member explains" in str(w.message)]

    for seed, size in enumerate([5, 100, 100_000], 1):
        assert not warnings({"x": "low"}, chain_rows(size, seed, x="low"))
        assert not warnings({"z": 0}, chain_rows(size, seed, z=0))
    elsewhere = chain_rows(1000, 1, x="low")
    elsewhere.loc[:300, "y"] = "yes"
    assert "'y' follows its parents differently" in warnings({"x": "low"}, elsewhere)[0]


def test_the_published_loss_learns_from_experiments_too(rows):
    small = {"hidden_width": 32, "batch_size": 200, "query_samples": 64, "learning_rate": 0.01}
    config = mf.FeedForwardConfig.preset("paper", **small, steps=40, refinement_steps=300)
    trial = [({"x": "low"}, chain_rows(2000, 1, x="low"))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mf.MaskedNCMWarning)
        brief = replace(config, refinement_steps=1)
        both = mf.bound(rows, CHAIN, QUERY, method="feedforward", config=brief)
        found = mf.bound(rows, CHAIN, QUERY, method="feedforward", config=config, experiments=trial)
    assert both.lower <= both.upper and CHAIN.has_member(both.lower_dag)
    assert (found.lower, found.upper) == pytest.approx((0.26, 0.26), abs=0.06)
    assert set(found.lower_dag.edges) == {("x", "z"), ("z", "y")}


def test_an_experiment_orients_only_what_it_can(rows):
    def run(query, do, table):
        options = {"method": "feedforward", "config": QUICK, "experiments": [(do, table)]}
        return mf.bound(rows, CHAIN, query, **options)

    found = run(QUERY, {"z": 20}, chain_rows(1000, 1, z=20).drop(columns="z"))
    assert found.notes == ("The experiments orient x -> z, z -> y.",)
    assert found.lower == found.upper == pytest.approx(0.26, abs=0.02)
    found = run(QUERY, {"y": "no"}, chain_rows(1000, 1).assign(y="no"))
    assert found.graph.undirected == (("x", "z"),) and found.upper - found.lower > 0.2
    assert not run(QUERY, {"x": "low"}, chain_rows(2, 1, x="low")).notes


def test_it_trains_whatever_torch_mode_the_caller_is_in(rows):
    data = rows.assign(w=np.where(rows.index < 9, None, rows.x), v=rows.index % 2, one=0)
    graph = mf.Graph(data.columns, [("w", "x"), ("x", "y"), ("one", "y")])
    options = {"method": "sampled_dags", "config": BASELINE, "missing": "drop"}
    with torch.inference_mode(), torch.autocast("cpu"), pytest.warns(mf.MaskedNCMWarning):
        found = mf.bound(data, graph, QUERY, **options)
        assert found.lower_model.probability("P(v=1)") == pytest.approx(0.5, abs=0.01)
    assert found.lower == pytest.approx((rows.y[rows.x == "low"] == "yes").mean(), abs=0.005)


def test_an_experiments_file_keeps_its_decimal_mark_beside_a_word_for_missing(rows, tmp_path):
    def run(table):
        options = {"config": replace(BASELINE, steps=0), "missing": "drop", "na_values": "k.A."}
        options["experiments"] = [({"x": "low"}, table)]
        with pytest.warns(mf.MaskedNCMWarning):
            found = mf.bound(observed, CHAIN, QUERY, method="sampled_dags", **options)
        return found.upper, found.worst_case, found.notes

    observed, trial = (t.assign(z=(t.z + 1) * 1000) for t in (rows, chain_rows(300, 1, x="low")))
    written = trial.assign(z=[f"{z:,}".replace(",", ".") for z in trial.z])
    written.loc[0, "z"] = "k.A."
    written.to_csv(tmp_path / "trial.csv", sep=";", index=False)
    assert run(mf.TableFile(tmp_path / "trial.csv", decimal=",")) == run(trial[1:])


def test_the_command_takes_experiments(rows, tmp_path, capsys):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    chain_rows(1000, 1, z=20).to_csv(tmp_path / "trial.csv", index=False)
    CHAIN.write(tmp_path / "graph.txt")
    words = ["bound", tmp_path / "rows.csv", "--graph", tmp_path / "graph.txt", "--query", QUERY]
    words += ["--method", "sampled_dags", "--config", "steps=120", "--json"]
    assert not main([*map(str, words), "--experiments", str(tmp_path / "trial.csv"), "z=20"])
    assert json.loads(capsys.readouterr().out)["upper"] == pytest.approx(0.26, abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            lambda r: {"experiments": [({"w": 0}, r)]},
            "experiment 1.*'w', which is not in the graph",
        ),
        (lambda r: {"experiments": [({"z": 5}, r)]}, "never has the state 5"),
        (lambda r: {"experiments": [({"z": 10}, r)]}, "holds other states there"),
        (lambda r: {"experiments": [({"z": 10}, r[["x"]])]}, "no column 'y'"),
        (lambda r: {"experiments": r}, "list of .intervention, table. pairs"),
        (lambda r: {"experiments": [], "method": "exact"}, "observational rows only"),
        (lambda r: {"search": "policy"}, "search of its own"),
        (lambda r: {"config": BASELINE}, "takes a FeedForwardConfig"),
        (lambda r: {"config": mf.FeedForwardConfig(restarts=0)}, "`restarts`"),
        (lambda r: {"config": mf.FeedForwardConfig(query_weights=1)}, "must be a pair"),
    ],
)
def test_bad_input(rows, options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.bound(rows, CHAIN, QUERY, **{"method": "feedforward", **options(rows)})
