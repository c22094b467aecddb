"""Tables drawn from known graphs, for measuring how often `check` rejects."""

import itertools

import numpy as np
import pandas as pd

import maskedncm_fast as mf


def random_arcs(rng, nodes, most_parents=3):
    names = [f"v{i}" for i in rng.permutation(nodes)]
    arcs = []
    for place, name in enumerate(names):
        count = min(place, rng.integers(most_parents + 1))
        arcs += [(names[parent], name) for parent in rng.choice(place, count, replace=False)]
    return names, arcs


def draw(rng, names, arcs, rows, states=(2, 4), concentration=1.0, extra=None, clusters=None):
    """Rows from Dirichlet tables. `names` is in causal order.

    The `extra` arc moves 0.1 of its head's probability from the last state to the first, wherever
    its tail is in the upper half of its states. The rows of a cluster share half of their noise.
    """
    sizes = dict(zip(names, rng.integers(states[0], states[1] + 1, len(names)), strict=True))
    columns = {}
    for name in names:
        cell, cells = np.zeros(rows, int), 1
        for parent in (a for a, b in arcs if b == name):
            cell, cells = cell * sizes[parent] + columns[parent], cells * sizes[parent]
        chances = rng.dirichlet([concentration] * sizes[name], cells)[cell]
        if extra and extra[1] == name:
            is_upper = columns[extra[0]] >= sizes[extra[0]] // 2
            chances *= 0.9
            chances[np.arange(rows), np.where(is_upper, 0, -1)] += 0.1
        noise = rng.random(rows)
        if clusters is not None:
            noise = np.where(rng.random(rows) < 0.5, noise, rng.random(rows)[clusters])
        columns[name] = (noise[:, None] > chances.cumsum(1)[:, :-1]).sum(1)
    return pd.DataFrame(columns)


def case(
    seed, nodes=8, rows=5000, most_parents=3, lacks_edge=False, hidden=0, design=None, **tables
):
    """(data, graph, options of `check`, the arc that the graph lacks or None)."""
    rng, free = np.random.default_rng([seed, nodes, rows]), []
    while not free:
        names, arcs = random_arcs(rng, nodes, most_parents)
        free = [pair for pair in itertools.combinations(names, 2) if pair not in arcs]
    extra = free[rng.integers(len(free))] if lacks_edge else None
    clusters = np.arange(rows) // 25 if design == "cluster" else None
    drawn = rows * (3 if design == "sampling_weights" else 1)
    data = draw(rng, names, arcs, drawn, extra=extra, clusters=clusters, **tables)
    options = {} if clusters is None else {"cluster": clusters}
    if design == "sampling_weights":
        # Selection on two variables makes them dependent, unless the weights undo it.
        chance = np.where((data["v0"] > 0) == (data["v1"] > 0), 0.5, 0.17)
        is_kept = rng.random(drawn) < chance
        data, options = data[is_kept], {design: 1 / chance[is_kept]}
    latent = names[:hidden]
    return data.drop(columns=latent), mf.Graph(names, arcs, latent=latent), options, extra
