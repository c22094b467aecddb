"""Means and thresholds of a continuous outcome, against adjustment written out in pandas."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.data.discrete import counting

FORK = "z -> x; u -> x; z -> y; x -> y"
LIFT = "E[y | do(x=1)] - E[y | do(x=0)]"


def incomes(rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    z, u = rng.integers(2, size=(2, rows))
    x = rng.binomial(1, 0.2 + 0.4 * z + 0.2 * u)
    y = (100 + 50 * x + 30 * z) * rng.lognormal(0, 0.3, rows)
    return pd.DataFrame({"z": z, "u": u, "x": x, "y": y.round(2)})


def adjusted(frame, values, x, parents=("z",)):
    if not parents:
        return values[frame.x == x].mean()
    keys = [frame[name] for name in parents]
    return values.where(frame.x == x).groupby(keys).transform("mean").mean()


def lift(frame):
    return adjusted(frame, frame.y, 1) - adjusted(frame, frame.y, 0)


@given(st.integers(0, 2**32), st.sampled_from([None, 3]), st.sampled_from(["<", "<=", ">", ">="]))
def test_the_range_is_that_of_every_member_in_the_outcomes_units(seed, bins, sign):
    rng, frame = np.random.default_rng(seed), incomes(300, seed)
    frame = frame.assign(
        y=(frame.y - 140) ** rng.choice([1, 3]) * 10.0 ** rng.integers(-3, 9) + 0.25
    )
    graph, cut = mf.as_graph("z -- x; z -- y; x -- y"), float(rng.choice(frame.y))
    event = frame.eval(f"y {sign} @cut").astype(float)
    for query, values in [("E[y | do(x=1)]", frame.y), (f"P(y {sign} {cut} | do(x=1))", event)]:
        expected = [
            values.mean() if "y" in dag.pred["x"] else adjusted(frame, values, 1, [*dag.pred["x"]])
            for dag in brute_force.members(graph)
        ]
        result = mf.bound(frame, graph, query, bins=bins and {"y": bins})
        assert (result.lower, result.upper) == pytest.approx((min(expected), max(expected)), 1e-9)


def test_a_mean_and_a_threshold_in_one_query_and_two_outcomes_in_one_ratio():
    frame = incomes().assign(cost=lambda own: own.y.to_numpy()[::-1] + 20 * own.x)
    mean, share = adjusted(frame, frame.y, 1), adjusted(frame, (frame.y > 150) * 1.0, 1)
    mixed = mf.bound(frame, FORK, "E[y | do(x=1)] / P(y > 150 | do(x=1))")
    assert mixed.lower == pytest.approx(mean / share)
    both = mf.bound(frame, f"{FORK}; z -> cost; x -> cost", "E[cost | do(x=1)] / E[y | do(x=1)]")
    assert both.lower == pytest.approx(adjusted(frame, frame.cost, 1) / mean)


@pytest.mark.parametrize(
    ("method", "config"),
    [("attention", None), ("feedforward", mf.FeedForwardConfig(warm_up_steps=10, steps=10))],
)
def test_the_networks_answer_in_the_same_units(method, config):
    result = mf.bound(incomes(), FORK, LIFT, method=method, config=config)
    assert result.lower == pytest.approx(lift(incomes()), abs=1.5)


@pytest.mark.parametrize("option", ["weights", "sampling_weights"])
def test_weights_count_as_repeated_rows(option):
    frame = incomes().assign(n=np.arange(4000) % 3)
    repeated = frame.loc[frame.index.repeat(frame.n)].reset_index()
    assert mf.bound(frame, FORK, LIFT, **{option: "n"}).lower == pytest.approx(lift(repeated))


def test_the_interval_is_as_wide_as_the_standard_error_says():
    frame = incomes()
    cells = frame.groupby(["z", "x"]).y
    shares = frame.z.value_counts(normalize=True)
    error = np.sqrt((cells.var() / cells.size()).mul(shares**2, level="z").sum())
    result = mf.bound(frame, FORK, LIFT, confidence=0.95)
    assert result.interval[0] < result.lower < result.interval[1]
    assert np.ptp(result.interval) == pytest.approx(2 * 1.96 * error, rel=0.2)


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
@pytest.mark.parametrize("options", [{}, {"confidence": 0.9, "relearn": True, "resamples": 20}])
def test_a_graph_is_learned_from_bins_and_the_answer_from_the_values(options):
    frame, known = incomes(), mf.Knowledge(tiers=[["z", "u"], ["x"], ["y"]])
    result = mf.bound(frame, None, LIFT, knowledge=known, **options)
    assert result.lower == pytest.approx(lift(frame))
    assert any(note.startswith("To learn the graph, 'y' was cut") for note in result.notes)
    assert not options or 40 < result.interval[0] < result.lower < result.interval[1] < 65


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
def test_screening_and_batches():
    frame = incomes()
    for graph in FORK, None:
        effects = mf.screen(frame, graph, "y", treatments=["x"]).effects
        assert effects["upper"][0] == pytest.approx(lift(frame))
    queries = [LIFT, "P(y > 150 | do(x=1))", "P(y <= 99 | do(x=1))", "P(y=3 | do(x=1))"]
    alone = [mf.bound(frame, FORK, query, bins=4).lower for query in queries]
    assert [own.lower for own in mf.bound_many(frame, FORK, queries, bins=4)] == pytest.approx(
        alone
    )
    assert alone[3] == pytest.approx(adjusted(frame, (frame.y > frame.y.quantile(0.75)) * 1.0, 1))
    unbinned = mf.bound_many(frame, FORK, queries[:3])
    assert [own.lower for own in unbinned] == pytest.approx(alone[:3])


@pytest.mark.filterwarnings("ignore:.*rows were dropped")
@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("bins", [None, {"y": [0, 150, np.inf]}])
def test_streamed_files_give_the_same_answers(tmp_path, monkeypatch, threads, bins):
    monkeypatch.setattr(counting, "_MOST_BYTES_READ_WHOLE", 0)
    frame = incomes().sort_values("y", ignore_index=True)
    frame.loc[:999, "y"] = 0  # so that the first file looks discrete
    frame.loc[::50, "y"] = np.nan
    for part in range(4):
        frame[1000 * part :][:1000].to_parquet(tmp_path / f"{part}.parquet")
    kept = frame.dropna()
    expected = {LIFT: lift(kept), "P(y >= 150 | do(x=1))": adjusted(kept, (kept.y >= 150) * 1.0, 1)}
    with ThreadPoolExecutor(2) as pool:
        options = {"missing": "drop", "bins": bins, "executor": pool if threads else None}
        for query, value in expected.items():
            assert mf.bound(tmp_path, FORK, query, **options).lower == pytest.approx(value)


@pytest.mark.parametrize("query", [LIFT, "P(y >= 150 | do(x=1))"])
def test_a_saved_model_answers_what_it_can_and_refuses_the_rest(tmp_path, query):
    result = mf.bound(incomes(), FORK, query)
    result.save(tmp_path / "saved")
    model = mf.load(tmp_path / "saved").lower_model
    assert model.probability(query) == pytest.approx(result.lower)
    with pytest.raises(mf.QueryError, match="cannot be answered here"):
        model.probability("P(y > 120 | do(x=1))")
    if query == LIFT:
        drawn = model.sample(50_000, do={"x": 1}).y.mean()
        assert drawn == pytest.approx(model.probability("E[y | do(x=1)]"), rel=0.01)
    else:
        with pytest.raises(mf.QueryError, match="needs the values of 'y'"):
            model.probability(LIFT)


def test_what_cannot_be_answered_is_refused():
    frame = incomes().assign(w=lambda own: (own.y > 130) * 1, word=list("ab") * 2000)
    with pytest.raises(mf.QueryError, match="'w', which the continuous outcome 'y' causes"):
        mf.bound(frame, f"{FORK}; y -> w", "E[y | do(x=1), w=1]")
    with pytest.raises(mf.QueryError, match="needs numbers, but 'word' has the state 'a'"):
        mf.bound(frame, "x -- word", "P(word > 1 | do(x=1))")
    with pytest.raises(mf.DataError, match="missing='drop'"):
        mf.bound(frame.assign(y=frame.y.mask(frame.index == 5)), FORK, LIFT, missing="state")
    with pytest.raises(mf.QueryError, match="`experiments` needs states"):
        mf.bound(frame, FORK, LIFT, method="feedforward", experiments=[({"x": 1}, frame)])


@pytest.mark.parametrize(("strength", "moves"), [(1.5, True), (0, False)])
def test_bins_that_leave_confounding_draw_a_warning(strength, moves, recwarn):
    rng, rows = np.random.default_rng(0), 5000
    z, u = rng.normal(size=rows), rng.integers(2, size=rows)
    x = (rng.logistic(size=rows) < strength * z + u) * 1
    frame = pd.DataFrame({"z": z, "u": u, "x": x, "y": z + rng.normal(size=rows)})
    result = mf.bound(frame, FORK, LIFT, bins=2)
    assert any("how 'z' is cut" in warning for warning in result.warnings) == moves
    assert (result.lower > 0.2) == moves


@pytest.mark.parametrize("sign", [">", ">="])
@pytest.mark.parametrize("cut", [1.1, 1.3])  # which float32 rounds up, and down
def test_a_float32_value_at_the_threshold_is_the_number_that_was_typed(sign, cut):
    frame = incomes().assign(y=lambda own: (own.y / 100).round(2))
    query = f"P(y {sign} {cut} | do(x=0))"
    narrow = mf.bound(frame.astype({"y": "float32"}), FORK, query)
    assert narrow.lower == mf.bound(frame, FORK, query).lower


def test_a_comparison_in_bin_numbers_is_pointed_out():
    frame = incomes().assign(u=np.random.default_rng(1).normal(size=4000))
    with pytest.warns(mf.MaskedNCMWarning, match="numbers of the bins of 'u'"):
        mf.bound(frame, FORK, "E[y | do(x=1), u > 1]", bins=4)
