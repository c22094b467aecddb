"""The pass that `screen` shares between treatments, against each treatment's own elimination."""

import pickle

import numpy as np
import pandas as pd
import pytest

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.bounds import screen
from maskedncm_fast.bounds.all_treatments import parent_sets, possible_causes

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")


def random_graph(rng, nodes):
    """A class with some arrows of one member added, as knowledge would."""
    graph = brute_force.random_class(rng, nodes, density=rng.uniform(0.3, 0.9))
    member = graph._as_class().extension().named_arcs()
    known = [arc for arc in member if rng.random() < 0.15]
    return mf.Knowledge(required=known).apply(graph)


@pytest.mark.parametrize("seed", range(40))
def test_local_rules_agree_with_closing_the_graph(seed):
    graph = random_graph(np.random.default_rng(seed), 7)
    pdag = graph._as_class()
    for node in range(7):
        want = [sorted(own.parents[node]) for own in pdag.orientations_at([node])]
        assert sorted(map(sorted, parent_sets(pdag, node))) == sorted(want)
        causes = {other for other in range(7) if node in pdag.possible_descendants(other)}
        assert possible_causes(pdag, {node}) == causes


@pytest.mark.parametrize("seed", range(16))
def test_the_shared_pass_gives_each_treatments_own_range(seed, monkeypatch):
    monkeypatch.setattr(screen, "ROWS_PRINTED", 1)
    rng = np.random.default_rng(seed)
    graph, rows = random_graph(rng, 6), (40, 8000)[seed % 2]
    frame = pd.DataFrame(rng.integers((2, 3, 2, 3, 2, 2), size=(rows, 6)), columns=graph.nodes)
    frame["alone"] = rng.integers(2, size=rows)
    graph = mf.Graph(frame.columns, [*graph.directed], graph.undirected)
    found = mf.screen(frame, graph, ["v1", "P(v1=2, v4=0 | alone=1)"][seed // 2 % 2])
    for row in found.effects[found.effects.treatment.isin(list(found.bounds))].itertuples():
        own = found.bounds[row.treatment]
        assert (row.lower, row.upper) == pytest.approx((own.lower, own.upper), abs=1e-9)
        assert row.unsupported_mass >= own.unsupported_mass - 1e-9
        assert row.guaranteed <= max(own.worst_case[0], 0) + 1e-9
        if rows > 40:
            assert row.guaranteed == pytest.approx(max(own.lower, 0), abs=1e-9)


def test_a_long_chain_bounds_only_its_leaders_until_asked(monkeypatch, tmp_path):
    flips = np.random.default_rng(0).random((2000, 30)) < 0.1
    frame = pd.DataFrame(flips.cumsum(axis=1) % 2).add_prefix("v")
    asked, answer = [], mf.bounds.contrasts.answer
    monkeypatch.setattr(mf.bounds.contrasts, "answer", lambda *a: asked.append(a) or answer(*a))
    found = mf.screen(frame, " -> ".join(frame.columns), "v29=1")
    assert str(found) and len(asked) == 20 and len(found.bounds) == 29
    assert list(found.effects.treatment) == [f"v{number}" for number in range(28, -1, -1)]
    found.save(tmp_path / "found.mncm")
    for twin in mf.load(tmp_path / "found.mncm"), pickle.loads(pickle.dumps(found)):
        assert twin.bounds["v0"].lower == pytest.approx(found.effects.lower.iloc[-1])


def test_the_winner_among_idle_treatments_seldom_looks_real():
    graph, held = "a -> y; b -> y; c -> y", 0
    for seed in range(25):
        cells = np.random.default_rng(seed).integers((4, 4, 4, 2), size=(3000, 4))
        found = mf.screen(pd.DataFrame(cells, columns=[*"abcy"]), graph, "y=1", confidence=0.9)
        held += (found.effects.interval_low <= 0).all()
    assert held >= 20 and "hold all at once, at 90%" in str(found)
