"""Learning a class against pyAgrum, resampling against fresh calls, and screening large graphs."""

import numpy as np
import pandas as pd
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


@pytest.mark.parametrize("shape", ["chain", "band", "random"])
def bench_screen_on_ten_times_the_nodes(benchmark, shape):
    (small, few), (large, many) = (screening_case(shape, nodes) for nodes in (50, 500))

    def screen(frame, graph):
        return mf.screen(frame, graph, {frame.columns[-1]: 1})

    found = screen(large, many)
    row = found.effects[found.effects.treatment.isin(list(found.bounds))].iloc[-1]
    assert row.upper == pytest.approx(found.bounds[row.treatment].upper, abs=1e-9)
    own, others = harness.interleave(
        benchmark, lambda: screen(large, many), {"small": lambda: screen(small, few)}, rounds=3
    )
    harness.report(
        f"`screen` on a {shape} graph of 500 nodes, over the time on 50",
        own / others["small"],
        at_most=15,
        unit="x",
        detail=f"{harness.duration(own)} and {harness.duration(others['small'])}, with "
        f"{len(found.bounds)} possible causes of the outcome in the larger",
    )


def screening_case(shape, nodes, rows=5000):
    """Each node has the one before it as a parent, two of the last four, or any two."""
    rng, columns, arcs = np.random.default_rng(0), {}, []
    for node in range(nodes):
        earlier = list(columns)[{"chain": -1, "band": -4, "random": 0}[shape] :]
        parents = rng.permutation(earlier)[:2].tolist()
        log_odds = sum(rng.uniform(1, 2) * (2 * columns[name] - 1) for name in parents)
        columns[f"v{node}"] = 1 * (rng.logistic(size=rows) < log_odds)
        arcs += [(name, f"v{node}") for name in parents]
    return pd.DataFrame(columns), mf.Graph(list(columns), arcs).cpdag()
