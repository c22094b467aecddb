"""How often `confidence=0.95` holds the truth on sparse counts and with few events.

    python benchmarks/interval_sparse_counts.py
    python benchmarks/interval_sparse_counts.py --designs interactions --sets 50 --method exact
    python benchmarks/interval_sparse_counts.py --nhefs
    python benchmarks/interval_sparse_counts.py --screen

Each data set has a random design of its own, from interval_designs.py. A refusal counts as a miss.
The baselines are a cross-fitted doubly robust interval with scikit-learn's logistic regression, and
Newcombe's score interval from statsmodels, which ignores the confounders.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from statsmodels.stats.proportion import confint_proportions_2indep

import interval_designs
import maskedncm_fast as mf


def doubly_robust(data, folds=5):
    columns = data.filter(regex=r"^c\d").astype(str)
    features, x, y = pd.get_dummies(columns).to_numpy(float), data.x.to_numpy(), data.y.to_numpy()
    scores, fold = np.empty(len(x)), np.arange(len(x)) % folds
    for left_out in (fold == number for number in range(folds)):
        used, own = features[~left_out], features[left_out]
        treatment = LogisticRegression(solver="newton-cholesky").fit(used, x[~left_out])
        outcome = LogisticRegression(solver="newton-cholesky")
        outcome.fit(np.c_[used, x[~left_out]], y[~left_out])
        chance = treatment.predict_proba(own)[:, 1].clip(0.01, 0.99)
        without, under = (
            outcome.predict_proba(np.c_[own, np.full(len(own), arm)])[:, 1] for arm in (0, 1)
        )
        seen = y[left_out]
        residuals = np.where(x[left_out], (seen - under) / chance, (without - seen) / (1 - chance))
        scores[left_out] = under - without + residuals
    return scores.mean() + np.array([-1.96, 1.96]) * scores.std(ddof=1) / len(scores) ** 0.5


def newcombe(data):
    treated, control = data.y[data.x == 1], data.y[data.x == 0]
    counts = treated.sum(), len(treated), control.sum(), len(control)
    return confint_proportions_2indep(*counts, method="newcomb")


BASELINES = {
    **dict.fromkeys(["no_effect", "an_effect", "interactions", "many_states"], doubly_robust),
    **dict.fromkeys(["faint_interactions", "poor_overlap", "never_treated"], doubly_robust),
    **dict.fromkeys(["few_events", "few_events_in_clusters"], newcombe),
    "few_events_on_sparse_counts": newcombe,
    **dict.fromkeys(["mediator", "joint", "condition", "caused_condition"]),
    **dict.fromkeys(["ratio", "skewed_mean", "survey"]),
}


def trial(design, seed, method):
    """Whether the interval covers, its width, the same for the baseline, and the point's error."""
    rng = np.random.default_rng([seed, list(BASELINES).index(design)])
    case = getattr(interval_designs, design)(rng)
    other = BASELINES[design](case.data) if BASELINES[design] else (np.nan, np.nan)
    baseline = other[0] <= case.truth <= other[1], np.ptp(other)
    try:
        found = mf.bound(*case[:3], confidence=0.95, method=method, seed=seed, **case.options)
    except mf.InputError:
        return False, np.nan, *baseline, np.nan
    low, high = found.interval
    return low <= case.truth <= high, high - low, *baseline, found.lower - case.truth


def show(design, trials):
    covered, width, other_covered, other_width, _ = np.nanmean(trials, axis=0)
    error = np.sqrt(np.nanmean(np.array(trials)[:, -1] ** 2))
    other = f"{other_covered:.1%} | {width / other_width:.2f}" if other_width > 0 else " | "
    print(
        f"| {design} | {len(trials)} | {covered:.1%} | {width:.4f} | {other} | {error:.4f} |",
        flush=True,
    )


def screening(seeds):
    """Five causes of three states, whose effects are so small that luck picks the winner."""
    names, held = [*"abcde"], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        codes, shifts = rng.integers(3, size=(5000, 5)), rng.normal(0, 0.005, (5, 3))
        y = rng.binomial(1, 0.3 + shifts[range(5), codes].sum(axis=1))
        data = pd.DataFrame(codes, columns=names).assign(y=y)
        found = mf.screen(data, [(name, "y") for name in names], "y=1", confidence=0.95, seed=seed)
        table = found.effects
        own = [names.index(name) for name in table.treatment]
        truth = shifts[own, list(table["to"])] - shifts[own, list(table["from"])]
        covers = (table.interval_low <= truth) & (truth <= table.interval_high)
        held.append((covers[0], covers.all()))
    winner, every = np.mean(held, axis=0)
    print(f"In {len(held)} data sets, the winner is covered in {winner:.1%}, all in {every:.1%}")


def nhefs():
    """Quitting smoking on death by 1992, with the confounders of Hernan and Robins's "What If"."""
    from causaldata import nhefs_complete

    data = nhefs_complete.load_pandas().data
    measured = ["age", "wt71", "smokeintensity", "smokeyrs"]
    confounders = ["sex", "race", "education", "exercise", "active", *measured]
    graph = [(name, child) for name in confounders for child in ("qsmk", "death")]
    query = "P(death=1 | do(qsmk=1)) - P(death=1 | do(qsmk=0))"
    for bins in 2, 3, 4, 5:
        found = mf.bound(
            data,
            [*graph, ("qsmk", "death")],
            query,
            bins=dict.fromkeys(measured, bins),
            confidence=0.95,
        )
        low, high = found.interval
        print(f"| {bins} | {found.lower:.3f} | {low:.3f} to {high:.3f} | {high - low:.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=BASELINES, default=list(BASELINES))
    parser.add_argument("--sets", type=int, default=200, help="for each design")
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--nhefs", action="store_true")
    parser.add_argument("--screen", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.sets)
    warnings.simplefilter("ignore")
    if options.nhefs:
        print("| Bins | Estimate | Interval | Width |")
        return nhefs()
    if options.screen:
        return screening(seeds)
    print("| Design | Sets | Covered | Width | Baseline covered | Width over it | RMS error |")
    for design in options.designs:
        show(design, [trial(design, seed, options.method) for seed in seeds])


if __name__ == "__main__":
    main()
