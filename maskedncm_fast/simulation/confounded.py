"""The data sets with hidden confounders: the fork-collider (FC) and random graphs (ER).

Equation numbers are those of "Generative Causal Structure Learning with Dual Latent Spaces and
Annealing".
"""

import itertools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .._core.errors import InputError, check_choice
from ..graphs.graph import Graph

VARIANTS = ("bump", "mix", "published")
_ER = re.compile(r"er[(_ -]*(\d{1,9})[,_ -]+(\d{1,9})[,_ -]+(\d{1,9})[ )]*", re.IGNORECASE)
_MOST_NODES = 2000
Pairs = list[tuple[int, int]]


def _bump(x: np.ndarray) -> np.ndarray:
    return np.exp(-(x**2))


_SHAPES: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    _bump,
    lambda x: np.tanh(2 * x),
    lambda x: np.sin(2 * x),
    np.abs,
    lambda x: np.logaddexp(0, 3 * x),
)


def is_named(name: Any) -> bool:
    """Whether `name` means one of these data sets: "fc", or "er(4,6,4)" in any usual spelling."""
    return isinstance(name, str) and (name.lower() in ("fc", "er") or bool(_ER.fullmatch(name)))


def draw(
    name: str, rows: int, seed: int, variant: str, bow_free: bool
) -> tuple[pd.DataFrame, Graph]:
    if sizes := _ER.fullmatch(name):
        nodes, arcs, confounders = map(int, sizes.groups())
        return erdos_renyi(nodes, arcs, confounders, rows, seed, variant=variant, bow_free=bow_free)
    if name.lower() == "er":
        raise InputError("ER needs its variables, arcs and confounded pairs. Write 'er(4,6,4)'.")
    # Equation 13 is all bumps, as published.
    check_choice("variant", variant, ("bump", "published"))
    return fork_collider(rows, seed)


def fork_collider(rows: int, seed: int) -> tuple[pd.DataFrame, Graph]:
    """Equation 13."""
    u1, u2, *noise = np.random.default_rng(seed).standard_normal((7, rows))
    first, second, fork = (math.sqrt(6) * _bump(cause) for cause in (u1, u2, noise[0]))
    columns = [
        noise[0],
        first + 0.1 * noise[1],
        first + second + 0.2 * noise[2],
        second + fork + 0.1 * noise[3],
        fork + 0.1 * noise[4],
    ]
    return _named(np.array(columns), [(0, 3), (0, 4)], [(1, 2), (2, 3)])


def erdos_renyi(
    nodes: int,
    arcs: int,
    confounders: int,
    rows: int,
    seed: int,
    *,
    variant: str = "bump",
    bow_free: bool = False,
) -> tuple[pd.DataFrame, Graph]:
    """ER(nodes, arcs, confounders), in a random causal order.

    "bump" and "mix" have exactly that many edges, with effects well above the noise: exp(-x^2)
    everywhere, or one of five shapes for each edge. "published" is Equation 18 with exp(-x^2) for
    its unnamed f and g. It draws cycles, so its arcs are turned to follow the order.
    """
    check_choice("variant", variant, VARIANTS)
    if not 2 <= nodes <= _MOST_NODES:
        raise InputError(f"ER takes 2 to {_MOST_NODES:,} variables, not {nodes:,}.")
    pairs = math.comb(nodes, 2)
    needed = arcs + confounders if bow_free else max(arcs, confounders)
    if needed > pairs:
        raise InputError(
            f"ER({nodes},{arcs},{confounders}) needs {needed} pairs of variables, but {nodes} "
            f"variables have only {pairs}. Ask for fewer edges or more variables."
        )
    random = np.random.default_rng(seed)
    order = random.permutation(nodes).tolist()
    published = variant == "published"
    directed, bidirected = _draw_edges(random, order, arcs, confounders, published, bow_free)

    def effect(cause: np.ndarray) -> np.ndarray:
        if published:
            return _bump(cause)
        weight = random.choice([-1, 1]) * random.uniform(1, 2)
        if variant == "bump":
            return weight * _bump(cause)
        return weight / 3 * _standardised(_SHAPES[random.integers(len(_SHAPES))](cause))

    values = random.standard_normal((nodes, rows))
    values *= 0.1 if published else random.uniform(0.2, 0.4, (nodes, 1))
    for pair in bidirected:
        hidden = random.normal(0, 0.1 if published else 1, rows)
        for node in pair:
            values[node] += effect(hidden)
    # Arcs are listed by their cause's place in the order, so each cause is complete when read.
    for cause, group in itertools.groupby(directed, key=lambda arc: arc[0]):
        parent = values[cause] if published else _standardised(values[cause])
        for _, child in group:
            values[child] += effect(parent)
    return _named(values, directed, bidirected)


def _draw_edges(
    random: np.random.Generator,
    order: list[int],
    arcs: int,
    confounders: int,
    published: bool,
    bow_free: bool,
) -> tuple[Pairs, Pairs]:
    pairs = list(itertools.combinations(order, 2))
    if published:
        ordered_pairs = 2 * len(pairs)
        has_arc = random.random((2, len(pairs))).min(axis=0) < arcs / ordered_pairs
        is_confounded = random.random(len(pairs)) < confounders / ordered_pairs
        is_confounded &= ~(has_arc & bow_free)
    else:
        has_arc, is_confounded = np.zeros((2, len(pairs)), dtype=bool)
        has_arc[random.choice(len(pairs), arcs, replace=False)] = True
        free = np.flatnonzero(~(has_arc & bow_free))
        is_confounded[random.choice(free, confounders, replace=False)] = True
    return list(itertools.compress(pairs, has_arc)), list(itertools.compress(pairs, is_confounded))


def _standardised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / (x.std() or 1.0)


def _named(values: np.ndarray, directed: Pairs, bidirected: Pairs) -> tuple[pd.DataFrame, Graph]:
    names = [f"x{number}" for number in range(1, len(values) + 1)]
    graph = Graph(
        names,
        directed=[(names[a], names[b]) for a, b in directed],
        bidirected=[(names[a], names[b]) for a, b in bidirected],
    )
    return pd.DataFrame(values.T, columns=names, copy=False), graph
