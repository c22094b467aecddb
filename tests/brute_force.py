"""Slow, obvious definitions that share no code with the package."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd

import maskedncm_fast as mf


def colliders(arcs, skeleton):
    return {
        (frozenset((a, b)), middle)
        for (a, middle), (b, other) in itertools.combinations(arcs, 2)
        if middle == other and frozenset((a, b)) not in skeleton
    }


def members(graph):
    """Every DAG with the graph's skeleton and arrows, and no collider beyond those drawn."""
    skeleton = {frozenset(edge) for edge in (*graph.directed, *graph.undirected)}
    drawn = colliders(graph.directed, skeleton)
    found = []
    for choice in itertools.product(*(((a, b), (b, a)) for a, b in graph.undirected)):
        arcs = [*graph.directed, *choice]
        if colliders(arcs, skeleton) == drawn:
            dag = nx.DiGraph(arcs)
            dag.add_nodes_from(graph.nodes)
            if nx.is_directed_acyclic_graph(dag):
                found.append(dag)
    return found


def random_dag(rng, nodes, density=0.5, most_edges=9):
    names = [f"v{i}" for i in rng.permutation(nodes)]
    arcs = [pair for pair in itertools.combinations(names, 2) if rng.random() < density]
    return mf.Graph(sorted(names), [arcs[i] for i in rng.permutation(len(arcs))[:most_edges]])


def random_class(rng, nodes, density=0.5):
    """A CPDAG, half the time with some of one member's arrows added."""
    dag = random_dag(rng, nodes, density)
    cpdag = dag.cpdag()
    share = rng.choice([0, 0.3])
    known = [arc for arc in dag.directed if arc in cpdag.directed or rng.random() < share]
    return mf.Graph(dag.nodes, known, set(dag.directed) - set(known))


def joint_under(frame, dag, do):
    """{states in column order: probability} by the truncated product of frequencies.

    Parent values that were never seen get a uniform row. The second dict leaves out what passes
    through such rows.
    """
    names = list(frame.columns)
    states = {name: sorted(frame[name].unique()) for name in names}
    grid = np.array(list(itertools.product(*([do[n]] if n in do else states[n] for n in names))))
    filled, seen = np.ones(len(grid)), np.ones(len(grid))
    agrees = grid[:, None, :] == frame.to_numpy()[None, :, :]
    for column, name in enumerate(names):
        if name not in do and name in dag:
            same_parents = agrees[:, :, [names.index(p) for p in dag.pred[name]]].all(axis=2)
            total, hits = same_parents.sum(1), (same_parents & agrees[:, :, column]).sum(1)
            filled *= np.where(total, hits / np.maximum(total, 1), 1 / len(states[name]))
            seen *= hits / np.maximum(total, 1)
    cells = list(map(tuple, grid.tolist()))
    return dict(zip(cells, filled, strict=True)), dict(zip(cells, seen, strict=True))


def random_knowledge(rng, graph):
    """Required arcs, forbidden arcs and tiers. They may contradict the graph or each other."""
    edges = [*graph.undirected, *graph.undirected, *graph.directed]

    def some_arcs():
        return [edge[:: rng.choice([1, -1])] for edge in edges if rng.random() < 0.05]

    timed = list(map(str, rng.permutation(graph.nodes)[: rng.integers(0, 4)]))
    return some_arcs(), some_arcs(), [timed[:1], timed[1:]]


def agreeing(dags, required, forbidden, tiers):
    banned = {*forbidden, *itertools.product(tiers[1], tiers[0])}
    return [d for d in dags if set(required) <= set(d.edges) and banned.isdisjoint(d.edges)]


def random_table(rng, nodes, rows):
    dag = random_dag(rng, nodes).to_networkx()
    columns = {}
    for name in nx.topological_sort(dag):
        row = np.zeros(rows, int)
        for parent in dag.pred[name]:
            row = row * 3 + columns[parent]
        table = rng.dirichlet([0.7] * rng.integers(2, 4), row.max() + 1).cumsum(axis=1)
        columns[name] = (rng.random((rows, 1)) > table[row, :-1]).sum(axis=1)
    return pd.DataFrame(columns)
