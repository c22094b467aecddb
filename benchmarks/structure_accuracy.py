"""Structural Hamming distances of `learn_cpdag` and its peers, on rows of published networks.

    MASKEDNCM_DATA=FOLDER python benchmarks/structure_accuracy.py

Each peer runs on one thread, in a process of its own with a limit on its processor time. The
peers' graphs are kept in benchmarks/results, and are not learned again.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import signal
import time
from pathlib import Path

import maskedncm_fast as mf
from structure_peers import PEERS

NETWORKS = ("alarm", "insurance", "hepar2", "barley")
KEPT = Path(__file__).with_name("results") / "structure_peers"


def sample(network, rows, seed):
    """Rows as whole numbers, and the true class."""
    path = Path(os.environ["MASKEDNCM_DATA"]) / "networks" / f"{network}.bif.gz"
    simulation = mf.simulate(path, tables="network", rows=rows, seed=seed)
    return simulation.data.apply(lambda column: column.cat.codes), simulation.graph


def arcs_of(graph):
    return set(graph.to_networkx().edges)


def distance(arcs, truth):
    """The pairs of nodes whose edge is missing, extra or marked otherwise."""
    return len({frozenset(arc) for arc in arcs ^ arcs_of(truth)})


def peer_distance(arcs, truth):
    """Of the graph as it came or of its equivalence class, whichever is nearer."""
    arcs = set(map(tuple, arcs))
    readings = [arcs]
    with contextlib.suppress(mf.GraphError):
        readings.append(arcs_of(mf.as_graph(sorted(arcs)).cpdag()))
    return min(distance(reading, truth) for reading in readings)


def run_peer(peer, network, options, path):
    learn = PEERS[peer](sample(network, options.rows, options.seed)[0])
    signal.setitimer(signal.ITIMER_PROF, options.limit)
    start = time.process_time()
    arcs = learn()
    path.write_text(json.dumps({"arcs": arcs, "seconds": time.process_time() - start}))


def peer_result(peer, network, options):
    path = KEPT / f"{peer} {network} {options.rows} {options.seed}.json"
    kept = json.loads(path.read_text()) if path.exists() else {"limit": 0}
    if kept.get("limit", options.limit) < options.limit and re.search(options.run, peer):
        process = multiprocessing.Process(target=run_peer, args=(peer, network, options, path))
        process.start()
        process.join()
        if process.exitcode == -signal.SIGPROF:
            path.write_text(json.dumps({"limit": options.limit}))
    return json.loads(path.read_text()) if path.exists() else None


def peer_cell(result, truth):
    if result is None:
        return "no result"
    return peer_distance(result["arcs"], truth) if "arcs" in result else f"over {result['limit']} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=int, default=60, help="processor seconds for each peer")
    parser.add_argument("--run", default="", help="a pattern for the names of the peers to run")
    options = parser.parse_args()
    KEPT.mkdir(parents=True, exist_ok=True)
    samples = {network: sample(network, options.rows, options.seed) for network in NETWORKS}

    def show(learner, cells):
        print(f"| {learner} | {' | '.join(map(str, cells))} |", flush=True)

    show("Learner", [network.capitalize() for network in NETWORKS])
    for peer in PEERS:
        show(peer, [peer_cell(peer_result(peer, n, options), samples[n][1]) for n in NETWORKS])
    for score in ("arc_bic", "bdeu", "bic"):
        learned = [(mf.learn_cpdag(rows, score=score), truth) for rows, truth in samples.values()]
        show(f"`learn_cpdag`, {score}", [distance(arcs_of(own), truth) for own, truth in learned])


if __name__ == "__main__":
    main()
