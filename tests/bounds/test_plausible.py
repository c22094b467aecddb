import itertools
import math
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import brute_force
import maskedncm_fast as mf
from maskedncm_fast._core.errors import WarningLog
from maskedncm_fast.bounds.adjustment_sets import Adjustments
from maskedncm_fast.data.discrete.table import load_table
from maskedncm_fast.discovery.cpdag import rivals as rivals_module
from maskedncm_fast.discovery.cpdag.learner import Learner
from maskedncm_fast.inference.query_text import as_query

LIFT = "P(y=1 | do(x=1)) - P(y=1 | do(x=0))"
X_FIRST = mf.Knowledge(tiers=[["x"], ["y"]])


def rivals_of(frame):
    table = load_table(frame, backend="native")
    sizes = {name: len(states) for name, states in table.states.items()}
    learner = Learner(sizes, None, 1.0, mf.CpdagConfig(), "native", 0)
    return learner.rivals(table, learner.learn(table, WarningLog(), False), False)


def faint(seed, rows=1500):
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=rows)
    return pd.DataFrame({"x": x, "y": rng.binomial(1, 0.2 + 0.03 * x)})


def crude(frame, outcome="y"):
    return frame.groupby("x")[outcome].mean().diff().iloc[-1]


def is_nested(result):
    (low, high), (least, most) = result.interval, result.plausible
    return low <= least <= result.lower <= result.upper <= most <= high


@pytest.mark.parametrize("seed", range(6))
def test_the_rivals_are_the_parent_sets_of_every_dag_in_the_window(seed):
    frame = brute_force.random_table(np.random.default_rng(seed), 4, 600)
    names, price = sorted(frame), 0.7 * math.log(len(frame))

    def fit(group):
        counts = frame.groupby(list(group)).size() if group else np.array([len(frame)])
        return counts @ np.log(counts) - 0.6 * math.prod(frame[n].nunique() for n in group)

    def subsets(among):
        return [s for size in range(5) for s in itertools.combinations(sorted(among), size)]

    fits = {group: fit(group) for group in subsets(names)}

    def family(child, own):
        return fits[tuple(sorted([child, *own]))] - fits[own] - price * len(own)

    best = {}
    for order in itertools.permutations(names):
        earlier = {child: subsets(order[:place]) for place, child in enumerate(order)}
        rest = sum(max(family(c, own) for own in earlier[c]) for c in names[1:])
        for own in earlier["v0"]:
            best[own] = max(best.get(own, -math.inf), rest + family("v0", own))
    deficits = {own: max(best.values()) - total for own, total in best.items()}

    found, is_complete = rivals_of(frame).find([0], [1])
    choices = {tuple(names[p] for p in rival.dag[0]): rival for rival in found}
    assert is_complete
    for own, rival in choices.items():
        assert rival.deficit == pytest.approx(deficits[own], abs=1e-3)
        assert rival.deficit <= price + 1
    for own in (own for own, deficit in deficits.items() if deficit <= price + 1):
        # A parent that adds too little is tried later, by adjusting for it.
        assert any(set(kept) <= set(own) for kept in choices)


def test_rivals_in_a_large_graph_have_no_cycle(monkeypatch):
    monkeypatch.setattr(rivals_module, "_MOST_NEARBY", 4)
    rivals = rivals_of(brute_force.random_table(np.random.default_rng(3), 12, 500))
    found = [own for target in range(11) for own in rivals.find([target], [11])[0]]
    assert len(found) > 11
    for rival in found:
        assert nx.is_directed_acyclic_graph(nx.DiGraph(rival.dag))


@pytest.mark.parametrize(
    "text",
    [
        "P(v5=1 | do(v1=1))",
        "P(v5=1 | do(v1=1), v2=1)",
        "P(v4=1, v5=0 | do(v1=1, v3=0))",
        "P(v5=1 | do(v1=1)) - P(v5=1 | do(v3=1))",
    ],
)
def test_each_adjustment_keeps_the_value_that_its_dag_gives(text):
    query = as_query(text)
    rivals = rivals_of(brute_force.random_table(np.random.default_rng(0), 6, 100))
    adjustments = Adjustments(query, rivals)
    cells = np.indices([2] * 6)

    def value(joint, dag):
        def margin(kept):
            return joint.sum(tuple(set(range(6)) - set(kept)), keepdims=True)

        def holds(conditions):
            return math.prod(cells[int(c.name[1])] == c.values[0] for c in conditions)

        values = []
        for term in query.terms:
            cut = joint * holds(term.given)
            for node, state in ((int(name[1]), state) for name, state in term.do):
                cut = cut * (cells[node] == state) * margin(dag[node]) / margin([*dag[node], node])
            values.append((cut * holds(term.outcome)).sum() / cut.sum())
        return values

    for rng in map(np.random.default_rng, range(40)):
        order, joint = rng.permutation(6).tolist(), np.ones([2] * 6)
        dag = {n: tuple(p for p in order[:at] if rng.random() < 0.4) for at, n in enumerate(order)}
        for node, own in dag.items():
            risks = rng.uniform(0.1, 0.9, [2] * len(own))[tuple(cells[p] for p in own)]
            joint = joint * np.where(cells[node], risks, 1 - risks)
        shortest = adjustments.shortest(dag)
        for sequence in [shortest, *adjustments.longer(dag, shortest)]:
            complete = {node: sequence[:at] for at, node in enumerate(sequence)}
            assert value(joint, complete) == pytest.approx(value(joint, dag))


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
@pytest.mark.parametrize("method", ["auto", "exact", "attention"])
def test_a_faint_edge_is_no_precise_zero(method):
    frame = faint(1)
    result = mf.bound(frame, None, LIFT, knowledge=X_FIRST, method=method, confidence=0.95)
    assert not result.graph.directed and result.upper == pytest.approx(0, abs=1e-9)
    assert result.plausible == pytest.approx(sorted([0, crude(frame)]), abs=1e-9)
    assert is_nested(result) and result.interval[0] < 0.03 < result.interval[1]
    assert np.ptp(result.interval) < 0.1


def test_knowledge_can_make_a_zero_precise_and_a_given_graph_has_no_rivals():
    known = mf.Knowledge(tiers=[["y"], ["x"]])
    result = mf.bound(faint(1), None, LIFT, knowledge=known, confidence=0.95)
    assert result.plausible == result.interval == (0, 0)
    assert mf.bound(faint(1), "x -- y", LIFT).plausible is None


def test_a_faint_confounder_is_adjusted_for():
    rng, rows = np.random.default_rng(2), 3000
    z = rng.integers(2, size=rows)
    x = rng.binomial(1, 0.48 + 0.04 * z)
    frame = pd.DataFrame({"z": z, "x": x, "y": rng.binomial(1, 0.05 + 0.2 * x + 0.7 * z)})
    known = mf.Knowledge(tiers=[["z"], ["x"], ["y"]])
    result = mf.bound(frame, None, LIFT, knowledge=known)
    assert ("z", "x") not in result.graph.directed
    adjusted = sum(np.mean(z == state) * crude(frame[z == state]) for state in (0, 1))
    assert result.plausible == pytest.approx(sorted([adjusted, crude(frame)]))


def test_weights_ratios_means_and_queries_without_a_treatment():
    frame, options = faint(1), {"knowledge": X_FIRST, "confidence": 0.95}
    plain = mf.bound(frame, None, LIFT, **options)
    counted = mf.bound(frame.value_counts().reset_index(), None, LIFT, weights="count", **options)
    assert counted.plausible == pytest.approx(plain.plausible)
    assert counted.interval == pytest.approx(plain.interval, abs=0.01)
    uneven = np.random.default_rng(0).exponential(size=len(frame))
    weighted = mf.bound(frame, None, LIFT, sampling_weights=uneven, **options)
    assert is_nested(weighted) and np.ptp(weighted.interval) > 1.2 * np.ptp(plain.interval)
    risks = frame.groupby("x")["y"].mean()
    ratio = mf.bound(frame, None, LIFT.replace(" - ", " / "), **options)
    assert is_nested(ratio) and ratio.plausible == pytest.approx(sorted([1, risks[1] / risks[0]]))
    observed = mf.bound(frame, None, "P(y=1 | x=1)", **options)
    assert observed.plausible == pytest.approx(sorted([frame["y"].mean(), risks[1]]))
    measured = frame.assign(y=1000 + 100 * np.random.default_rng(0).normal(size=len(frame)))
    mean = mf.bound(measured, None, "E[y | do(x=1)] - E[y | do(x=0)]", **options)
    assert is_nested(mean) and mean.plausible == pytest.approx(
        sorted([0, crude(measured)]), abs=1e-6
    )


def test_batches_and_screening_carry_the_doubt():
    frame = faint(1).assign(w=faint(2)["x"])
    queries = [LIFT, LIFT.replace("x", "w"), "P(y=1 | do(x=1, w=0))"]
    for query, result in zip(queries, mf.bound_many(frame, None, queries), strict=True):
        assert result.plausible == mf.bound(frame, None, query).plausible
        assert result.plausible[0] < result.plausible[1]
        assert pickle.loads(pickle.dumps(result)).plausible == result.plausible
    known = mf.Knowledge(forbidden=[("w", "*")])
    screening = mf.screen(frame, None, "y=1", knowledge=known, confidence=0.95)
    effects = screening.effects.set_index("treatment")
    assert effects.loc["x", "interval_high"] > effects.loc["x", "plausible_high"] > 0
    assert effects.loc["x", "guaranteed"] == 0
    assert list(screening.bounds) == ["x"]
