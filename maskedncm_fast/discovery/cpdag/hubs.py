"""Takes out the colliders that chance can explain at a node with many neighbours.

Any two of a node's neighbours may look like its parents by chance, and one such collider orients
all its other edges. So the evidence must outweigh the number of pairs that could have been picked.
"""

import math
from itertools import combinations

import numpy as np

from ...kernels.improve_order import Rankings, improve_order
from .parent_pool import Dag, ParentPool, as_matrix
from .subset_scores import SubsetScores

_PRICE = 1.5  # nats, times the logarithm of the number of pairs


def without_chance_colliders(
    dag: Dag, order: np.ndarray, pool: ParentPool, scores: SubsetScores, seed: int
) -> Dag:
    """The best DAG on the same edges once colliders have a price. `dag` follows `order`."""
    is_joined = as_matrix(dag)
    is_joined |= is_joined.T
    edges = {(parent, child) for child, own in enumerate(dag) for parent in own}
    edges |= {(child, parent) for parent, child in edges}
    pairs = [max(math.comb(degree, 2), 1) for degree in is_joined.sum(axis=1).tolist()]
    prices = [round(_PRICE * math.log(count) * scores.unit) for count in pairs]

    def price(node: int, parents: tuple[int, ...]) -> int:
        return 0 if edges.issuperset(combinations(parents, 2)) else prices[node]

    if not (hubs := [node for node, own in enumerate(dag) if price(node, own)]):
        return dag
    # Each edge is paid for being there, so that none is dropped to save a collider's price.
    reward, lists = max(prices), []
    for node, sets in enumerate(pool.sets_among(range(len(dag)), is_joined)):
        priced = [(own, score + reward * len(own) - price(node, own)) for own, score in sets]
        lists.append(sorted(priced, key=lambda found: -found[1]))
    kicks = np.array(hubs, np.int64)
    chosen = improve_order(Rankings.of(lists), order.copy(), kicks, seed, 0, scores.backend)
    every = [own for sets in lists for own, _ in sets]
    return [every[number] for number in chosen.tolist()]
