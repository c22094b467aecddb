from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import maskedncm_fast as mf

QUICK = mf.EffectConfig(tuning_rows=200)


@pytest.fixture(scope="module")
def data():
    """The effect is 1. `age` and `twin` confound alike, and `idle` does nothing."""
    rng = np.random.default_rng(0)
    age, twin, idle, noise = rng.normal(size=(4, 4000))
    t = rng.random(4000) < expit(0.5 * age + 0.5 * twin)
    y = 10 * (t + 0.6 * age + 0.6 * twin + noise)
    return pd.DataFrame({"age": age, "twin": twin, "idle": idle, "t": t, "y": y})


@pytest.fixture(scope="module")
def found(data):
    return mf.effect(data.drop(columns="twin"), "t", "y", config=QUICK)


def test_a_benchmark_predicts_the_bias_from_its_hidden_twin(data, found):
    hidden_bias = found.ate - mf.effect(data, "t", "y", config=QUICK).ate
    table = found.sensitivity(["age", "idle"]).benchmarks
    assert table.loc["age", "bias"] == pytest.approx(hidden_bias, rel=0.25)
    short, long = (
        np.linalg.lstsq(data[names].assign(one=1).astype(float), data["y"], rcond=None)[1][0]
        for names in (["t"], ["t", "age"])
    )
    assert table.loc["age", "outcome_share"] == pytest.approx(short / long - 1, abs=0.01)
    assert table.loc["idle", "bias"] < 0.1 and not table["overturns"].any()


def test_a_benchmark_for_a_dose_has_the_shares_of_its_hidden_twin():
    """The twin would explain half of what is left of the dose, and a third of the outcome."""
    age, twin, *noise = np.random.default_rng(0).normal(size=(4, 3000))
    data = pd.DataFrame({"age": age, "t": age + twin + noise[0], "y": age + twin + noise[1]})
    found = mf.effect(data, "t", "y", at=[-0.5, 0.5], config=QUICK)
    outcome, treatment, bias, _ = found.sensitivity().benchmarks.loc["age"]
    assert (outcome, treatment) == pytest.approx((1 / 3, 1 / 2), abs=0.08)
    assert bias > 0.45  # the true effect is 0, and the twin adds 0.5


def test_without_covariates_the_robustness_is_that_of_a_linear_regression(data):
    """Cinelli and Hazlett's robustness value, from the partial Cohen's f."""
    analysis = mf.effect(data, "t", "y", covariates=[]).sensitivity()
    r = data["t"].corr(data["y"])
    f2 = r**2 / (1 - r**2)
    assert analysis.robustness == pytest.approx((np.sqrt(f2**2 + 4 * f2) - f2) / 2, rel=0.005)
    assert analysis.bias(analysis.robustness, analysis.robustness) == pytest.approx(
        analysis.difference
    )
    weakest = analysis.interval_robustness
    assert analysis.bias(weakest, weakest) == pytest.approx(analysis.interval[0])


def test_a_saved_effect_can_still_be_probed(found, tmp_path):
    found.save(tmp_path / "saved")
    loaded = mf.load(tmp_path / "saved")
    assert loaded.sensitivity(["age"]).to_dict() == found.sensitivity(["age"]).to_dict()
    pd.testing.assert_frame_equal(loaded.balance(), found.balance())
    with pytest.raises(mf.InputError, match="Did you mean 'age'"):
        loaded.sensitivity(["Age"])


def test_balance_is_that_of_the_propensity_weights(data, found):
    t, age = data["t"], data["age"]
    spread = np.sqrt((age[t].var() + age[~t].var()) / 2)
    weighted = np.average(age, weights=t / found.propensity)
    weighted -= np.average(age, weights=~t / (1 - found.propensity))
    want = [(age[t].mean() - age[~t].mean()) / spread, weighted / spread]
    assert found.balance().loc["age"].tolist() == pytest.approx(want, abs=1e-3)


def test_an_effect_from_the_first_release_says_what_it_lacks(tmp_path):
    pytest.importorskip("matplotlib")
    old = mf.load(Path(__file__).parent.parent / "saved" / "effect.v1.mncm")
    assert (old.estimate, old.target) == (old.ate, "all")
    assert "effects.png" in [path.name for path in old.report(tmp_path)]
    for method in old.balance, old.sensitivity:
        with pytest.raises(mf.InputError, match="earlier release"):
            method()
