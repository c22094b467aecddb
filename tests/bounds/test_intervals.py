"""Intervals where resampling alone fails: few events, thin cells and sparse counts."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import maskedncm_fast as mf
from maskedncm_fast.bounds.intervals import members
from maskedncm_fast.bounds.intervals.adjusted import Adjuster
from maskedncm_fast.bounds.intervals.regression import Folds, Regression
from maskedncm_fast.data.discrete.grouped_counts import deal_rows
from maskedncm_fast.data.discrete.table import Table
from maskedncm_fast.inference.coded_query import code_query
from maskedncm_fast.inference.query_text import as_query

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
TREATED, UNTREATED = "P(y=1 | do(x=1))", "P(y=1 | do(x=0))"
LIFT = f"{TREATED} - {UNTREATED}"
FORK = "z -> x; u -> x; z -> y; x -> y"


def trial(events, rows, other_events=40, other_rows=4000, query=TREATED):
    counts = [events, rows - events, other_events, other_rows - other_events]
    frame = pd.DataFrame({"x": [1, 1, 0, 0], "y": [1, 0, 1, 0], "n": counts})
    return mf.bound(frame, "x -> y", query, weights="n", confidence=0.95, resamples=2000)


def mid_p(events, rows):
    def limit(below):
        def excess(p):
            law = stats.binom(rows, p)
            return law.cdf(events) - law.pmf(events) / 2 - below

        return optimize.brentq(excess, 0, 1)

    return limit(0.975) if events else 0, limit(0.025) if events < rows else 1


@pytest.mark.parametrize(("events", "rows"), [(0, 300), (2, 300), (9, 300), (20, 50), (40, 40)])
def test_a_count_gets_the_mid_p_interval(events, rows):
    want = mid_p(events, rows)
    found = trial(events, rows, other_rows=700)  # few enough that each row is a group of its own
    assert found.interval == pytest.approx(want, abs=0.05 * np.ptp(want))


def test_a_difference_joins_the_limits_of_its_arms():
    (_, high), (other_low, other_high) = mid_p(0, 300), mid_p(40, 4000)
    want = -other_high, -0.01 + np.hypot(high, 0.01 - other_low)
    assert trial(0, 300, query=LIFT).interval == pytest.approx(want, abs=0.0006)


def test_a_ratio_is_near_the_log_interval_and_starts_at_zero_without_events():
    query = f"{TREATED} / {UNTREATED}"
    spread = 1.96 * np.sqrt(1 / 80 - 1 / 2000 + 1 / 40 - 1 / 4000)
    want = 4 * np.exp([-spread, spread])
    assert trial(80, 2000, query=query).interval == pytest.approx(want, rel=0.05)
    assert trial(0, 300, query=query).interval == pytest.approx((0, 1), abs=0.06)


def test_heavy_sampling_weights_do_not_make_an_arm_look_large():
    frame = pd.DataFrame({"x": [1] * 50 + [0] * 950, "y": [0] * 950 + [1] * 50})
    weights = np.where(frame.x, 100.0, 1.0)
    found = mf.bound(frame, "x -> y", TREATED, sampling_weights=weights, confidence=0.95)
    assert found.interval == pytest.approx(mid_p(0, 50), abs=0.004)


def test_a_rare_mediator_is_allowed_for():
    """The outcome copies m, which none of 100 treated rows has."""
    frame = pd.DataFrame({"x": [1, 0, 0], "m": [0, 0, 1], "y": [0, 0, 1], "n": [100, 9000, 900]})
    found = mf.bound(frame, "x -> m -> y", TREATED, weights="n", confidence=0.95)
    assert found.interval == pytest.approx(mid_p(0, 100), abs=0.002)


def test_cells_of_one_row_still_have_sampling_error():
    """Each of 400 strata has one treated row, so no resample changes any stratum's risk."""
    y = np.random.default_rng(0).integers(2, size=8000)
    frame = pd.DataFrame({"z": np.arange(8000) % 400, "x": 1 * (np.arange(8000) < 400), "y": y})
    found = mf.bound(frame, "z -> x -> y; z -> y", TREATED, method="exact", confidence=0.95)
    assert np.ptp(found.interval) == pytest.approx(2 * 1.96 * 0.5 / 20, rel=0.08)


def test_an_arm_of_few_clusters_has_few_degrees_of_freedom():
    rng, site = np.random.default_rng(0), np.arange(12_000) % 60
    frame = pd.DataFrame(
        {"x": 1 * (site < 4), "y": rng.binomial(1, rng.uniform(0.4, 0.6, 60)[site])}
    )
    found = mf.bound(frame, "x -> y", TREATED, cluster=site, confidence=0.95)
    means = frame.y.groupby(site).mean()[:4]
    assert 0.9 < np.ptp(found.interval) / (2 * stats.t.ppf(0.975, 3) * means.sem()) < 1.6


def test_what_both_arms_of_a_cluster_share_cancels():
    rng, site = np.random.default_rng(0), np.arange(20_000) % 25
    x, y = np.arange(20_000) % 2, rng.binomial(1, rng.beta(0.5, 2, 25)[site])
    frame = pd.DataFrame({"x": x, "y": y})
    found = mf.bound(frame, "x -> y", LIFT, cluster=site, confidence=0.95, resamples=2000)
    differences = frame.y.groupby([site, x]).mean().unstack().diff(axis=1)[1]
    want = 2 * stats.t.ppf(0.975, 24) * differences.sem()
    assert np.ptp(found.interval) == pytest.approx(want, rel=0.1)


def test_an_arm_of_one_cluster_says_nothing():
    site = np.arange(3000) % 30
    frame = pd.DataFrame({"x": 1 * (site == 0), "y": np.arange(3000) // 30 % 2})
    assert mf.bound(frame, "x -> y", TREATED, cluster=site, confidence=0.95).interval == (0, 1)


def adjusted(frame, dag, query, models):
    sizes = frame.drop(columns="n", errors="ignore").max() + 1
    states = {name: pd.RangeIndex(size) for name, size in sizes.items()}
    codes = [frame[name].to_numpy(np.uint8) for name in states]
    weights = frame["n"].to_numpy(float) if "n" in frame else None
    table = Table(tuple(states), states, codes, weights, repeats=weights)
    adjuster = Adjuster(deal_rows(table, table.columns, states, 0), models=models)
    return adjuster.interval(code_query(as_query(query), states), dag, 0.95)


@pytest.mark.parametrize("seed", range(24))
def test_adjustment_gives_the_truncated_product(seed):
    """On a table that factorises, with joint treatments and conditions anywhere in the DAG."""
    rng, names = np.random.default_rng(seed), [f"v{number}" for number in range(6)]
    dag = {v: tuple(p for p in names[:i] if rng.random() < 0.6) for i, v in enumerate(names)}
    frame = pd.DataFrame(itertools.product((0, 1), repeat=6), columns=names)
    chances = pd.DataFrame(index=frame.index)
    for name, parents in dag.items():
        chance = rng.uniform(0.25, 0.75, (2,) * len(parents))[tuple(frame[list(parents)].T.values)]
        chances[name] = np.where(frame[name], chance, 1 - chance)
    a, b, z = rng.permutation(names[:5])[:3]
    is_set = (frame[a] == 1) & (frame[b] == 0) & ((frame[z] == 1) | (seed % 2 == 0))
    want = np.average(frame.v5, weights=chances.drop(columns=[a, b]).prod(axis=1) * is_set)
    query = f"P(v5=1 | do({a}=1, {b}=0){f', {z}=1' * (seed % 2)})"
    frame["n"] = (chances.prod(axis=1) * 20_000).round()
    assert adjusted(frame, dag, query, False).ends == pytest.approx((want, want), abs=0.004)
    if seed < 6:
        assert adjusted(frame, dag, query, True).ends == pytest.approx((want, want), abs=0.008)


def test_regression_finds_an_interaction_with_no_main_effects():
    rng = np.random.default_rng(0)
    lines, ones = rng.integers(2, size=(9, 3000)), np.ones(3000)
    chance = expit(2.0 * (lines[1] ^ lines[4] ^ lines[7]) + lines[0] - 1.5)
    folds = Folds(ones, ones, np.arange(3000) % 5, 5)
    fit = Regression(list(lines), [2] * 9, 1.0 * (rng.random((1, 3000)) < chance), folds)
    assert (1, 4, 7) in fit.groups
    assert np.abs(folds.own(fit.predict({})) - chance).mean() < 0.04


def confounded(seed, rows=1200):
    """Nine confounders of three states, and no effect. The crude difference is about 0.15."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(3, size=(rows, 9))).add_prefix("c")
    chance = expit(0.35 * (frame.sum(axis=1) - 9))
    frame["x"], frame["y"] = rng.binomial(1, chance, (2, rows))
    return frame


CAUSES = tuple(f"c{number}" for number in range(9))
DAG = {**dict.fromkeys(CAUSES, ()), "x": CAUSES, "y": (*CAUSES, "x")}
ARCS = [(parent, child) for child, parents in DAG.items() for parent in parents]
QUICK = {"config": mf.AttentionConfig(steps=20, most_steps=20, samples=2000), "confidence": 0.95}


def test_doubly_robust_intervals_cover_and_are_narrow():
    found = [adjusted(confounded(seed), DAG, LIFT, True) for seed in range(30)]
    assert sum(own.low <= 0 <= own.high for own in found) >= 25
    assert max(own.width for own in found) < 0.17


def test_rows_that_can_never_be_treated_get_their_worst_case():
    frame = confounded(0).assign(x=lambda own: own.x * (own.c0 > 0))
    low, high = adjusted(frame, DAG, TREATED, True).ends
    assert high - low == pytest.approx(np.mean(frame.c0 == 0))


def test_a_treatment_that_a_sum_decides_is_not_extrapolated():
    frame = confounded(0).assign(x=lambda own: 1 * (own[list(CAUSES)].sum(axis=1) > 9))
    assert adjusted(frame, DAG, LIFT, True).width > 0.7


def test_the_result_says_what_its_interval_rests_on(tmp_path):
    frame = confounded(1)
    found = mf.bound(frame, ARCS, LIFT, **QUICK)
    assert found.resamples.basis == "doubly robust" and "doubly robust estimate" in str(found)
    assert found.interval[0] <= min(found.lower, 0) and max(found.upper, 0) <= found.interval[1]
    found.save(tmp_path / "found.mncm")
    assert str(mf.load(tmp_path / "found.mncm")) == str(found)
    graph = [arc for arc in ARCS if arc[0] > "c2"]
    counted = mf.bound(frame, graph, LIFT, method="exact", confidence=0.95)
    assert counted.to_dict()["resamples"]["basis"] == "worst case"
    assert "around the worst case" in str(counted)
    assert counted.interval[0] < counted.worst_case[0] < counted.worst_case[1] < counted.interval[1]


def test_workers_leave_an_interval_that_needs_rows_to_the_caller(monkeypatch):
    """Every cell is seen, so no network runs, but a third of the treated cells hold one row."""
    monkeypatch.setattr(members, "_CLEARLY_NARROWER", 2)
    rng, z = np.random.default_rng(0), np.arange(3000) % 150
    x = 1 * (np.arange(3000) // 150 < np.where(z < 50, 1, 10))
    frame = pd.DataFrame({"a": z % 3, "b": z // 3 % 5, "c": z // 15, "x": x})
    frame["y"] = rng.integers(2, size=3000)
    arcs = [*itertools.product("abc", "xy"), ("x", "y")]
    want = mf.bound(frame, arcs, LIFT, confidence=0.95)
    with ThreadPoolExecutor(2) as executor:
        (found,) = mf.bound_many(frame, arcs, [LIFT], confidence=0.95, executor=executor)
    assert (want.method, want.resamples.basis) == ("exact", "doubly robust")
    assert found.interval == want.interval


def rare_strata(risks):
    """Half a percent of the rows lie in a stratum in which nobody is treated."""
    cells = itertools.product((0, 1), (0, 1), (0, 1))
    rows = [(0, u, x, y, 1e5 * (risks[x] if y else 1 - risks[x])) for u, x, y in cells]
    frame = pd.DataFrame([*rows, (1, 0, 0, 0, 1000), (1, 1, 0, 0, 1000)], columns=[*"zuxyn"])
    return frame.round()


@pytest.mark.parametrize(
    ("risks", "query", "is_supported"),
    [
        ((0.2, 0.6), LIFT, True),
        ((0.002, 0.001), LIFT, False),
        ((0.501, 0.5), LIFT, False),
        ((0.5, 0.5), TREATED, True),
        ((0.5, 0.004), TREATED, False),
        ((0.5, 0.999), TREATED, False),
        ((0.002, 0.004), f"{TREATED} / {UNTREATED}", False),
    ],
)
def test_support_is_judged_against_the_answer(risks, query, is_supported):
    frame = rare_strata(risks)
    counted = mf.bound(frame, FORK, query, weights="n", method="exact")
    assert counted.unsupported_mass < 0.01
    assert any("never shows" in warning for warning in counted.warnings) != is_supported
    chosen = mf.bound(frame, FORK, query, weights="n", config=QUICK["config"])
    assert chosen.method == ("exact" if is_supported else "attention")


def test_an_even_fill_guarantees_nothing():
    row = mf.screen(rare_strata((0.002, 0.002)), FORK, "y=1", treatments=["x"], weights="n").effects
    assert abs(row.lower[0]) > 0.002 and row.guaranteed[0] < 1e-4


def test_small_values_print_their_digits():
    found = trial(3, 10**5)
    assert "lies in [3.00e-05, 3.00e-05]" in str(found) and "0.0000," not in str(found)


def test_the_three_ranges_are_told_apart(tmp_path):
    found = replace(trial(30, 100), plausible=(0.25, 0.35))
    assert "plausible range: [0.2500, 0.3500]" in str(found)
    names = [text.get_text().split(" [")[0] for text in found.plot().legends[0].get_texts()]
    assert names == ["range over the class", "plausible range", "95% interval"]
    assert "<td>Plausible range</td><td>[0.2500, 0.3500]" in found.report(tmp_path)[0].read_text()
