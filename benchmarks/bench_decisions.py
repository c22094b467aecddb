"""Learning a class against pyAgrum, and resampling against fresh calls."""

import numpy as np
import pytest

import harness
import maskedncm_fast as mf
import structure_peers
from structure_accuracy import arcs_of, distance, peer_distance, sample


# Hepar2 is left to structure_accuracy.py, as pyAgrum takes most of a minute on it.
@pytest.mark.parametrize("network", ["alarm", "insurance", "barley"])
def bench_learn_cpdag(compare, public_data, network):
    frame, truth = sample(network, 10**5, seed=0)
    climb, found = structure_peers.pyagrum("bic", frame, threads=2), []
    with harness.threads(2):
        own = distance(arcs_of(mf.learn_cpdag(frame)), truth)
        compare(
            f"`learn_cpdag` on 10^5 rows of {network.capitalize()}, two threads each",
            lambda: mf.learn_cpdag(frame),
            {"pyAgrum's hill climbing": lambda: found.append(climb())},
            at_least=10,
            rounds=1,
            warm_up=False,
        )
    assert own <= peer_distance(found[0], truth)


@pytest.mark.parametrize("power", [4, 6])
def bench_resampling(benchmark, power):
    simulation = mf.simulate("barley", rows=10**power)
    frame, graph, query = simulation.data, simulation.graph, simulation.truth.query
    rng = np.random.default_rng(0)
    tables = [frame.take(rng.integers(0, len(frame), len(frame))) for _ in range(10)]

    def resampled():
        return mf.bound(frame, graph, query, method="exact", confidence=0.95)

    def fresh():
        return [mf.bound(table, graph, query, method="exact").upper for table in tables]

    uppers = resampled().resamples.ranges[:, 1]
    assert len(uppers) == 200
    assert 0.4 < np.std(fresh(), ddof=1) / uppers.std() < 2
    assert np.mean(fresh()) == pytest.approx(uppers.mean(), abs=1.5 * uppers.std())
    own, others = harness.interleave(benchmark, resampled, {"fresh": fresh}, rounds=5)
    all_fresh = others["fresh"] * len(uppers) / len(tables)
    harness.report(
        f"200 resamples of an exact Barley query on 10^{power} rows, against 200 fresh calls",
        all_fresh / own,
        at_least=20,
        unit="x",
        detail=f"{harness.duration(own)}; fresh calls {harness.duration(all_fresh)}, scaled from "
        "ten, without making their tables",
    )
