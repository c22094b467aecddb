"""DoubleML with gradient boosting, on the estimands of `effect_designs`.

The trees are shallow, since scikit-learn's defaults overfit the propensity at these sizes. Each
model is cross-fitted once, on five folds, and its predictions serve every estimand. DoubleML has
no dose curve, so doses are cut into bins around those asked for, as its manual does.
"""

import doubleml
import numpy as np
import pandas as pd
from doubleml.utils import PSProcessorConfig
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from effect_designs import DESIGNS, DOSES, estimands, on_scale

TREES = {"max_depth": 3, "max_iter": 100, "learning_rate": 0.1, "min_samples_leaf": 10}
PROPENSITY_TREES = {"max_depth": 2, "max_iter": 50, "learning_rate": 0.1, "min_samples_leaf": 20}


def model(kind, data, **options):
    x = pd.get_dummies(data.drop(columns=["t", "y", "w", "site"], errors="ignore"), dtype=float)
    clusters = {"cluster_cols": "site"} if "site" in data else {}
    frame = x.join(data[["t", "y", *clusters.values()]])
    np.random.seed(0)  # DoubleML draws its folds from NumPy's global generator
    return kind(
        doubleml.DoubleMLData(frame, "y", "t", list(x), **clusters),
        HistGradientBoostingRegressor(**TREES),
        HistGradientBoostingClassifier(**PROPENSITY_TREES),
        normalize_ipw=True,
        ps_processor_config=PSProcessorConfig(clipping_threshold=0.02),
        **options,
    )


def by_doubleml(data, name):
    data, wanted = data.reset_index(drop=True), estimands(name)
    if "at" in DESIGNS[name].options:
        half = (DOSES[1] - DOSES[0]) / 2
        data = data.assign(
            t=np.digitize(data["t"], [*np.subtract(DOSES, half), DOSES[-1] + half]) - 1
        )
    if data["t"].nunique() > 2:
        levels = list(range(1 + max(own.treated for own in wanted)))
        means = model(doubleml.DoubleMLAPOS, data, treatment_levels=levels).fit().coef
        return {own: (on_scale(means, own), np.nan, np.nan) for own in wanted}
    fitted = model(doubleml.DoubleMLIRM, data).fit(store_predictions=True)
    predicted = {key: values[:, :, 0] for key, values in fitted.predictions.items()}
    found = {own: _from_predictions(data, predicted, own) for own in wanted}
    if wanted[0].target == "all" and not {"w", "site"} & set(data):
        np.testing.assert_allclose(found[wanted[0]], fitted.coef[0])
    return {own: (value, np.nan, np.nan) for own, value in found.items()}


def row_effects(train, test):
    """For IHDP: the boosted surfaces on the test rows, moved to DoubleML's average effect."""
    fitted = model(doubleml.DoubleMLIRM, train.reset_index(drop=True)).fit(store_models=True)
    x = pd.concat([train, test])[train.columns.drop(["t", "y"])].to_numpy(float)
    control, treated = (
        np.mean([tree.predict(x) for tree in fitted.models[f"ml_g{arm}"]["t"][0]], 0)
        for arm in (0, 1)
    )
    effects = treated - control
    return effects[len(train) :] + fitted.coef[0] - effects[: len(train)].mean()


def _from_predictions(data, predicted, estimand):
    """DoubleML's weighted score, for each arm apart, so that ratios can be formed too."""
    chance, t, y = (
        predicted["ml_m"][:, 0].clip(0.02, 0.98),
        data["t"].to_numpy(),
        data["y"].to_numpy(),
    )
    rows, expected = {
        "all": (1, 1),
        "treated": (t, chance),
        "control": (1 - t, 1 - chance),
        "overlap": (chance * (1 - chance),) * 2,
    }[estimand.target]
    weights = data["w"].to_numpy() if "w" in data else np.ones(len(t))
    if estimand.group is not None:
        weights = weights * (data["g"] == "abc"[estimand.group]).to_numpy()
    means = []
    for arm, own in enumerate((1 - chance, chance)):
        surface = predicted[f"ml_g{arm}"][:, 0]
        correction = np.average(y - surface, weights=weights * (t == arm) * expected / own)
        means.append(np.average(surface, weights=weights * rows) + correction)
    return on_scale(means, estimand)
