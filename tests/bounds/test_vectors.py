import json

import pytest

import maskedncm_fast as mf
from maskedncm_fast.cli import main

QUERY = "P(Y=1 | do(X=0))"
COLUMNS = ["Z[0]", "Z[1]", "Z[2]"]


@pytest.fixture(scope="module")
def clique():
    return mf.simulate("clique", dimensions=3, rows=20_000)


def test_a_vector_is_its_joint_state(clique):
    assert sorted(clique.data) == ["X", "Y", *COLUMNS]
    scalar = clique.data.assign(Z=clique.data[COLUMNS] @ [4, 2, 1])
    found, want = (mf.bound(d, clique.graph, QUERY, method="exact") for d in (clique.data, scalar))
    assert found.effects.value.tolist() == pytest.approx(want.effects.value.tolist(), abs=1e-12)
    truth = clique.truth
    assert (found.lower, found.upper) == pytest.approx((truth.lower, truth.upper), abs=0.02)


@pytest.mark.parametrize(
    ("method", "config"),
    [
        ("exact", None),
        ("attention", None),
        ("feedforward", mf.FeedForwardConfig(warm_up_steps=30, steps=30, refinement_steps=150)),
        ("sampled_dags", mf.SampledDagsConfig(dags=20, steps=100)),
    ],
)
def test_every_method_samples_the_users_own_columns(clique, method, config):
    data = clique.data.rename(columns=dict(zip(COLUMNS, "abc", strict=True)))
    data["a"] = data.a.map({0: "off", 1: "on"})
    options = {"method": method, "config": config, "vectors": {"Z": ["a", "b", "c"]}}
    found, truth = mf.bound(data, clique.graph, QUERY, **options), clique.truth
    assert (found.lower, found.upper) == pytest.approx((truth.lower, truth.upper), abs=0.02)
    drawn = found.upper_model.sample(20_000)
    assert drawn.dtypes.to_dict() == data.dtypes.to_dict()
    shares = [d[["a", "b", "c", "Y"]].value_counts(normalize=True) for d in (drawn, data)]
    assert shares[0].sub(shares[1], fill_value=0).abs().max() < 0.02
    state = data[["a", "b", "c"]].iloc[0].tolist()
    forced = found.upper_model.sample(5, do={"Z": ",".join(map(str, state))})
    assert forced[["a", "b", "c"]].to_numpy().tolist() == [state] * 5


def test_a_vector_outside_the_query_is_found_too(clique):
    graph = mf.Graph(["X", "Y", "Z", "absent"], [("X", "Z"), ("Y", "Z")])
    model = mf.bound(clique.data, graph, QUERY).lower_model
    with pytest.warns(mf.MaskedNCMWarning, match="leaves out absent,"):
        assert sorted(model.sample(3)) == sorted(clique.data)


def test_from_the_command_line(tmp_path, capsys):
    assert not main(["simulate", "chain", "--dimensions", "8", "--out", str(tmp_path), "--json"])
    truth = json.loads(capsys.readouterr().out)["truth"]
    words = ["bound", str(tmp_path / "data.csv"), "--graph", str(tmp_path / "graph.txt")]
    for named in [], ["--vectors", "Z", *(f"Z[{i}]" for i in range(8))]:
        assert not main([*words, "--query", QUERY, "--method", "exact", "--json", *named])
        assert json.loads(capsys.readouterr().out)["upper"] == pytest.approx(
            truth["upper"], abs=0.03
        )


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (["Z"], "maps nodes to their columns"),
        ({"Q": COLUMNS}, "'Q', which is not in the graph"),
        ({"Z": "Z[0]"}, "a list of columns"),
        ({"Z": ["Z[0]", "X"]}, "'X' twice"),
        ({"Z": ["Z[0]", "Z[9]"]}, r"no column 'Z\[9\]'"),
    ],
)
def test_bad_input(clique, vectors, message):
    with pytest.raises(mf.InputError, match=message):
        mf.bound(clique.data, clique.graph, QUERY, vectors=vectors)


@pytest.mark.parametrize("dimensions", [0, 40])
def test_simulate_refuses_impossible_dimensions(dimensions):
    with pytest.raises(mf.InputError, match="`dimensions`"):
        mf.simulate("chain", dimensions=dimensions)
