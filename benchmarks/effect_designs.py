"""Simulated studies whose true mean outcomes are known, for each target, group and level."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

ROWS = (300, 600, 1200)
DOSES = (10, 15, 20, 25, 30)


class Draw(NamedTuple):
    data: pd.DataFrame
    means: np.ndarray  # [rows, levels]: each row's expected outcome
    chances: np.ndarray | None  # the same for its chance of each level


def _covariates(rows, rng):
    x = 0.95 * rng.normal(size=(5, rows)) + 0.3 * rng.normal(size=rows)
    return x, pd.DataFrame(x.T).add_prefix("x")


def _arms(frame, logits, means, noise, rng):
    chances = softmax(np.stack([np.zeros(len(frame)), *logits], 1), axis=1)
    t = (rng.random((len(frame), 1)) > chances.cumsum(1)).sum(1)
    means = np.stack(means, 1)
    expected = means[np.arange(len(t)), t]
    y = (rng.random(len(t)) < expected) * 1 if noise is None else expected + noise
    return Draw(frame.assign(t=t, y=y), means, chances)


def _grouped(rows, rng):
    x, frame = _covariates(rows, rng)
    group = np.digitize(x[4] + rng.normal(size=rows), [-0.7, 0.7])
    return x, group, frame.assign(g=np.array(list("abc"))[group])


def curved(rows, rng):
    x, group, frame = _grouped(rows, rng)
    score = 0.8 * np.sin(2 * x[0]) + 0.6 * x[1] + 0.3 * group - 0.6
    control = 6 + 1.5 * np.sin(2 * x[0]) + x[1] + 0.5 * x[2] * x[3] + 0.5 * group
    treated = control + 1 + 0.8 * x[1] + 0.7 * group
    return _arms(frame, [score], [control, treated], rng.normal(size=rows), rng)


def binary_outcome(rows, rng):
    x, group, frame = _grouped(rows, rng)
    control = 0.8 * x[0] + 0.4 * np.abs(x[1]) - 1
    means = [expit(control), expit(control + 0.3 + 0.3 * x[0] + 0.4 * group)]
    return _arms(frame, [0.7 * x[0] - 0.4 * x[2]], means, None, rng)


def few_treated(rows, rng):
    """The treated have matches, but most controls have none."""
    x, frame = _covariates(rows, rng)
    control = np.exp(0.5 * x[0]) + x[1]
    score = np.minimum(2 * x[0] + 0.5 * x[1] - 2.2, 0.8)
    return _arms(frame, [score], [control, control + 1 + x[0]], rng.normal(size=rows), rng)


def three_labels(rows, rng):
    x, frame = _covariates(rows, rng)
    base = x[0] + np.abs(x[1]) + 0.5 * x[2]
    means = [base, base + 1 + 0.5 * x[0], base + 2 - np.tanh(x[1])]
    noise = rng.standard_t(5, rows) * np.exp(0.2 * x[0])
    return _arms(frame, [0.7 * x[0], 0.5 * np.abs(x[1]) - 0.5 * x[2] - 0.5], means, noise, rng)


def _dosed(frame, dose, response, rng):
    y = response(dose) + rng.normal(size=len(dose))
    return Draw(frame.assign(t=dose, y=y), np.stack([response(d) for d in DOSES], 1), None)


def saturating_dose(rows, rng):
    x, frame = _covariates(rows, rng)
    dose = 20 + 3.5 * x[0] + 2 * np.sin(2 * x[1]) + 6 * rng.normal(size=rows)

    def response(d):
        return 2 * np.tanh((d - 18) / 6) * (1 + 0.3 * x[2]) + x[0] + np.sin(2 * x[1])

    return _dosed(frame, dose, response, rng)


def skewed_dose(rows, rng):
    x, frame = _covariates(rows, rng)
    dose = rng.gamma(5, 4 * np.exp(0.2 * x[0] - 0.1 * x[1]))

    def response(d):
        return 2.5 * np.exp(-(((d - 20) / 8) ** 2)) + d / 20 * (1 + 0.5 * x[0]) + x[0] - x[1]

    return _dosed(frame, dose, response, rng)


def survey(rows, rng, sampled=True):
    """Who is sampled depends on the treatment, the outcome and an unrecorded modifier."""
    x, frame = _covariates(4 * rows, rng)
    hidden = rng.normal(size=4 * rows)
    control = x[0] + np.abs(x[1])
    means = [control, control + 1 + 0.7 * hidden + 0.5 * x[0]]
    whole = _arms(frame, [0.7 * x[0] - 0.3 * x[2]], means, rng.normal(size=4 * rows), rng)
    chance = 0.05 + 0.5 * expit(hidden + 0.4 * (whole.data["y"] - 2) - 0.5 * whole.data["t"])
    kept = rng.random(4 * rows) < (chance if sampled else 1)
    return Draw(whole.data.assign(w=1 / chance)[kept], whole.means[kept], whole.chances[kept])


def _sites(rows, count, rng):
    return rng.choice(count, rows, p=rng.dirichlet(np.full(count, 4.0)))


def treated_by_cluster(rows, rng, count=30):
    site, (x, frame) = _sites(rows, count, rng), _covariates(rows, rng)
    size, shock, slope = rng.normal(size=(3, count))[:, site]
    chance = expit(0.5 * size)
    t = (rng.random(count)[site] < chance) * 1
    control = x[0] + 0.7 * size + 0.6 * shock
    means = np.stack([control, control + 1 + 0.3 * slope], 1)
    y = means[np.arange(rows), t] + rng.normal(size=rows)
    return Draw(frame.assign(size=size, site=site, t=t, y=y), means, np.c_[1 - chance, chance])


def treated_within_clusters(rows, rng, count=20):
    site, (x, frame) = _sites(rows, count, rng), _covariates(rows, rng)
    shock, slope = rng.normal(size=(2, count))[:, site]
    control = x[0] + np.abs(x[1]) + shock
    means = [control, control + 1 + 0.7 * slope + 0.3 * x[0]]
    return _arms(frame.assign(site=site), [0.7 * x[0]], means, rng.normal(size=rows), rng)


def many_labels(rows, rng, count=None):
    """A ward of about ten rows confounds."""
    ward, (x, frame) = rng.integers(count or max(rows // 10, 70), size=rows), _covariates(rows, rng)
    quality = rng.normal(size=ward.max() + 1)[ward]
    control = x[0] + quality
    frame = frame.assign(ward=np.char.add("w", ward.astype(str)))
    return _arms(
        frame, [0.5 * x[0] + 0.6 * quality], [control, control + 1], rng.normal(size=rows), rng
    )


class Design(NamedTuple):
    draw: object
    options: dict  # of `effect`
    targets: tuple = ("all",)
    scales: tuple = ("difference",)
    population: dict = {}  # noqa: RUF012  (what `draw` needs to give the whole population)


_EVERY_TARGET = ("all", "treated", "control", "overlap")
_SITES = {
    "options": {"cluster": "site"},
    "targets": ("all", "treated"),
    "population": {"count": 10**6},
}
DESIGNS = {
    "curved": Design(curved, {"by": "g"}, _EVERY_TARGET, ("difference", "ratio")),
    "binary outcome": Design(
        binary_outcome, {"by": "g"}, _EVERY_TARGET, ("difference", "ratio", "odds_ratio")
    ),
    "few treated": Design(few_treated, {}, ("treated", "overlap")),
    "three labels": Design(three_labels, {}),
    "saturating dose": Design(saturating_dose, {"at": DOSES}),
    "skewed dose": Design(skewed_dose, {"at": DOSES}),
    "survey": Design(
        survey, {"sampling_weights": "w"}, ("all", "treated"), population={"sampled": False}
    ),
    "treated by cluster": Design(treated_by_cluster, **_SITES),
    "treated within clusters": Design(treated_within_clusters, **_SITES),
    "many labels": Design(many_labels, {}),
}


class Estimand(NamedTuple):
    target: str
    scale: str  # or "mean", of the treated level alone
    group: int | None
    control: int
    treated: int


def estimands(name):
    design = DESIGNS[name]
    if "at" in design.options:
        levels = range(len(DOSES))
        means = [Estimand("all", "mean", None, 0, level) for level in levels]
        return [*means, Estimand("all", "difference", None, 0, levels[-1])]
    pairs = [(0, 1), (0, 2), (1, 2)] if name == "three labels" else [(0, 1)]
    found = [Estimand(t, s, None, *p) for t in design.targets for s in design.scales for p in pairs]
    if "by" in design.options:
        found += [Estimand("all", "difference", group, 0, 1) for group in range(3)]
    return found


def data_set(name, seed):
    rng = np.random.default_rng([seed, list(DESIGNS).index(name)])
    return DESIGNS[name].draw(int(rng.choice(ROWS)), rng).data


def on_scale(means, estimand):
    control, treated = means[estimand.control], means[estimand.treated]
    if estimand.scale == "odds_ratio":
        return np.exp(logit(treated) - logit(control))
    return {"mean": treated, "difference": treated - control, "ratio": treated / control}[
        estimand.scale
    ]


@cache
def truths(name):
    design = DESIGNS[name]
    data, means, chances = design.draw(500_000, np.random.default_rng(0), **design.population)
    found = {}
    for estimand in estimands(name):
        weights = np.ones(len(data))
        if estimand.target != "all":
            by_target = {
                "treated": chances[:, 1],
                "control": chances[:, 0],
                "overlap": chances.prod(1),
            }
            weights = by_target[estimand.target]
        if estimand.group is not None:
            weights = weights * (data["g"] == "abc"[estimand.group]).to_numpy()
        found[estimand] = on_scale(np.average(means, 0, weights), estimand)
    return found
