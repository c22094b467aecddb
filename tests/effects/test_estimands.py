"""Targets, scales, groups, levels and study designs, against strata and other libraries."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom, binomtest

import maskedncm_fast as mf
from maskedncm_fast.cli import main

pytestmark = pytest.mark.filterwarnings("error::maskedncm_fast.MaskedNCMWarning")
effect = partial(mf.effect, treatment="t", outcome="y", config=mf.EffectConfig(tuning_rows=200))


def strata(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    s = rng.integers(3, size=rows)
    t = 1 * (rng.random(rows) < np.array([0.15, 0.5, 0.8])[s])
    y = 1 * (rng.random(rows) < 0.15 + 0.1 * s + t * np.array([0, 0.15, 0.45])[s])
    return pd.DataFrame({"s": np.array(list("pqr"))[s], "t": t, "y": y})


def standardised_means(data, target="all", weights=1.0):
    data = data.assign(w=weights, wy=lambda d: d["w"] * d["y"])
    sums = data.groupby(["s", "t"])[["w", "wy"]].sum().unstack()
    sizes = sums["w"]
    by_target = {"all": sizes.sum(axis=1), "control": sizes[0], "treated": sizes[1]}
    size = by_target.get(target, 1 / (1 / sizes).sum(axis=1))
    return np.average(sums["wy"] / sizes, 0, size)


SCALES = {
    "difference": lambda a, b: b - a,
    "ratio": lambda a, b: b / a,
    "odds_ratio": lambda a, b: b / (1 - b) / a * (1 - a),
}


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("target", ["all", "treated", "control", "overlap"])
def test_each_target_and_scale_matches_stratification_and_its_jackknife(target, scale):
    data = strata()
    found = effect(data, target=target, scale=scale)
    cells = data.value_counts().rename("n").reset_index()
    value, *others = (
        SCALES[scale](*standardised_means(cells, target, cells["n"] - less))
        for less in np.eye(len(cells) + 1, len(cells), -1)
    )
    assert found.estimate == pytest.approx(value, abs=0.05 * found.standard_error)
    jackknife = np.sqrt(cells["n"] @ np.square(np.array(others) - value))
    assert found.standard_error == pytest.approx(jackknife, rel=0.03)
    assert np.diff(found.interval)[0] == pytest.approx(3.92 * jackknife, rel=0.04)
    assert found.ate == pytest.approx(np.diff(standardised_means(data))[0], abs=0.001)


def test_each_group_gets_its_own_difference():
    data = strata()
    cells = data.groupby(["s", "t"])["y"].agg(["mean", "sem"]).unstack()
    groups = effect(data, by="s", covariates=[]).groups
    assert groups.index.tolist() == list("pqr") and groups["rows"].sum() == len(data)
    np.testing.assert_allclose(groups["estimate"], cells["mean"][1] - cells["mean"][0], atol=1e-6)
    lopsided = data.groupby(["s", "t"])["y"].agg(
        lambda y: sum(binomtest(y.sum(), len(y)).proportion_ci(method="wilson")) - 2 * y.mean()
    )
    errors = np.sqrt((cells["sem"] ** 2 + (lopsided.unstack() / 1.96) ** 2).sum(axis=1))
    np.testing.assert_allclose(groups["high"] - groups["low"], 3.92 * errors, rtol=0.03)


def test_groups_keep_a_graphs_set_valid():
    """Within the groups of the collider c, a and b are dependent, so one must be adjusted for."""
    rng = np.random.default_rng(0)
    a, b, u, v = rng.normal(size=(4, 300))
    data = pd.DataFrame({"a": a, "c": a + b > 0, "t": a + 2 * u > 0, "y": b + v, "d": v > 0})
    graph = "a -> t -> y -> d\na -> c <- b -> y"
    assert effect(data, graph=graph).adjusted_for == ()
    assert effect(data, graph=graph, by="c").adjusted_for == ("a", "c")
    with pytest.raises(mf.NoAdjustmentSetError):
        effect(data.drop(columns="a"), graph=graph, by="c")
    with pytest.raises(mf.GraphError, match="may cause 'd'"):
        effect(data, graph=graph, by="d")


def test_poor_overlap_points_to_a_target_that_has_none():
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, 1500))
    t = rng.random(1500) < expit(np.minimum(4 * a - 2, 0))
    data = pd.DataFrame({"a": a, "t": t, "y": a + t * (1 + a) + noise / 2})
    with pytest.warns(mf.MaskedNCMWarning, match="target='treated'"):
        effect(data)
    assert effect(data, target="treated").estimate == pytest.approx(1 + a[t].mean(), abs=0.1)
    with pytest.warns(mf.MaskedNCMWarning, match="target='control'"):
        effect(data, treated=False)


def test_lalonde():
    causaldata = pytest.importorskip("causaldata")
    trial, survey = (
        own.load_pandas().data for own in (causaldata.nsw_mixtape, causaldata.cps_mixtape)
    )
    data = pd.concat([trial[trial["treat"] == 1], survey]).drop(columns="data_id")
    found = mf.effect(data, "treat", "re78", target="treated")
    assert found.estimate == pytest.approx(1794, abs=400)
    assert found.interval[0] < 1794 < found.interval[1]
    assert found.balance()["before"].abs().max() > 2 > 0.1 > found.balance()["after"].abs().max()


def three_arms(labels=("low", "placebo", "high")):
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, 900))
    t = np.digitize(a + 2 * rng.normal(size=900), [-1, 1])
    return pd.DataFrame({"a": a, "t": np.array(labels)[t], "y": 2 * a + t**2 + noise / 3})


def test_several_labels_give_every_contrast():
    data = three_arms()
    found = effect(data, treated="high")
    assert (found.control, found.estimate) == ("placebo", pytest.approx(3, abs=0.1))
    got = found.contrasts.set_index(["treated", "control"])["estimate"].to_dict()
    want = {("high", "placebo"): 3, ("low", "placebo"): -1, ("low", "high"): -4}
    assert got == pytest.approx(want, abs=0.1)
    assert found.predict(data).diff(axis=1)["control"].mean() == pytest.approx(-found.ate)
    ordered = effect(data, at=["low", "placebo", "high"])
    assert ordered.curve.index.tolist() == ["low", "placebo", "high"]
    assert ordered.estimate == pytest.approx(-got["low", "high"])


def test_a_few_numbers_are_arms_unless_a_dose_between_them_is_asked_for():
    data = three_arms((0, 5, 10))
    assert effect(data).curve.index.tolist() == [0, 5, 10]
    assert effect(data, at=[0, 5]).estimate == pytest.approx(1, abs=0.1)
    with pytest.warns(mf.MaskedNCMWarning, match="No row has a dose near 't' = 7.5"):
        assert 1 < effect(data, at=[0, 7.5]).estimate < 4


def doses(rows=1000):
    """The mean outcome at the dose d is sin(d / 4) + d / 10."""
    rng = np.random.default_rng(0)
    a, u, noise = rng.normal(size=(3, rows))
    t = 10 + 2 * a + 4 * u
    return pd.DataFrame({"a": a, "t": t, "y": np.sin(t / 4) + t / 10 * (1 + a / 2) + a + noise / 3})


def test_a_dose_gives_a_curve(tmp_path):
    data, at = doses(), np.array([5, 10, 12.5, 15])
    found = effect(data, at=at)
    truth = np.sin(at / 4) + at / 10 + (1 + at / 20) * data["a"].mean()
    assert found.curve.index.tolist() == at.tolist() and list(found.curve) == [
        "mean",
        "low",
        "high",
    ]
    assert ((found.curve["low"] < truth) & (truth < found.curve["high"])).all()
    assert (found.curve["high"] - found.curve["low"]).max() < 0.35
    assert found.estimate == pytest.approx(truth[-1] - truth[0], abs=0.1)
    assert found.balance().loc["a"].tolist() == pytest.approx([0.45, 0], abs=0.08)
    found.save(tmp_path / "saved")
    predicted = mf.load(tmp_path / "saved").predict(data[["a"]]).mean()
    assert predicted[["control", "treated"]].tolist() == pytest.approx(
        found.curve["mean"][[5, 15]].tolist()
    )
    usual = effect(data)
    assert [usual.control, usual.treated] == pytest.approx(
        data["t"].quantile([0.25, 0.75]).tolist(), abs=0.03
    )


def test_sampling_weights_give_the_populations_effect_on_any_scale_of_theirs():
    data = strata()
    weights = np.where(data["y"] == 1, 1.0, 3.0) * np.where(data["s"] == "r", 2, 1)
    found = effect(data.assign(w=1e6 * weights), sampling_weights="w")
    assert found.adjusted_for == ("s",)
    assert found.ate == pytest.approx(
        np.diff(standardised_means(data, "all", weights))[0], abs=0.002
    )
    assert effect(data, sampling_weights=weights).interval == pytest.approx(found.interval)


def test_clusters_and_weights_match_a_cluster_robust_regression():
    sm = pytest.importorskip("statsmodels.api")
    rng = np.random.default_rng(0)
    site, weights = rng.integers(150, size=2000), rng.uniform(1, 4, 2000)
    t, y = site % 2, rng.normal(size=150)[site] + rng.normal(size=2000)
    data = pd.DataFrame({"site": site, "t": t, "y": y})
    found = effect(data, cluster="site", sampling_weights=weights)
    want = sm.WLS(y, sm.add_constant(t), weights).fit(cov_type="cluster", cov_kwds={"groups": site})
    assert (found.clusters, found.adjusted_for) == (150, ())
    assert found.ate == pytest.approx(want.params[1])
    assert found.standard_error == pytest.approx(want.bse[1], rel=0.03)


def wards(kind, rows=2400, count=300):
    rng = np.random.default_rng(2)
    ward = rng.integers(count, size=rows)
    quality = ward % 7 // 5 if kind == "weekdays" else rng.normal(size=count)[ward] / 2
    t = rng.random(rows) < expit(1.5 * quality)
    names = np.char.add("ward ", ward.astype(str)) if kind == "text" else ward
    return pd.DataFrame({"c": names, "t": t, "y": t + 2 * quality + rng.normal(size=rows)})


@pytest.mark.filterwarnings("ignore:Poor overlap")
@pytest.mark.parametrize("kind", ["text", "numbers", "weekdays"])
def test_a_confounder_of_many_small_labels_is_compared_within_them(kind):
    data = wards(kind)
    within = data[["t", "y"]] - data.groupby("c")[["t", "y"]].transform("mean")
    found = effect(data, target="overlap")  # which weights the wards as a regression does
    assert found.estimate == pytest.approx(
        within.prod(axis=1).sum() / (within["t"] ** 2).sum(), abs=0.04
    )
    assert found.adjusted_for == ("c",) and ("acts like a label" in str(found)) == (kind != "text")
    predicted = found.predict(data)
    np.testing.assert_allclose(predicted["treated"] - predicted["control"], found.row_effects)


@pytest.mark.parametrize("kind", ["text", "numbers"])
def test_labels_that_were_treated_whole_are_pointed_to_cluster(kind):
    data = wards(kind, 1000, 100)
    with pytest.warns(mf.MaskedNCMWarning) as caught:
        effect(data.assign(t=pd.factorize(data["c"])[0] % 2))
    assert "cluster='c'" in str(caught[0].message)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (doses, {"at": [5, 80]}, "dose 80, which lies outside the data. Choose doses of 't' from"),
        (doses, {"at": [5, np.nan]}, "outside the data"),
        (doses, {"at": [5, "high"]}, "Give a number"),
        (doses, {"at": [5, 5.0]}, "two levels"),
        (doses, {"at": 5}, "must be a list"),
        (doses, {"target": "treated"}, "is a dose"),
        (doses, {"by": "a"}, "Cut it into bands"),
        (doses, {"scale": "odds_ratio"}, "two values"),
        (
            lambda: doses().eval("y = y - 9"),
            {"scale": "ratio"},
            "positive means.*scale='difference'",
        ),
        (
            lambda: doses().eval("g = t > 10"),
            {"by": "g"},
            "outside the data in the group 'g' = False",
        ),
        (three_arms, {"at": ["low", "hihg"]}, "Did you mean 'high'"),
        (three_arms, {"target": "treated"}, "with `treated`"),
        (three_arms, {"treated": "low", "control": "low"}, "two levels"),
        (three_arms, {"method": "paper", "config": None}, "takes no treatment of more"),
        (strata, {"method": "paper", "config": None, "by": "s"}, "takes no `by`"),
        (strata, {"method": "paper", "config": None, "benchmark": ["s"]}, "no `benchmark`"),
        (strata, {"sampling_weights": np.r_[1e5, np.ones(2999)]}, "One row holds 9.%.*trim"),
        (strata, {"cluster": np.arange(3000).clip(2950)}, "One cluster holds 9.%.*smaller"),
        (strata, {"target": "att"}, "`target`"),
        (strata, {"scale": "odds ratio"}, "odds_ratio"),
        (strata, {"by": "s", "cluster": "s"}, "each group is a single cluster"),
        (lambda: strata().astype({"s": "category"}).query("s != 'q'"), {"by": "s"}, "'q' has no"),
        (lambda: strata().assign(w=1), {"by": "w", "sampling_weights": "w"}, "holds the weights"),
        (strata, {"by": "t"}, "`by` is the treatment"),
        (strata, {"by": ["s"]}, "one column"),
        (strata, {"by": "sex"}, "no column 'sex'"),
        (strata, {"benchmark": ["age"]}, "'age', which is not adjusted for"),
        (
            lambda: strata().query("s != 'q' or t == 0"),
            {"by": "s"},
            "no rows with 't' = 1.*'q'.*Merge",
        ),
        (lambda: strata().assign(site=1), {"cluster": "site"}, "cluster"),
        (lambda: strata().eval("site = t"), {"cluster": "site"}, "single cluster"),
        (lambda: strata().query("t == 1 or y == 0"), {"scale": "ratio"}, "never varies"),
    ],
)
def test_what_cannot_be_estimated_is_refused_with_a_remedy(data, options, message):
    with pytest.raises(mf.InputError, match=message):
        effect(data(), **options)


def test_a_group_may_lack_an_arm_that_is_not_compared():
    data = strata().assign(y=lambda d: d["y"] + np.sin(d.index))
    data.loc[(data["s"] == "p") & (data.index % 2 == 0), "t"] = 2
    cells = data.groupby(["s", "t"])["y"].sem().unstack()
    groups = effect(data, by="s", at=[0, 1]).groups
    errors = np.hypot(cells[0], cells[1])
    np.testing.assert_allclose(groups["high"] - groups["low"], 3.92 * errors, rtol=0.03)


def events_among(count, rows):
    """The controls' risk is a tenth."""
    y = np.r_[np.arange(rows) < count, np.arange(1000) < 100]
    return pd.DataFrame({"t": np.repeat([1, 0], [rows, 1000]), "y": 1 * y})


def test_an_arm_without_events_gets_wilsons_interval():
    found = effect(events_among(0, 15))
    wilson = binomtest(0, 15).proportion_ci(method="wilson")
    assert found.curve.loc[1, ["low", "high"]].tolist() == pytest.approx(list(wilson), abs=1e-3)
    assert found.interval[0] < 0 < found.interval[1]


def test_intervals_hold_a_rare_risk():
    counts = np.arange(13)
    low, high = np.transpose([effect(events_among(count, 60)).interval for count in counts])
    for risk in np.linspace(0.005, 0.08, 16):
        holds = (low <= risk - 0.1) & (risk - 0.1 <= high)
        assert binom.pmf(counts, 60, risk) @ holds > 0.94


def test_a_number_that_never_varies_in_one_arm_draws_a_warning():
    with pytest.warns(mf.MaskedNCMWarning, match="never varies in the rows with 't' = 1"):
        effect(events_among(0, 15).eval("y = y * index"))


def test_an_ordered_treatment_runs_from_its_first_label_to_its_last():
    order = ["low", "medium", "high"]
    step, noise = np.arange(300) % 3, np.random.default_rng(0).normal(size=300)
    t = pd.Categorical.from_codes(step, [*order, "unused"], ordered=True)
    found = effect(pd.DataFrame({"t": t, "y": step + noise / 10}))
    assert (found.control, found.treated, list(found.curve.index)) == ("low", "high", order)
    assert found.estimate == pytest.approx(2, abs=0.05)


def test_a_convention_without_a_graph_draws_a_warning():
    with pytest.warns(mf.MaskedNCMWarning, match="`convention` has no effect"):
        effect(strata(300), convention="row_to_column")


def test_the_command_and_its_report(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    data = doses(300).assign(
        rows=lambda d: np.where(d.index % 2, "<b>$", "=1"), w=2, site=np.arange(300) % 37
    )
    data.to_csv(tmp_path / "data.csv", index=False)
    flags = "--treatment t --outcome y --at 6 10 14 --by rows --sampling-weights w --cluster site "
    flags += "--balance --benchmark a --json"
    assert main(["effect", str(tmp_path / "data.csv"), *flags.split(), "--out", str(tmp_path)]) == 0
    printed = json.loads(capsys.readouterr().out)
    want = mf.effect(
        data, "t", "y", at=[6, 10, 14], by="rows", sampling_weights="w", cluster="site"
    )
    assert [row["mean"] for row in printed["curve"]] == pytest.approx(want.curve["mean"].tolist())
    assert [row["group"] for row in printed["groups"]] == ["<b>$", "=1"]
    assert [row["covariate"] for row in printed["sensitivity"]["benchmarks"]] == ["a"]
    assert [row["covariate"] for row in printed["balance"]] == ["a", "rows"]
    for name in "curve", "groups", "balance", "sensitivity":
        assert (tmp_path / f"{name}.png").exists() and (tmp_path / f"{name}.csv").exists()
    assert "<b>$" not in (tmp_path / "report.html").read_text()
