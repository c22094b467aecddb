"""Where continuous outcomes, bins, intervals and the tests of a graph meet."""

import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf

FORK = "z -> x; u -> x; z -> y; x -> y"
pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")


def spending(rows=3000):
    """A third of the rows spend exactly 0, and a fifth exactly 100."""
    rng = np.random.default_rng(0)
    z, u = rng.integers(2, size=(2, rows))
    x = rng.binomial(1, 0.2 + 0.3 * z + 0.3 * u)
    y = np.maximum(100 + 40 * x + 30 * z + 30 * rng.normal(size=rows), 1)
    kind = rng.choice(3, rows, p=[1 / 3, 1 / 5, 7 / 15])
    return pd.DataFrame({"z": z, "u": u, "x": x, "y": np.choose(kind, [0, 100, y])})


def confounded(rows=1500):
    """Too many confounders to count, and no effect."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(3, size=(rows, 8))).add_prefix("c")
    arcs = [(name, child) for name in table for child in "xy"] + [("x", "y")]
    table["x"], table["y"] = rng.binomial(1, 0.1 + 0.05 * table.sum(axis=1), (2, rows))
    return table, arcs


@pytest.mark.parametrize("event", ["y > 0", "y >= 100", "y >= 100, u = 1"])
def test_a_mean_over_a_threshold_of_the_same_outcome_has_a_tight_interval(event):
    data, known = spending(), mf.Knowledge(tiers=[["z", "u"], ["x"], ["y"]])
    query = f"E[y | do(x=1)] / P({event} | do(x=1))"
    found = mf.bound(data, None, query, knowledge=known, confidence=0.95)

    def adjusted(values):
        return values.where(data.x == 1).groupby([data.z, data.u]).transform("mean").mean()

    want = adjusted(data.y) / adjusted(1.0 * data.eval(event.replace(", u =", " and u ==")))
    assert 0.88 * want < found.interval[0] < want < found.interval[1] < 1.12 * want
    assert "held fixed" not in str(found)


@pytest.mark.parametrize("bins", [4, {"y": 4}, {"y": [0, 50, 100, np.inf]}])
def test_a_threshold_that_could_be_a_bin_number_is_pointed_out(bins):
    data = spending()
    found = mf.bound(data, FORK, "P(y >= 2 | do(x=1))", bins=bins)
    assert found.lower == mf.bound(data, FORK, "P(y >= 2 | do(x=1))").lower
    assert "compares the values of 'y'" in found.warnings[0]
    assert not mf.bound(data, FORK, "P(y >= 2 | do(x=1))").warnings
    assert not mf.bound(data, FORK, "P(y >= 120 | do(x=1))", bins=bins).warnings


@pytest.mark.parametrize("graph", [FORK, f"{FORK}; x <-> y"])
@pytest.mark.parametrize("sign", "<>")
def test_a_binned_condition_is_not_compared_with_a_value(graph, sign):
    data = spending().assign(z=lambda own: 30 + 20 * own.z + np.linspace(0, 9, len(own)))
    with pytest.raises(mf.QueryError, match=r"numbers of the bins of 'z'.*an edge at 40"):
        mf.bound(data, graph, f"P(y > 50 | do(x=1), z {sign} 40)", bins={"z": 4})


@pytest.mark.parametrize(
    ("graph", "edge"),
    [("z -> x; u -> x; z -> y", "x -- y"), ("z -> x; u -> x; x -> y", "z -> y")],
)
def test_screen_reports_a_graph_that_the_data_contradict(graph, edge):
    with pytest.warns(mf.MaskedNCMWarning, match=f"Add the edge {edge}"):
        ranking = mf.screen(spending(), graph, "y")
    assert f"Add the edge {edge}" in str(ranking)
    assert not any(own.fitted for own in ranking.bounds.values())


def test_screen_passes_a_true_graph_and_gives_a_plain_dict():
    ranking = mf.screen(spending().assign(v=[0, 1] * 1500), f"{FORK}; v", "y")
    assert type(ranking.bounds) is dict and not ranking.warnings
    assert all(own.fitted for own in ranking.bounds.values())


def test_a_networks_guess_is_printed_as_one(tmp_path):
    mf.bound(*confounded(), "P(y=1 | do(x=1)) - P(y=1 | do(x=0))").save(tmp_path / "b.mncm")
    lines = str(mf.load(tmp_path / "b.mncm")).splitlines()
    assert "a guess" in lines[1] and "`confidence`" in lines[1]
    assert lines[-1].startswith("warning: ") and "leave confounding in place" in lines[-1]
    assert "guess" not in str(mf.bound(spending(), FORK, "E[y | do(x=1)]"))


def test_an_outcome_in_tiny_units_keeps_its_ranking_and_its_signs():
    data, known = spending(), mf.Knowledge(tiers=[["z", "u"], ["x"], ["y"]])
    tiny = data.assign(y=data.y * 1e-15)
    want, found = (mf.screen(own, FORK, "y").effects for own in (data, tiny))
    assert found[["treatment", "to"]].equals(want[["treatment", "to"]])
    assert np.allclose(found.guaranteed * 1e15, want.guaranteed) and want.guaranteed.min() > 0
    options = {"knowledge": known, "confidence": 0.8, "resamples": 10, "relearn": True}
    assert mf.bound(tiny, None, "E[y | do(x=1)]", **options).resamples.signs["positive"] == 1
