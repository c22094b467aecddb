"""Random designs with a known answer, on which counts are sparse or events are few.

Each function takes a random generator and gives one `Case`. Every case has coefficients of its own.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

LIFT = "P(y=1 | do(x=1)) - P(y=1 | do(x=0))"
POPULATION = 40_000  # rows over which the true chances are averaged


class Case(NamedTuple):
    data: pd.DataFrame
    graph: Any
    query: str
    truth: float
    options: dict[str, Any]


class Confounders:
    """Independent columns for a sample and, below it, for a population."""

    def __init__(self, rng, count=None, most_states=4, rows=None):
        self.rng, self.rows = rng, rows or int(rng.choice([1000, 2000, 4000]))
        self.sizes = rng.integers(2, most_states + 1, count or rng.integers(7, 15))
        draws = self.rows + POPULATION
        self.codes = [rng.choice(k, draws, p=rng.dirichlet(np.full(k, 8))) for k in self.sizes]
        self.names = [f"c{number}" for number in range(len(self.sizes))]
        self._shared = self.effects([(column,) for column in range(len(self.sizes))])

    def effects(self, groups):
        total = sum(
            self.rng.normal(size=self.sizes[list(group)])[tuple(self.codes[c] for c in group)]
            for group in groups
        )
        return (total - total.mean()) / total.std()

    def score(self):
        """Log-odds of unit spread. Any two are correlated, which makes the confounding."""
        return 0.8 * self._shared + 0.6 * self.effects([(c,) for c in range(len(self.sizes))])

    def interaction(self):
        count = len(self.sizes)
        return self.effects([self.rng.choice(count, k, replace=False) for k in (2, 2, 3)])

    def coin(self, log_odds):
        return 1 * (self.rng.random(len(log_odds)) < expit(log_odds))

    def case(self, columns, arcs, query, truth, **options):
        """Every confounder is a parent of x and of y."""
        frame = pd.DataFrame({**dict(zip(self.names, self.codes, strict=True)), **columns})
        graph = [(name, child) for name in self.names for child in "xy"] + arcs
        return Case(frame[: self.rows], graph, query, float(truth), options)


def _treated_and_baseline(world, extra=0):
    rng = world.rng
    x = world.coin(rng.uniform(-1.2, 0.3) + rng.uniform(0.5, 1) * world.score() + extra)
    return x, rng.uniform(-1.5, 0.3) + rng.uniform(0.5, 1.1) * world.score() + extra


def _lift(world, effect, extra=0):
    return _with_outcome(world, *_treated_and_baseline(world, extra), effect)


def _with_outcome(world, x, baseline, effect):
    truth = np.mean(expit(baseline + effect) - expit(baseline))
    return world.case({"x": x, "y": world.coin(baseline + effect * x)}, [("x", "y")], LIFT, truth)


def no_effect(rng):
    return _lift(Confounders(rng), 0)


def an_effect(rng):
    world = Confounders(rng)
    return _lift(world, rng.uniform(0.3, 1) + 0.4 * world.codes[0] / world.sizes[0])


def interactions(rng):
    """The same interactions act on both, so models of main effects are both wrong."""
    world = Confounders(rng)
    return _lift(world, 0.5, 0.6 * world.interaction())


def faint_interactions(rng):
    """As `interactions`, but spread thinly over every pair of confounders."""
    world = Confounders(rng, count=9)
    return _lift(world, 0.5, 0.6 * world.effects(combinations(range(9), 2)))


def poor_overlap(rng):
    """Many rows have almost no chance of treatment."""
    world = Confounders(rng)
    x, baseline = world.coin(2 * world.score() - 0.7), 1.5 * world.score() - 0.5
    return _with_outcome(world, x, baseline, 0.5)


def many_states(rng):
    return _lift(Confounders(rng, count=4, most_states=40), 0.5)


def never_treated(rng):
    """One state of a confounder rules the treatment out, and there it would have done harm."""
    world = Confounders(rng)
    x, baseline = _treated_and_baseline(world)
    is_barred = world.codes[0] == 0
    return _with_outcome(world, x * ~is_barred, baseline, np.where(is_barred, -1.5, 0.7))


def mediator(rng):
    world = Confounders(rng, count=8)
    x, baseline = _treated_and_baseline(world)
    m = world.coin(2 * x - 1.0)
    columns = {"x": x, "m": m, "y": world.coin(baseline + m)}
    truth = (expit(1) - expit(-1)) * np.mean(expit(baseline + 1) - expit(baseline))
    return world.case(columns, [("x", "m"), ("m", "y")], LIFT, truth)


def joint(rng):
    """The first treatment causes a confounder of the second."""
    world = Confounders(rng, count=7)
    x, baseline = _treated_and_baseline(world)
    m = world.coin(x - 0.5)
    w = world.coin(1.5 * m - 0.5 * x - 0.3)
    columns = {"x": x, "m": m, "w": w, "y": world.coin(baseline + 0.4 * x + m - 0.6 * w)}
    truth = np.mean(expit(0.5) * expit(baseline + 0.8) + expit(-0.5) * expit(baseline - 0.2))
    arcs = [tuple(pair) for pair in ("xm", "xw", "mw", "xy", "my", "wy")]
    return world.case(columns, arcs, "P(y=1 | do(x=1, w=1))", truth)


def condition(rng):
    world = Confounders(rng, count=8)
    x, baseline = _treated_and_baseline(world)
    effect = 1.0 - world.codes[0]
    columns = {"x": x, "y": world.coin(baseline + effect * x)}
    truth = np.mean(expit(baseline + effect)[world.codes[0] == 0])
    return world.case(columns, [("x", "y")], "P(y=1 | do(x=1), c0=0)", truth)


def caused_condition(rng):
    world = Confounders(rng, count=8)
    x, baseline = _treated_and_baseline(world)
    m = world.coin(x + world.codes[0] - 1.5)
    columns = {"x": x, "m": m, "y": world.coin(baseline + 0.5 * x + m)}
    truth = np.average(expit(baseline + 1.5), weights=expit(world.codes[0] - 0.5))
    arcs = [("x", "y"), ("x", "m"), ("c0", "m"), ("m", "y")]
    return world.case(columns, arcs, "P(y=1 | do(x=1), m=1)", truth)


def ratio(rng):
    world = Confounders(rng, count=8)
    x, baseline = _treated_and_baseline(world)
    columns = {"x": x, "y": world.coin(baseline - 2 + 0.5 * x)}
    truth = expit(baseline - 1.5).mean() / expit(baseline - 2).mean()
    return world.case(columns, [("x", "y")], LIFT.replace(" - ", " / "), truth)


def skewed_mean(rng):
    world = Confounders(rng, count=7)
    x, baseline = _treated_and_baseline(world)
    untreated = 100 * np.exp(0.4 * baseline)
    y = untreated * (1 + 0.2 * x) * rng.gamma(2, 0.5, len(x))
    query = "E[y | do(x=1)] - E[y | do(x=0)]"
    return world.case({"x": x, "y": y}, [("x", "y")], query, 0.2 * untreated.mean())


def survey(rng):
    """Sixty villages with risks and habits of their own. Half of those with y=0 are left out."""
    world = Confounders(rng, count=8, rows=4000)
    baseline = world.score() - 0.7
    village = np.arange(len(baseline)) % 60
    risk, habit = rng.normal(0, 0.5, (2, 60))[:, village]
    x = world.coin(0.8 * world.score() + habit)
    anywhere = baseline + rng.normal(0, 0.5, len(x))
    y = world.coin(baseline + risk + 0.5 * x)
    truth = np.mean(expit(anywhere + 0.5) - expit(anywhere))
    columns = {"x": x, "y": y, "village": village, "weight": 2.0 - y}
    options = {"cluster": "village", "sampling_weights": "weight"}
    case = world.case(columns, [("x", "y")], LIFT, truth, **options)
    return case._replace(data=case.data[rng.random(4000) < 1 / case.data.weight])


def few_events(rng):
    """An arm of 100 to 800 rows, in which 0.1 to 5 events are expected."""
    rows, arm = 10_000, rng.uniform(100, 800)
    shares = rng.dirichlet(np.full(rng.integers(2, 5), 8))
    z, u = rng.choice(len(shares), rows, p=shares), rng.integers(2, size=rows)
    appeal, frailty = np.exp(rng.normal(0, 0.5, (2, len(shares))))
    x = rng.random(rows) < arm / rows * appeal[z] / (shares @ appeal) * (0.7 + 0.6 * u)
    treated = np.exp(rng.uniform(np.log(0.1), np.log(5))) / arm
    untreated = max(treated * rng.choice([1, 1, 0.5, 3]), 0.002)
    y = rng.random(rows) < np.where(x, treated, untreated) * frailty[z] / (shares @ frailty)
    data = pd.DataFrame({"z": z, "u": u, "x": 1 * x, "y": 1 * y})
    return Case(data, "z -> x; u -> x; z -> y; x -> y", LIFT, treated - untreated, {})


def few_events_in_clusters(rng):
    """A quarter of 80 sites are treated, and the risk differs widely between sites."""
    site, risk = np.arange(4000) % 80, rng.uniform(0.003, 0.008)
    y = rng.random(4000) < risk * rng.gamma(0.5, 2, 80)[site]
    data = pd.DataFrame({"x": 1 * (site < 20), "y": 1 * y, "site": site})
    return Case(data, "x -> y", LIFT, 0.0, {"cluster": "site"})


def few_events_on_sparse_counts(rng):
    world = Confounders(rng, count=8, rows=4000)
    x = world.coin(logit(0.08) + 0.5 * world.score())
    baseline = logit(rng.uniform(0.004, 0.012)) + 0.5 * world.score()
    return _with_outcome(world, x, baseline, -0.5)
