"""Hidden causes through the rest of the product: options, bad input, intervals and outputs."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import maskedncm_fast as mf
from maskedncm_fast.cli import main
from random_models import counted, random_model

INSTRUMENT, BOW = "z -> x -> y; x <-> y", "x -> y; x <-> y"
EFFECT = "P(y=1 | do(x=1)) - P(y=1 | do(x=0))"
LIPID = counted("zxy", 158, 14, 0, 0, 52, 12, 23, 78)
ROWS = LIPID.loc[LIPID.index.repeat(LIPID["n"]), list("zxy")]


def ends(b):
    return b.lower, b.upper


def test_every_way_to_say_that_a_cause_is_hidden():
    want = pytest.approx(ends(mf.bound(ROWS, INSTRUMENT, EFFECT)))
    drawn = "z -> x -> y; x <- u -> y"
    assert ends(mf.bound(ROWS, drawn + "\nu [latent]", EFFECT)) == want
    assert ends(mf.bound(ROWS, "z -> x -> v -> y; x <-> v\nv [latent]", EFFECT)) == want
    with pytest.warns(mf.MaskedNCMWarning, match="no column for 'u'"):
        b = mf.bound(ROWS, drawn, EFFECT)
    assert ends(b) == want and b.graph.latent == ("u",)
    assert ends(mf.bound(ROWS[list("yxz")], INSTRUMENT, EFFECT, backend="reference")) == want


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"graph": "x o-> y"}, "PAG"),
        ({"query": "P(y[x]=1)"}, "a setting in the brackets"),
        ({"query": "P(y[x=1=1)"}, "expected ',' or ']'"),
        ({"query": "P(y[y=1]=1)"}, "sets 'y' itself"),
        ({"query": "P(y[x=1, x=0]=1)"}, "sets 'x' twice"),
        ({"query": "P(y[x=z[x=0]]=1)"}, "'x' is set to z"),
        ({"query": "P(y[x=1]=1 | do(z=1))"}, "both do"),
        ({"query": "P(y[w=1]=1)"}, "'w', which is not in the graph"),
        ({"query": "P(y[x=2]=1)"}, "never has the state 2"),
        ({"query": "P(y[x=0]=1 | x=1, z=0)"}, "zero in every model"),
        ({"monotone": [("z", "y")]}, "edge z -> y"),
        ({"monotone": [("y", "x")]}, "edge y -> x"),
        ({"monotone": ("x", "y")}, "list of .cause, effect. pairs"),
        ({"monotone": [("x", "y", "up")]}, "cannot be 'up'"),
        ({"monotone": [("x", "y")], "graph": "x -- y"}, "undirected"),
        ({"monotone": [("x", "y")], "graph": "x -> y", "method": "exact"}, "`monotone` is given"),
        ({"confounding": 0.5}, "1 or more"),
        ({"confounding": 2, "query": "P(y=1 | do(x=1, z=1))"}, "one treatment"),
        ({"confounding": 2, "query": "P(y=1)"}, "one treatment"),
        ({"confounding": 2, "monotone": [("z", "x")]}, "cannot be combined"),
        ({"confounding": 2, "graph": INSTRUMENT + "; z <-> x"}, "shares one with 'z'"),
        ({"method": "attention"}, "hidden cause of x and y"),
        ({"config": "paper"}, "`config` is meant for another"),
        ({"search": "policy"}, "`search` is meant for another"),
        ({"confidence": 0.9, "retrain": True}, "`retrain` is meant for another"),
        ({"confidence": 0.9, "relearn": True}, "`relearn`"),
        ({"experiments": [({"x": 1}, pd.DataFrame({"other": [1]}))]}, "In experiment 1"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(mf.InputError, match=message):
        mf.bound(**{"data": ROWS, "graph": INSTRUMENT, "query": EFFECT, **change})


@pytest.mark.parametrize(
    ("table", "graph", "options", "message"),
    [
        (
            counted("zxy", 700, 100, 100, 100, 100, 450, 250, 200),
            INSTRUMENT,
            {},
            "the graph at 'x'",
        ),
        (LIPID, INSTRUMENT, {"monotone": [("z", "x", "decreasing")]}, "z -> x is monotone"),
        (LIPID, "x -> y", {"monotone": [("x", "y", "decreasing")]}, "x -> y is monotone"),
        (LIPID, INSTRUMENT, {"confounding": 10}, r"least that does is 1\d\."),
        (LIPID, BOW, {"experiments": [({"x": 1}, counted("y", 990, 10))]}, "the experiments"),
        (LIPID, BOW + "; z -> y", {}, "independent, and they are not"),
    ],
)
def test_a_contradiction_is_named(table, graph, options, message):
    with pytest.warns(mf.MaskedNCMWarning, match=message):
        b = mf.bound(table, graph, EFFECT, weights="n", **options)
    assert not b.fitted and b.lower <= b.upper and "not bounds" in str(b)


def test_unseen_parent_values_widen_the_range_even_where_hidden_causes_do_not_matter():
    table = counted("zxy", 30, 10, 0, 0, 10, 10, 10, 30)
    with pytest.warns(mf.MaskedNCMWarning, match="never shows"):
        b = mf.bound(table, "z -> x -> y <- z; z <-> x", "P(y=1 | do(x=1))", weights="n")
    assert ends(b) == pytest.approx((0.45, 0.85)) and b.sharp and "unseen" in b.reason


def test_too_large_a_district_gets_the_wider_range():
    with pytest.warns(mf.MaskedNCMWarning, match="district of x, y is too large"):
        b = mf.bound(
            ROWS, INSTRUMENT, EFFECT, config=mf.ResponseTypesConfig(most_cells=16, starts=0)
        )
    assert not b.sharp and b.lower <= 0.391333 and b.upper >= 0.779211


def test_many_covariates_split_the_program():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 2, (20_000, 8)), columns=list("abcdefxy"))
    graph = BOW + "".join(f"; x <- {name} -> y" for name in "abcdef")
    b = mf.bound(frame, graph, "P(y=1 | do(x=1))")
    assert b.sharp and b.upper - b.lower == pytest.approx(0.5, abs=0.02)


def test_generated_columns_match_linprog_on_the_listed_types():
    parents, states = {"z": [], "x": ["z"], "y": ["x"]}, {"z": 3, "x": 3, "y": 3}
    model = random_model(np.random.default_rng(0), parents, [("x", "y")], states)
    table, query = model.table(), "E[y | do(x=2)] - E[y | do(x=0)]"
    types = np.indices([3] * 6).reshape(6, -1)
    cells = [(types[z] == x) & (types[3 + x] == y) for z, x, y in np.ndindex(3, 3, 3)]
    shares = table["n"] / table.groupby("z")["n"].transform("sum")
    want = [s * linprog(s * (types[5] - types[3]), A_eq=cells, b_eq=shares).fun for s in (1, -1)]
    config = mf.ResponseTypesConfig(most_listed_types=1)
    assert ends(mf.bound(table, model.graph, query, weights="n", config=config)) == pytest.approx(
        want
    )


def test_a_continuous_outcome_gets_manskis_bounds():
    frame = ROWS.assign(y=np.random.default_rng(0).normal(ROWS["y"]))
    b = mf.bound(frame, BOW, "E[y | do(x=1)]")
    want = [frame["y"].where(frame["x"] == 1, end).mean() for end in frame["y"].agg(["min", "max"])]
    assert ends(b) == pytest.approx(want) and "least and the greatest" in b.notes[-1]


def test_a_sparse_continuous_outcome_is_fitted_in_resamples_too():
    frame = ROWS.assign(y=np.random.default_rng(1).normal(ROWS["y"]))
    b = mf.bound(frame, INSTRUMENT, "E[y | do(x=1)] - E[y | do(x=0)]", confidence=0.9)
    assert b.interval[0] < b.lower < 0.758 < b.upper < b.interval[1]


def test_a_ratio_without_an_upper_end():
    b = mf.bound(ROWS.eval("y = y * x"), BOW, "P(y=1 | do(x=1)) / P(y=1 | do(x=0))")
    assert ends(b) == pytest.approx((78 / 101, np.inf)) and b.sharp


def test_the_effect_on_compliers_is_walds_ratio():
    query = " - ".join(f"E[y[x={x}] | x[z=1]=1, x[z=0]=0]" for x in (1, 0))
    b = mf.bound(ROWS, INSTRUMENT, query, monotone=[("z", "x")])
    wald = ROWS.groupby("z").mean().diff().loc[1]
    assert ends(b) == pytest.approx([wald["y"] / wald["x"]] * 2)


def test_a_ratio_and_its_tipping_point():
    b = mf.bound(ROWS, BOW, "P(y=1 | do(x=1)) / P(y=1 | do(x=0))")
    assert ends(b) == pytest.approx((78 / 127, 314 / 26)) and b.sharp
    assert b.tipping_point() == pytest.approx(7.009901, abs=1e-5)
    with pytest.raises(mf.InputError, match="difference or a ratio"):
        mf.bound(ROWS, BOW, "P(y=1 | do(x=1))").tipping_point()


def test_sampling_weights_count_as_frequencies_do():
    b = mf.bound(LIPID.eval("n = n / 7"), INSTRUMENT, EFFECT, sampling_weights="n")
    assert ends(b) == pytest.approx((0.391332, 0.779211), abs=1e-6)


def test_the_interval_holds_the_range_of_a_useless_instrument():
    rng, held = np.random.default_rng(0), 0
    for seed in range(40):
        table = counted("zxy", *rng.multinomial(500, np.tile([0.15, 0.1, 0.1, 0.15], 2)))
        b = mf.bound(table, INSTRUMENT, EFFECT, weights="n", confidence=0.95, seed=seed)
        assert b.interval[1] - b.interval[0] < 1.25
        held += b.interval[0] <= -0.4 and b.interval[1] >= 0.6
    assert held >= 35


def test_the_interval_of_an_identified_query_matches_its_sampling_error():
    rng = np.random.default_rng(0)
    model = random_model(rng, {"x": [], "m": ["x"], "y": ["m"]}, [("x", "y")])
    asked = model.graph, "P(y=1 | do(x=1))"
    spread = np.std(
        [mf.bound(model.sample(2000, rng), *asked, weights="n").lower for _ in range(40)]
    )
    low, high = mf.bound(model.sample(2000, rng), *asked, weights="n", confidence=0.95).interval
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.35)


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
def test_each_of_many_queries_takes_its_own_method():
    queries = [EFFECT, "P(x=1 | do(z=1))", "P(y[x=1]=1, y[x=0]=0)", "P(y[x]=1)"]
    with ThreadPoolExecutor(2) as executor:
        *found, error = mf.bound_many(ROWS, INSTRUMENT, queries, executor=executor, errors="return")
    assert [b.method for b in found] == ["response_types", "exact", "response_types"]
    assert [ends(b) for b in found] == [ends(mf.bound(ROWS, INSTRUMENT, q)) for q in queries[:3]]
    assert isinstance(error, mf.QueryError)


@pytest.mark.filterwarnings("ignore:The table has no column")
@pytest.mark.parametrize("graph", [INSTRUMENT, "z -> x -> y; x <- u -> y"])
def test_screening(graph):
    table = mf.screen(ROWS, graph, "y=0").effects.set_index("treatment")
    assert sorted(table.index) == ["x", "z"] and tuple(table.loc["x", ["from", "to"]]) == (1, 0)
    assert table.loc["x", "guaranteed"] == pytest.approx(0.391332, abs=1e-6)


def test_from_discover_to_a_range():
    data = mf.simulate("er(4,6,4)", rows=500).data
    structure = mf.discover(data)
    cause, effect = structure.graph.directed[0]
    query = f"P({effect}=1 | do({cause}=1))"
    with pytest.raises(mf.DataError, match="bins"):
        mf.bound(data, structure, query)
    with pytest.warns(mf.MaskedNCMWarning, match="bins of"):
        b = mf.bound(data, structure, query, bins=2)
    assert 0 <= b.lower <= b.upper <= 1


def test_the_command_line_and_what_it_writes(tmp_path, capsys):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "graph.txt").write_text("x -> y\n")
    flags = ["--graph", tmp_path / "graph.txt", "--query", EFFECT, "--monotone", "x", "y"]
    flags += ["--confounding", 2, "--out", tmp_path / "out", "--save", tmp_path / "b.mncm"]
    assert main(list(map(str, ["bound", tmp_path / "rows.csv", *flags]))) == 0
    assert "adds x <-> y" in capsys.readouterr().out
    written = json.loads((tmp_path / "out/result.json").read_text())
    assert written["inner"] == pytest.approx([0.469616, 0.758354], abs=1e-6) and written["sharp"]
    assert {"effects.png", "graph.png", "effects.csv"} < {
        p.name for p in (tmp_path / "out").iterdir()
    }
    loaded = pickle.loads(pickle.dumps(mf.load(tmp_path / "b.mncm")))
    assert loaded.to_dict() == written


def test_a_class_of_dags_does_not_import_the_solver():
    code = (
        "import sys, maskedncm_fast as mf; s = mf.simulate('kite', rows=500);"
        "mf.bound(s.data, s.graph, s.truth.query, method='exact').formula;"
        "assert 'highspy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
