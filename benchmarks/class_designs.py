"""Random discrete networks, for the benchmarks of learned classes."""

import numpy as np
import pandas as pd


def random_parents(rng, nodes, arcs, most_parents=4):
    """Each node's parents. The nodes are numbered in a causal order."""
    parents = [set() for _ in range(nodes)]
    while sum(map(len, parents)) < arcs:
        cause, effect = sorted(rng.choice(nodes, 2, replace=False).tolist())
        if len(parents[effect]) < most_parents:
            parents[effect].add(cause)
    return [tuple(sorted(own)) for own in parents]


def dirichlet_table(rng, shape):
    """Every row is drawn apart, so the causes interact freely."""
    return rng.dirichlet(np.ones(shape[-1]), shape[:-1])


def logistic_table(rng, shape, strength=0.7):
    """Each cause adds to the log odds, and some add very little."""
    logits = rng.normal(0, 0.3, shape[-1]) + np.zeros(shape)
    for axis, size in enumerate(shape[:-1]):
        effect = rng.normal(0, strength, (size, shape[-1]))
        others = [other for other in range(len(shape) - 1) if other != axis]
        logits += np.expand_dims(effect - effect.mean(axis=0), others)
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def noisy_or_table(rng, shape):
    """Each binary cause that is present may set off the effect."""
    spared = rng.uniform(0.6, 0.9) * np.ones(shape[:-1])
    for is_present in np.indices(shape[:-1]):
        spared *= rng.uniform(0.3, 1) ** is_present
    return np.stack([spared, 1 - spared], axis=-1)


def ordinal_table(rng, shape):
    """A sum of the causes' ranks with logistic noise, cut into states."""
    mean = np.zeros(shape[:-1])
    for rank, size in zip(np.indices(shape[:-1]), shape[:-1], strict=True):
        mean += rng.normal(0, 2) * (rank / (size - 1) - 0.5)
    below = 1 / (1 + np.exp(mean[..., None] - np.linspace(-1.3, 1.3, shape[-1] - 1)))
    return np.diff(below, axis=-1, prepend=0, append=1)


def random_tables(rng, parents, sizes, table=dirichlet_table):
    return [table(rng, [sizes[n] for n in (*own, node)]) for node, own in enumerate(parents)]


def draw_rows(rng, parents, tables, rows, names):
    codes = []
    for own, table in zip(parents, tables, strict=True):
        limits = table.cumsum(axis=-1)[tuple(codes[parent] for parent in own)][..., :-1]
        codes.append((rng.random((rows, 1)) > limits).sum(axis=1).astype(np.uint8))
    return pd.DataFrame(dict(zip(names, codes, strict=True)))


def shuffled_names(rng, nodes):
    """Names that say nothing about the causal order."""
    return [f"v{number}" for number in rng.permutation(nodes)]


def named_arcs(parents, names):
    return [(names[parent], names[node]) for node, own in enumerate(parents) for parent in own]


def wide_table(columns, rows, seed, most_states=3, table=dirichlet_table):
    """Rows from a network with three arcs for every two nodes, and its arcs."""
    rng = np.random.default_rng(seed)
    parents, names = random_parents(rng, columns, 3 * columns // 2), shuffled_names(rng, columns)
    tables = random_tables(rng, parents, rng.integers(2, most_states + 1, columns), table)
    return draw_rows(rng, parents, tables, rows, names), named_arcs(parents, names)
