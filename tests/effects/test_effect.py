import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import maskedncm_fast as mf
from maskedncm_fast.cli import main

pytestmark = pytest.mark.filterwarnings("error::maskedncm_fast.MaskedNCMWarning")
QUICK = mf.EffectConfig(tuning_rows=200)


def confounded(rows=400, seed=0, pull=1.0):
    """The effect is 2 + b."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, rows))
    t = (rng.random(rows) < expit(pull * a)).astype(int)
    return pd.DataFrame({"a": a, "b": b, "t": t, "y": 2 * a + a**2 + t * (2 + b) + 0.5 * noise})


def effect(data, **options):
    return mf.effect(data, **{"treatment": "t", "outcome": "y", "config": QUICK, **options})


@pytest.fixture(scope="module")
def found():
    return effect(confounded())


def test_it_recovers_the_average_and_each_rows_effect(found):
    data = confounded()
    assert found.interval[0] < 2 < found.interval[1] < found.interval[0] + 0.45
    assert found.adjusted_for == ("a", "b")
    assert np.abs(found.row_effects - (2 + data["b"])).mean() < 0.12
    assert expit(data["a"]).corr(pd.Series(found.propensity)) > 0.9
    assert found.ate == pytest.approx(found.row_effects.mean())
    predicted = found.predict(data)
    np.testing.assert_allclose(predicted["treated"] - predicted["control"], found.row_effects)


def test_predict_needs_only_covariates_and_keeps_the_index(found):
    new = pd.DataFrame({"b": [0, 1], "a": [1, -1]}, index=["p", "q"])
    want = pd.DataFrame({"treated": [5.0, 2.0], "control": [3.0, -1.0]}, index=new.index)
    pd.testing.assert_frame_equal(found.predict(new), want, atol=0.3)
    assert found.predict(new.head(0)).shape == (0, 2)
    with pytest.raises(mf.InputError, match="'b'"):
        found.predict(new[["a"]])
    with pytest.raises(mf.InputError, match="'a'"):
        found.predict(new.assign(a=np.nan))


def test_the_result_is_plain_and_picklable(found):
    assert json.loads(json.dumps(found.to_dict()))["interval"] == list(found.interval)
    assert (
        pickle.loads(pickle.dumps(found))
        .predict(confounded(5))
        .equals(found.predict(confounded(5)))
    )
    assert "95% interval" in str(found)


def test_column_order_units_and_backend_do_not_matter(found):
    data, state = confounded(), torch.get_rng_state()
    assert effect(data[data.columns[::-1]]).interval == found.interval
    assert effect(data, backend="reference").interval == pytest.approx(found.interval, abs=1e-4)
    with torch.inference_mode():
        rescaled = effect(data.assign(a=1e6 * data["a"] + 5, y=data["y"] / 1000))
    assert rescaled.ate * 1000 == pytest.approx(found.ate, abs=1e-3)
    assert torch.equal(state, torch.get_rng_state())


def test_without_covariates_it_is_the_difference_of_means():
    data = confounded()
    arms = data.groupby("t")["y"]
    plain = effect(data, covariates=[])
    assert plain.ate == pytest.approx(arms.mean().diff()[1])
    assert plain.standard_error == pytest.approx(np.hypot(*arms.sem()), rel=0.01)


def test_intervals_cover_the_truth():
    config = mf.EffectConfig(tuning_steps=12)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        runs = [effect(confounded(150, seed), config=config) for seed in range(30)]
    scores = np.array([(run.ate - 2) / run.standard_error for run in runs])
    assert sum(run.interval[0] < 2 < run.interval[1] for run in runs) >= 26
    assert 0.6 < scores.std() < 1.4


def test_a_rule_that_drives_both_treatment_and_outcome_leaves_no_bias():
    rng = np.random.default_rng(0)
    age, weight = rng.uniform(20, 90, 3000), rng.normal(80, 10, 3000)
    at_risk = (age > 65) & (weight > 77)
    t = rng.random(3000) < 0.25 + 0.55 * at_risk
    y = 5 * at_risk - t + 0.3 * rng.normal(size=3000)
    data = pd.DataFrame({"age": age, "weight": weight, "t": t, "y": y})
    assert effect(data).ate == pytest.approx(-1, abs=0.04)


def test_a_table_larger_than_the_fitted_sample_is_averaged_in_full():
    data = confounded(40_000)
    data = data[(data["t"] == 0) | (data.index % 8 == 0)]
    large = effect(data, config=mf.EffectConfig(tuning_rows=200, fitting_rows=1500))
    assert large.ate == pytest.approx(2 + data["b"].mean(), abs=3 * large.standard_error)
    assert large.standard_error < 0.025
    assert large.propensity.mean() == pytest.approx(data["t"].mean(), abs=0.01)


def test_labels_for_the_treatment_the_outcome_and_a_covariate():
    rng = np.random.default_rng(0)
    site = rng.integers(3, size=3000)
    t = rng.random(3000) < np.array([0.2, 0.8, 0.5])[site]
    cured = rng.random(3000) < np.array([0.1, 0.6, 0.2])[site] + 0.25 * t
    data = pd.DataFrame({"site": np.array(list("pqr"))[site], "t": np.where(t, "drug", "none")})
    data["y"] = np.where(cured, "Yes", "no")
    labelled = effect(data, treated="drug")
    assert (labelled.treated, labelled.control, labelled.event) == ("drug", "none", "Yes")
    assert labelled.interval[0] < 0.25 < labelled.interval[1]
    assert labelled.predict(data)["control"].between(0.05, 0.65).all()
    assert effect(data, treated="none").ate == pytest.approx(-labelled.ate, abs=0.005)
    with pytest.raises(mf.InputError, match="`treated`"):
        effect(data)


def mediated(rows=1000):
    """The effect is 3, of which 2 passes through m. c is a collider of two hidden causes."""
    rng = np.random.default_rng(0)
    x, u, v, *noise = rng.normal(size=(6, rows))
    t = (rng.random(rows) < expit(x + u)).astype(int)
    m = 2 * t + 0.7 * noise[0]
    y = t + m + x + v + 0.3 * noise[1]
    return pd.DataFrame({"x": x, "t": t, "m": m, "y": y, "c": u + v + 0.2 * noise[2]})


def test_a_graph_keeps_mediators_and_colliders_out():
    arcs = [("x", "t"), ("x", "y"), ("t", "m"), ("m", "y"), ("t", "y")]
    graph = mf.Graph(list("xtmyc"), arcs, bidirected=[("t", "c"), ("c", "y")])
    adjusted = effect(mediated().assign(c=np.nan, notes="unused"), graph=graph)
    assert adjusted.adjusted_for == ("x",)
    data = mediated().assign(one=1)
    by_regression = np.linalg.lstsq(data[["t", "x", "one"]], data["y"], rcond=None)[0][0]
    assert adjusted.ate == pytest.approx(by_regression, abs=0.05)
    with pytest.raises(mf.NoAdjustmentSetError, match="'x'"):
        effect(mediated().drop(columns="x"), graph=graph)
    with pytest.raises(mf.NoAdjustmentSetError, match="'x'"):
        effect(mediated(), graph=graph, covariates=["m"])


@pytest.mark.parametrize("binary", [False, True])
def test_without_a_graph_a_mediator_draws_a_warning(binary):
    data = mediated(3000).drop(columns="c")
    with pytest.warns(mf.MaskedNCMWarning) as caught:
        doubted = effect(data.assign(m=data["m"] > 1) if binary else data)
    assert doubted.warnings == tuple(str(warning.message) for warning in caught)
    (warning,) = [warning for warning in doubted.warnings if "caused by the treatment" in warning]
    assert "'m'" in warning
    assert binary or "'x'" not in warning


@pytest.mark.parametrize("pull", [4, 1000])
def test_poor_overlap_draws_a_warning(pull):
    with pytest.warns(mf.MaskedNCMWarning, match="Poor overlap.*most in 'a'"):
        assert np.isfinite(effect(confounded(pull=pull)).interval).all()


@pytest.mark.parametrize(
    "kind", ["one-sided", "some crossers", "amount", "selective", "large shift"]
)
def test_a_covariate_that_the_treatment_causes_is_named_though_it_spoils_overlap(kind):
    rng = np.random.default_rng(1)
    a, u, v, noise = rng.normal(size=(4, 1500))
    t = rng.integers(2, size=1500)
    m = {
        "one-sided": t * (u > -0.5),
        "some crossers": u > np.where(t, -0.5, 2.2),
        "amount": t * np.exp(u / 2) * (v > -1),
        "selective": 1.5 * a + u + 3 * t > 1.5,
        "large shift": 5 * t + u,
    }[kind]
    with pytest.warns(mf.MaskedNCMWarning) as caught:
        effect(pd.DataFrame({"a": a, "m": m, "t": t, "y": 2 * m + a + noise}))
    first, *overlap = (str(warning.message) for warning in caught)
    assert first.startswith("The covariate 'm' looks caused by the treatment")
    assert all("Leave out 'm'" in text and "target=" not in text for text in overlap)


def test_the_default_method_does_not_import_torch():
    code = (
        "import sys, numpy as np, maskedncm_fast as mf; x = np.random.rand(50, 3); "
        "x[:, 0] = x[:, 0] > 0.5; mf.effect(x, 't', 'y', names=['t', 'y', 'a']).sensitivity(); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_copied_rows_are_not_fitted_as_signal():
    with pytest.warns(mf.MaskedNCMWarning, match="exact copies"):
        tripled = effect(confounded(200), weights=np.full(200, 3))
    once = effect(confounded(200))
    assert tripled.ate == pytest.approx(once.ate, abs=0.03)
    assert np.abs(tripled.row_effects[::3] - once.row_effects).mean() < 0.1


def test_a_table_of_counts_gives_the_stratified_difference():
    # The kidney-stone example of Simpson's paradox.
    cells = {"large": [0] * 4 + [1] * 4, "t": [0, 0, 1, 1] * 2, "y": [0, 1] * 4}
    stratified = (81 / 87 - 234 / 270) * 357 / 700 + (192 / 263 - 55 / 80) * 343 / 700
    counted = effect(pd.DataFrame(cells), weights=[36, 234, 6, 81, 25, 55, 71, 192])
    assert counted.ate == pytest.approx(stratified, abs=0.001)


def test_one_wild_outcome_is_named():
    data = confounded(100, pull=0)
    with pytest.warns(mf.MaskedNCMWarning, match="99999 holds most of the variance of column 'y'"):
        effect(data.assign(y=data["y"].mask(data.index == 0, 99999)))


@pytest.mark.parametrize("codes", [-9, ["-9", "none"], {"a": {-9}, "unused": 0}])
def test_predict_does_not_read_a_missing_code_as_a_number(codes, tmp_path):
    data = confounded(60, pull=0).assign(unused=1)
    graph = mf.Graph([*"abty"], [("a", "y"), ("b", "y"), ("t", "y")])
    effect(data, graph=graph, na_values=codes).save(tmp_path / "saved")
    loaded = mf.load(tmp_path / "saved")
    assert loaded.predict(data).notna().all(axis=None)
    with pytest.raises(mf.DataError, match=r"'a'.*`na_values`"):
        loaded.predict(data.assign(a=-9))


def test_the_papers_method_predicts_with_the_decoder():
    data = confounded(256, pull=0).assign(y=lambda d: 5 * d["t"] + 0.1 * d["b"])
    config = mf.PaperConfig.preset(
        "ihdp", latent_size=6, epochs=150, transition_epoch=100, kl_weight=0.05, dropout=0
    )
    with pytest.warns(mf.MaskedNCMWarning, match="less accurate"):
        decoded = effect(data, method="paper", config=config)
    predicted = pickle.loads(pickle.dumps(decoded)).predict(data[["a", "b"]])
    assert (predicted["treated"] - predicted["control"]).mean() == pytest.approx(decoded.ate)
    assert decoded.ate == pytest.approx(5, abs=0.7)
    assert (
        decoded.interval[0] <= min(decoded.ate, 5) <= max(decoded.ate, 4.99) <= decoded.interval[1]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(t=1), "'t' is constant"),
        (lambda d: d.assign(t=d["t"].mask(d.index == 3, 9)), "'t' is 9 in only 1"),
        (lambda d: d.assign(t=[f"arm {i % 25}" for i in d.index]), "'t' has 25 labels"),
        (lambda d: d.assign(t=d.index < 3), "'t' is True in only 3"),
        (lambda d: d.assign(y=0.5), "'y' is constant"),
        (lambda d: d.assign(y=np.array(list("pqr"))[d.index % 3]), "outcome 'y'"),
        (lambda d: d.assign(a=d["a"].mask(d.index == 3)), "missing.*'a'"),
        (lambda d: d.assign(a=d["a"].mask(d.index == 3, np.inf)), "'a'.*infinite"),
        (lambda d: d.assign(leak=d["y"] * 2), "'leak'"),
        (lambda d: d.assign(arm=1 - d["t"]), "'arm'"),
        (lambda d: d.head(12), "12 usable rows.*'a'"),
        (lambda d: d.drop(columns="y"), "no column 'y'"),
    ],
)
def test_bad_data_is_named(change, message):
    with pytest.raises(mf.DataError, match=message):
        effect(change(confounded(60)))


@pytest.mark.parametrize(
    "useless",
    [lambda d: 7, lambda d: d["a"], lambda d: d.index, lambda d: "n" + d["a"].astype(str)],
)
def test_a_useless_covariate_is_left_out_by_name(useless):
    with pytest.warns(mf.MaskedNCMWarning, match="'junk'"):
        assert effect(confounded(60, pull=0).assign(junk=useless)).adjusted_for == ("a", "b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": "t"}, "both"),
        ({"covariates": "a"}, "list"),
        ({"covariates": ["a", "y"]}, "outcome"),
        ({"treated": 2}, "never"),
        ({"confidence": 95}, "confidence"),
        ({"confidence": 1}, "confidence"),
        ({"method": "paper"}, "PaperConfig"),
        ({"graph": mf.Graph(["t", "Y"])}, "no node 'y'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(mf.InputError, match=message):
        effect(confounded(60), **options)


def test_the_command(found, tmp_path, capsys):
    confounded().to_csv(tmp_path / "data.csv", index=False)
    command = ["effect", str(tmp_path / "data.csv"), "--treatment", "t", "--outcome", "y"]
    options = ["--treated", "1", "--config", "tuning_rows=200", "--json", "--out", str(tmp_path)]
    assert main([*command, *options]) == 0
    assert json.loads(capsys.readouterr().out)["ate"] == pytest.approx(found.ate, abs=1e-4)
    assert len(pd.read_csv(tmp_path / "rows.csv")) == 400
    assert main([*command, "--covariates", "c"]) == 2
    assert "'c'" in capsys.readouterr().err


def test_ihdp(public_data):
    raw = pd.read_csv(public_data / "ihdp" / "ihdp_npci_4.csv", header=None)
    train, test = raw[raw.index % 10 < 7].drop(columns=[2, 3, 4]), raw[raw.index % 10 >= 7]
    predicted = mf.effect(train, treatment=0, outcome=1).predict(test)
    errors = predicted["treated"] - predicted["control"] - (test[4] - test[3])
    assert np.sqrt(np.mean(errors**2)) < 0.6
