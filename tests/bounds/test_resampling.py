from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.bounds.intervals import values as resampling_values
from maskedncm_fast.data.discrete import grouped_counts

ARROW = mf.Graph(["x", "y"], undirected=[("x", "y")])
KNOWN = mf.Knowledge(required=[("x", "y")])
QUERY = "P(y=1 | do(x=1))"


def coins(rows, seed=0):
    x, y = np.random.default_rng(seed).random((2, rows)) < [[0.5], [0.3]]
    return pd.DataFrame({"x": x.astype(int), "y": y.astype(int)})


def half_width(frame, **options):
    result = mf.bound(
        frame, ARROW, QUERY, knowledge=KNOWN, confidence=0.95, resamples=4000, **options
    )
    return np.ptp(result.interval) / 2


def linearised_half_width(frame, weights, clusters):
    """The textbook error of a weighted mean under cluster sampling."""
    weights = weights * frame.x
    residuals = weights * (frame.y - np.average(frame.y, weights=weights)) / weights.sum()
    totals = np.bincount(clusters, residuals)
    return stats.t.ppf(0.975, len(totals) - 1) * np.sqrt(totals.var(ddof=1) * len(totals))


@pytest.mark.parametrize("rows", [600, 5000, 40_000])  # a row to a group, a few, and many
def test_the_width_is_the_textbook_one(rows):
    frame = coins(rows)
    want = linearised_half_width(frame, np.ones(rows), np.arange(rows))
    assert half_width(frame) == pytest.approx(want, rel=0.08)


@pytest.mark.parametrize("scale", [1, 10**6])
def test_a_row_seen_many_times_is_many_rows(scale):
    counted = coins(3000).value_counts().mul(scale).reset_index()
    want = linearised_half_width(coins(3000), np.ones(3000), np.arange(3000)) / scale**0.5
    assert half_width(counted, weights="count") == pytest.approx(want, rel=0.08)


@pytest.mark.parametrize("clusters", [25, 3000])
def test_a_survey_with_weights_and_clusters(clusters):
    rng = np.random.default_rng(1)
    village = rng.integers(0, clusters, 12_000)
    frame = coins(12_000).assign(y=(rng.random(12_000) < rng.random(clusters)[village]) * 1)
    weights = rng.uniform(1, 900, 12_000) * (1 + frame.y)
    survey = frame.assign(weight=weights, village=[f"v{number}" for number in village])
    want = linearised_half_width(frame, weights, village)
    got = half_width(survey, sampling_weights="weight", cluster="village")
    assert got == pytest.approx(want, rel=0.08)
    assert half_width(frame, sampling_weights=weights.to_numpy(), cluster=village) == got
    result = mf.bound(survey, ARROW, QUERY, knowledge=KNOWN, sampling_weights="weight")
    assert result.lower == pytest.approx(np.average(frame.y, weights=weights * frame.x))
    assert result.rows == 12_000


def test_the_design_follows_the_rows_that_are_kept():
    survey = coins(900).assign(weight=np.arange(900) % 7, village=np.arange(900) % 40)
    gappy = survey.assign(y=survey.y.mask(survey.index % 5 == 0))
    options = {"sampling_weights": "weight", "cluster": "village"}
    with pytest.warns(mf.MaskedNCMWarning, match="rows were dropped"):
        got = half_width(gappy, missing="drop", **options)
    assert got == pytest.approx(half_width(gappy.dropna().query("weight > 0"), **options))


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
@pytest.mark.parametrize(
    "query",
    ["P(v0=1, v1=0 | do(v2=0)) - P(v0=1 | do(v2=1, v3=0))", "E[v0 | do(v1=1), v4=0]"],
)
def test_every_path_gives_the_same_resamples(query, monkeypatch):
    frame = brute_force.random_table(np.random.default_rng(3), 5, 80)
    edges = [("v0", "v1"), ("v1", "v2"), ("v0", "v2"), ("v2", "v3")]
    graph = mf.Graph(frame.columns, [("v4", n) for n in ("v0", "v1", "v2", "v3")], edges)
    ranges = partial(
        mf.bound, graph=graph, query=query, method="exact", confidence=0.9, resamples=30
    )
    want = ranges(frame).resamples.ranges
    assert np.ptp(want, axis=0).any()
    np.testing.assert_array_equal(ranges(frame.iloc[:, ::-1]).resamples.ranges, want)
    np.testing.assert_allclose(ranges(frame, backend="reference").resamples.ranges, want, atol=1e-9)
    monkeypatch.setattr(grouped_counts, "_MOST_DENSE_CELLS", 0)
    monkeypatch.setattr(resampling_values, "_MOST_BATCH", 7)
    np.testing.assert_allclose(ranges(frame).resamples.ranges, want, atol=1e-9)
    monkeypatch.setattr(resampling_values, "_MOST_BATCH_CELLS", 0)
    np.testing.assert_allclose(ranges(frame).resamples.ranges, want, atol=1e-9)


def test_intervals_cover_the_true_range():
    truth, covered = mf.simulate("kite", rows=200_000), 0
    for start in range(0, 200_000, 2000):
        rows = truth.data[start : start + 2000]
        low, high = mf.bound(rows, truth.graph, truth.truth.query, confidence=0.95).interval
        covered += low <= truth.truth.lower and truth.truth.upper <= high
    assert covered >= 90


def test_a_vector_is_resampled_as_one_variable():
    frame = coins(2000).join(coins(2000, 1).set_axis(["z[0]", "z[1]"], axis=1))
    joined = coins(2000).assign(z=2 * frame["z[0]"] + frame["z[1]"])
    graph = mf.Graph(["x", "y", "z"], undirected=[("x", "y"), ("x", "z"), ("y", "z")])
    got, want = (mf.bound(own, graph, QUERY, confidence=0.9).interval for own in (frame, joined))
    assert got == pytest.approx(want)


@pytest.fixture(scope="module")
def kite():
    return mf.simulate("kite", rows=3000)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
@pytest.mark.parametrize("options", [{}, {"relearn": True, "resamples": 20}])
def test_an_executor_changes_nothing(kite, pool, options):
    bound = partial(mf.bound, kite.data, None, kite.truth.query, confidence=0.9, **options)
    with pool(2) as executor:
        assert bound(executor=executor).to_dict() == bound().to_dict()


def test_many_queries_have_the_intervals_of_single_ones(kite):
    queries = ["P(W=1 | do(Z=0))", "P(Y=1 | do(X=0))"]
    many = mf.bound_many(kite.data, kite.graph, queries, confidence=0.9)
    for query, result in zip(queries, many, strict=True):
        single = mf.bound(kite.data, kite.graph, query, confidence=0.9)
        assert result.interval == pytest.approx(single.interval)


def test_relearning_reports_what_recurs():
    rng = np.random.default_rng(0)
    frame = coins(3000).assign(noise=rng.integers(0, 2, 3000))
    frame["y"] = (rng.random(3000) < 0.2 + 0.5 * frame.x) * 1
    options = {"confidence": 0.9, "resamples": 30, "relearn": True}
    result = mf.bound(frame, None, "P(y=1 | do(x=0))", **options)
    assert result.edges.iloc[0].tolist() == ["x", "y", "undirected", 1, 0, 0, 1]
    assert (result.edges.recurrence[1:] < 0.3).all()
    assert result.resamples.signs["either"] > 0.8
    known = mf.bound(frame, result.graph, "P(y=1 | do(x=0))", knowledge=KNOWN, **options)
    assert known.edges.iloc[0].tolist() == ["x", "y", "directed", 1, 1, 0, 0]
    assert known.resamples.signs["negative"] == 1


@pytest.mark.parametrize("retrain", [False, True])
def test_a_network_is_said_to_be_retrained_or_not(retrain):
    bound = partial(mf.bound, coins(400), ARROW, QUERY, confidence=0.6, resamples=5)
    result, counted = bound(method="attention", retrain=retrain), bound(method="exact")
    assert result.resamples.retrained is retrain and counted.resamples.retrained is None
    assert ("not retrained" in str(result)) != retrain
    np.testing.assert_allclose(result.resamples.ranges, counted.resamples.ranges, atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 95}, "from 0.5 to 0.9999"),
        ({"confidence": 0.99, "resamples": 50}, "to 199 or more"),
        ({"cluster": "x"}, "Add confidence"),
        ({"relearn": True}, "Add confidence"),
        ({"confidence": 0.9, "relearn": "no"}, "True or False"),
        ({"confidence": 0.9, "retrain": True, "method": "exact"}, "trains no network"),
        ({"confidence": 0.9, "cluster": "town"}, "'town'"),
        ({"confidence": 0.9, "cluster": ["a"] * 4}, "one cluster"),
        ({"confidence": 0.9, "cluster": ["a", None, "b", "b"]}, "missing in row 2"),
        ({"learning": "bic"}, "how to learn"),
        ({"columns": ["x"]}, "what to learn"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.bound(pd.DataFrame({"x": [0, 1, 1, 0], "y": [0, 1, 0, 1]}), ARROW, QUERY, **options)


def test_an_interval_without_any_spread_is_doubted():
    options = {"knowledge": KNOWN, "confidence": 0.9}
    with pytest.warns(mf.MaskedNCMWarning, match="no sampling error"):
        assert mf.bound(coins(50).assign(y=3), ARROW, "E[y | do(x=1)]", **options).interval == (
            3,
            3,
        )


def test_a_difference_that_the_graph_makes_zero_is_not_doubted():
    frame = coins(200).assign(m=coins(200, 1).x)
    chain = mf.Graph(frame.columns, undirected=[("x", "m"), ("m", "y")])
    query = "P(y=1 | do(x=1, m=0)) - P(y=1 | do(x=0, m=0))"
    result = mf.bound(frame, chain, query, confidence=0.9)
    assert result.interval == pytest.approx((0, 0)) and not result.warnings


def test_an_interval_on_a_learned_graph_holds_the_plausible_range(kite):
    bound = partial(mf.bound, kite.data, None, kite.truth.query, confidence=0.6, resamples=5)
    for result in bound(), bound(relearn=True):
        assert not result.warnings
        assert result.interval[0] < result.plausible[0] <= result.plausible[1] < result.interval[1]
