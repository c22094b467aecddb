"""Data that `discover`'s own generator does not make. Each case maps a seed to (table, graph)."""

import itertools
import json
import os
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import maskedncm_fast as mf

SKEWED = {
    "exponential": lambda random, rows: random.exponential(size=rows),
    "Gumbel": lambda random, rows: random.gumbel(size=rows),
    "log-normal": lambda random, rows: random.lognormal(size=rows),
    "chi-squared": lambda random, rows: random.chisquare(3, size=rows),
}
NOISES = {
    **SKEWED,
    "Gaussian": lambda random, rows: random.normal(size=rows),
    "uniform": lambda random, rows: random.uniform(-2, 2, size=rows),
    "Laplace": lambda random, rows: random.laplace(size=rows),
}


def _folder():
    return Path(os.environ["MASKEDNCM_DATA"], "discovery")


def _weights(random, shape):
    return random.choice([-1, 1], shape) * random.uniform(0.5, 2, shape)


def _standard(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def linear(random, causes, noise):
    return causes @ _weights(random, causes.shape[1]) + noise


def perceptron(random, causes, noise):
    """One layer of 100 sigmoids, as in "Learning Sparse Nonparametric DAGs"."""
    hidden = 1 / (1 + np.exp(-causes @ _weights(random, (causes.shape[1], 100))))
    return hidden @ _weights(random, 100) + noise


def uneven(random, causes, noise):
    weights = _weights(random, (2, causes.shape[1]))
    scale = np.exp(np.tanh(_standard(causes) @ weights[1] / 2))
    return _standard(causes) @ weights[0] + scale * noise


def simulated(seed, *, nodes, arcs, rows, mechanism=linear, noise="Gaussian", hidden=0):
    """A random DAG, and `hidden` other pairs that share a cause. `noise` may be a list."""
    random = np.random.default_rng([seed, nodes, arcs])
    kinds = [noise] if isinstance(noise, str) else list(noise)
    pairs = list(itertools.combinations(range(nodes), 2))
    chosen = [pairs[k] for k in random.choice(len(pairs), arcs + hidden, replace=False)]
    draws = np.column_stack(
        [NOISES[random.choice(kinds)](random, rows) for _ in range(nodes + hidden)]
    )
    values = draws[:, :nodes]
    for place, pair in enumerate(chosen[arcs:]):
        values[:, pair] += np.outer(draws[:, nodes + place], _weights(random, 2))
    for child in range(nodes):
        if parents := [a for a, b in chosen[:arcs] if b == child]:
            values[:, child] = mechanism(random, values[:, parents], values[:, child])
    names = [f"v{number:03}" for number in random.permutation(nodes)]
    named = [(names[a], names[b]) for a, b in chosen]
    graph = mf.Graph(sorted(names), directed=named[:arcs], bidirected=named[arcs:])
    is_gaussian = mechanism is linear and kinds == ["Gaussian"] and not hidden
    table = pd.DataFrame(_standard(values), columns=names)[sorted(names)]
    return table, graph.cpdag() if is_gaussian else graph


def stored(name, seed):
    """A table and its graph. Those of GraN-DAG have five replicates."""
    stem = name if name == "light_tunnel" else f"grandag/{name}_{seed % 5 + 1}"
    table = pd.read_csv(_folder() / f"{stem}.csv.gz")
    return _standard(table), mf.read_graph(_folder() / f"{stem}.txt")


def ecoli(seed, rows=1000):
    network, random = (
        json.loads((_folder() / "ecoli70.json").read_text()),
        np.random.default_rng(seed),
    )
    graph, columns = mf.Graph(network["nodes"], map(tuple, network["arcs"])), {}
    for name in nx.lexicographical_topological_sort(graph.to_networkx()):
        own = network["cpds"][name]
        mean = sum(own["coefficients"][parent][0] * columns[parent] for parent in own["parents"])
        columns[name] = mean + random.normal(0, own["variance"][0] ** 0.5, rows)
    return _standard(pd.DataFrame(columns)[network["nodes"]]), graph.cpdag()


def cause_effect_pairs():
    """Each pair's weight, table and graph. The cause is the first column in half of them."""
    for number, rows in pd.read_csv(_folder() / "cause_effect_pairs.csv.gz").groupby("pair"):
        names = ("a", "b") if number % 2 else ("b", "a")
        table = _standard(rows[["cause", "effect"]]).set_axis(names, axis=1)[["a", "b"]]
        yield rows["weight"].iloc[0], table.reset_index(drop=True), mf.Graph(["a", "b"], [names])


def marks(graph):
    """Each joined pair's edges."""
    found = {}
    for kind in ("directed", "undirected", "bidirected"):
        for pair in getattr(graph, kind):
            found.setdefault(frozenset(pair), set()).add(pair if kind == "directed" else kind)
    return found


def distance(graph, truth):
    """The structural Hamming distance: the pairs with any wrong mark."""
    own, true = marks(graph), marks(truth)
    return sum(own.get(pair) != true.get(pair) for pair in own.keys() | true.keys())


def f1(found, true):
    return 2 * len({*found} & {*true}) / max(len(found) + len(true), 1)


_twenty = partial(simulated, nodes=20, arcs=40, rows=1000)
_ten = partial(simulated, nodes=10, arcs=15, hidden=3, rows=5000)
CASES = {
    "Linear, skewed": partial(_twenty, noise=SKEWED),
    "Linear, skewed, 10,000 rows": partial(_twenty, noise=SKEWED, rows=10_000),
    **{name: partial(stored, name) for name in ("gp20", "pnlgp", "pnlmult", "gp10dense")},
    "The light tunnel": partial(stored, "light_tunnel"),
    "Perceptrons": partial(_twenty, mechanism=perceptron),
    "Uneven noise": partial(_twenty, mechanism=uneven),
    "Linear Gaussian, 50 nodes": partial(simulated, nodes=50, arcs=200, rows=1000),
    "ecoli70": ecoli,
    "Hidden causes, exponential": partial(_ten, noise="exponential"),
    "Hidden causes, mixed": partial(_ten, noise=[*SKEWED, "uniform", "Laplace"]),
    "300 columns": partial(simulated, nodes=300, arcs=300, rows=5000),
}
