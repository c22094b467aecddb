"""The shares behind a result's effects, and the edges whose direction would narrow its range."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from ..graphs.graph import Graph
from ..graphs.identification import having_parents, is_identified, part_around, shares_of
from ..graphs.members import UncountableError
from ..graphs.pdag import Pdag
from ..inference.members import ParentSets
from ..inference.query import Query
from .edge_shares import forward_shares

_EDGE_COLUMNS = (
    "a b narrows_at_worst narrows_on_average share_a_to_b "
    "lower_if_a_to_b upper_if_a_to_b lower_if_b_to_a upper_if_b_to_a"
)


# The results of a sweep share one graph. Nothing here changes the Pdag.
_class_of = lru_cache(maxsize=2)(Graph._as_class)


def identifies(graph: Graph, query: Query) -> bool:
    pdag = _class_of(graph)
    return (len(query.terms) == 2 and query.terms[0] == query.terms[1]) or all(
        is_identified(
            pdag,
            {pdag.index[name] for name, _ in term.do},
            {pdag.index[name] for name in term.observed_names},
        )
        for term in query.terms
    )


def shares(graph: Graph, choices: Sequence[ParentSets]) -> tuple[float, ...]:
    """The share of the class with each choice of parents, or NaN where counting costs too much."""
    if not choices[0]:
        return (1.0,) * len(choices)
    part = part_around(_class_of(graph), dict(choices[0]))
    try:
        return tuple(shares_of(part, (having_parents(part, dict(own)) for own in choices)))
    except UncountableError:
        return (math.nan,) * len(choices)


def rank_edges(graph: Graph, values: dict[ParentSets, float]) -> pd.DataFrame:
    """`values` holds the query's value for every joint choice of the targets' parents."""
    pdag, numbers = _class_of(graph), np.array(list(values.values()))
    part = part_around(pdag, dict(next(iter(values))))
    edges = part.undirected_edges()
    # [choice, edge, direction]: whether some member has both.
    fits = np.array(
        [
            [(a not in own.children[b], b not in own.children[a]) for a, b in edges]
            for own in (having_parents(part, dict(choice)) for choice in values)
        ]
    )
    reached = {
        part.names_of(edge): [numbers[fits[:, position, side]] for side in (0, 1)]
        for position, edge in enumerate(edges)
    }
    rows = []
    for component in pdag.undirected_components(range(len(pdag.names))):
        own = part_around(pdag, pdag.names_of(component))
        for edge, share in zip(own.undirected_edges(), _forward_shares(own), strict=True):
            ends = own.names_of(edge)
            forward, backward = reached.get(ends, (numbers, numbers))
            gains = np.ptp(numbers) - np.array([np.ptp(forward), np.ptp(backward)])
            gains[gains < 1e-12] = 0  # two choices with one true value can differ by rounding
            average = float(gains @ [share, 1 - share]) if gains.any() else 0.0
            ranges = forward.min(), forward.max(), backward.min(), backward.max()
            rows.append((*ends, gains.min(), average, share, *ranges))
    rows.sort(key=lambda row: (*(-round(np.nan_to_num(gain), 12) for gain in row[2:4]), row[:2]))
    return pd.DataFrame(rows, columns=_EDGE_COLUMNS.split())


def _forward_shares(part: Pdag) -> list[float]:
    try:
        return forward_shares(part)
    except UncountableError:
        return [math.nan] * len(part.undirected_edges())
