from itertools import pairwise, permutations

import numpy as np
import pytest

from maskedncm_fast.bounds.edge_shares import forward_shares
from maskedncm_fast.graphs.pdag import Pdag


def random_chordal(rng, nodes):
    """Each new node joins part of a clique, so there are bridges and larger blocks."""
    cliques, edges = [[0]], []
    for node in range(1, nodes):
        clique = cliques[rng.integers(len(cliques))]
        joined = rng.choice(clique, rng.integers(len(clique)) + 1, replace=False)
        cliques.append([*joined, node])
        edges += [(str(other), str(node)) for other in joined]
    return Pdag(list(map(str, range(nodes))), (), edges)


@pytest.mark.parametrize("seed", range(30))
def test_shares_equal_those_of_the_listed_members(seed):
    part = random_chordal(np.random.default_rng(seed), 6 + seed % 2)
    edges, members = part.undirected_edges(), set()
    for rank in permutations(range(len(part.names))):
        parents = ({a for a in own if rank[a] < rank[b]} for b, own in enumerate(part.adjacent))
        if all(own - {a} <= part.adjacent[a] for own in parents for a in own):
            members.add(tuple(rank[a] < rank[b] for a, b in edges))
    assert forward_shares(part) == np.mean(list(members), axis=0).tolist()


def test_an_edge_of_a_long_chain_points_away_from_the_source():
    names = list(map(str, range(1000)))
    chain = Pdag(names, (), pairwise(names))
    assert forward_shares(chain) == [before / 1000 for before in range(1, 1000)]
