"""How often the 95% interval holds the whole true range when the graph is learned.

    python benchmarks/learned_coverage.py --sets 60
    MASKEDNCM_DATA=FOLDER python benchmarks/learned_coverage.py --designs alarm --sets 100

Every data set has its own network, query and seed, and 500, 2,000, 5,000 or 20,000 rows in turn.
The width is compared with that of the interval for the true class. The time is compared with that
of `learn_cpdag` on the same table. The method's constants were chosen on the designs in TUNED.
"""

import argparse
import os
import time
import warnings
from functools import cache, partial
from pathlib import Path

import networkx as nx
import numpy as np

import class_designs as designs
import maskedncm_fast as mf

ROWS = (500, 2000, 5000, 20_000)


def lift(outcome, state, before, after):
    settings = (", ".join(f"{name}={s}" for name, s in own.items()) for own in (after, before))
    return " - ".join(f"P({outcome}={state} | do({setting}))" for setting in settings)


def random_network(seed, rows, nodes, arcs, states, table, treatments=1):
    """The rows, the true class, a query about an outcome and its causes, and its true range."""
    rng = np.random.default_rng([seed, nodes, arcs, treatments])
    causes = {}
    while not causes:
        parents = designs.random_parents(rng, nodes, arcs, most_parents=3)
        dag = nx.DiGraph(designs.named_arcs(parents, range(nodes)))
        causes = {y: own for y in dag if len(own := sorted(nx.ancestors(dag, y))) >= treatments}
    y = rng.choice(sorted(causes))
    targets = rng.choice(causes[y], treatments, replace=False).tolist()
    tables = designs.random_tables(rng, parents, rng.choice(states, nodes), table)
    names = designs.shuffled_names(rng, nodes)
    data = designs.draw_rows(rng, parents, tables, rows, names)
    graph = mf.Graph(names, designs.named_arcs(parents, names)).cpdag()
    factors = [part for n, own in enumerate(parents) for part in (tables[n], [*own, n])]
    joint = np.einsum(*factors, range(nodes))
    usual = {x: np.argsort(-margin(joint, [x]).ravel())[:2] for x in targets}
    before, after = ({x: own[side] for x, own in usual.items()} for side in (0, 1))
    query = lift(names[y], 1, *({names[x]: s for x, s in own.items()} for own in (before, after)))
    values = []
    for choice in mf.bound(data, graph, query, method="exact").effects["parents"]:
        own = {names.index(x): [names.index(p) for p in given] for x, given in choice.items()}
        values.append(risk(joint, own, after, y) - risk(joint, own, before, y))
    return data, graph, query, (min(values), max(values))


def margin(joint, kept):
    return joint.sum(axis=tuple(set(range(joint.ndim)) - set(kept)), keepdims=True)


def risk(joint, parents, setting, outcome):
    """By the truncated factorisation."""
    cut = joint
    for target, own in parents.items():
        cut = cut * margin(joint, own) / margin(joint, [*own, target])
    states = {**setting, outcome: 1}
    return cut[tuple(states.get(axis, slice(None)) for axis in range(joint.ndim))].sum()


def paper_graph(seed, rows, states):
    name = ("chain", "clique", "square", "kite")[seed // len(ROWS) % 4]
    found = mf.simulate(name, rows=rows, states=states, seed=seed)
    return found.data, found.graph, found.truth.query, (found.truth.lower, found.truth.upper)


@cache
def public_network(name):
    path = Path(os.environ["MASKEDNCM_DATA"]) / "networks" / f"{name}.bif.gz"
    return path, mf.simulate(path, tables="network", rows=5000)


def published(seed, rows, name):
    """An outcome's commonest state, under the two commonest states of a cause within three arcs."""
    rng, (path, sample) = np.random.default_rng(seed), public_network(name)
    reach = dict(nx.all_pairs_shortest_path_length(sample.truth.graph.to_networkx(), cutoff=3))
    varied = [x for x in reach if (sample.data[x].value_counts(normalize=True) > 0.03).sum() > 1]
    pairs = sorted((x, y) for x in varied for y in reach[x] if x != y)
    x, y = pairs[rng.integers(len(pairs))]
    first, second = (repr(state) for state in sample.data[x].value_counts().index[:2])
    query = lift(y, repr(sample.data[y].mode()[0]), {x: first}, {x: second})
    found = mf.simulate(path, tables="network", rows=rows, query=query, seed=seed)
    return found.data, found.graph, query, (found.truth.lower, found.truth.upper)


def network(nodes, arcs, states, table, **rest):
    return partial(random_network, nodes=nodes, arcs=arcs, states=states, table=table, **rest)


TUNED = {
    "8 binary, free tables": network(8, 10, [2], designs.dirichlet_table),
    "8 binary, additive": network(8, 10, [2], designs.logistic_table),
    "8 of 3 states, free tables": network(8, 10, [3], designs.dirichlet_table),
    "8 of 4 states, additive": network(8, 10, [4], designs.logistic_table),
    "The paper's graphs, binary": partial(paper_graph, states=2),
}
FRESH = {
    "6 binary, 9 arcs, additive": network(6, 9, [2], partial(designs.logistic_table, strength=1)),
    "12 binary, 15 arcs, free tables": network(12, 15, [2], designs.dirichlet_table),
    "10 binary, 12 arcs, noisy or": network(10, 12, [2], designs.noisy_or_table),
    "7 of 2 to 5 states, 8 arcs, free tables": network(7, 8, [2, 3, 4, 5], designs.dirichlet_table),
    "7 of 3 to 5 states, 9 arcs, ordinal": network(7, 9, [3, 4, 5], designs.ordinal_table),
    "7 of 2 or 3 states, two treatments": network(
        7, 8, [2, 3], designs.dirichlet_table, treatments=2
    ),
}


def timed(job, *arguments, **options):
    start = time.process_time()
    return job(*arguments, **options), time.process_time() - start


def trial(design, seed):
    data, graph, query, (lower, upper) = design(seed, ROWS[seed % len(ROWS)])
    _, learning = timed(mf.learn_cpdag, data)
    learned, seconds = timed(mf.bound, data, None, query, confidence=0.95)
    known = mf.bound(data, graph, query, confidence=0.95)
    intervals = learned.interval, known.interval
    covered = [low <= lower + 1e-9 and upper <= high + 1e-9 for low, high in intervals]
    return *covered, *np.ptp(intervals, axis=1), seconds, learning


def show(name, trials):
    covered, covered_known, width, width_known, seconds, learning = np.mean(trials, axis=0)
    print(
        f"| {name} | {len(trials)} | {covered:.1%} | {covered_known:.1%} | {width:.3f} "
        f"| {width / width_known:.2f} | {1000 * seconds:.0f} ms | {seconds / learning:.1f} |",
        flush=True,
    )


def main():
    groups = {"fresh": FRESH, "tuned": TUNED}
    groups |= {name: {name.title(): partial(published, name=name)} for name in ("alarm", "barley")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=60, help="for each design")
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--designs", choices=groups, default="fresh")
    options = parser.parse_args()
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    trial(TUNED["8 binary, additive"], 0)  # so that no import is timed
    print("| Design | Sets | Covered | Class known | Width | Over known | Time | Over learning |")
    seeds, everything = range(options.first_seed, options.first_seed + options.sets), []
    for name, design in groups[options.designs].items():
        everything.append([trial(design, seed) for seed in seeds])
        show(name, everything[-1])
    for rows in ROWS:
        is_kept = [ROWS[seed % len(ROWS)] == rows for seed in seeds]
        show(f"{rows:,} rows", np.concatenate(np.array(everything)[:, is_kept]))
    show("All", np.concatenate(everything))


if __name__ == "__main__":
    main()
