import random
from collections import Counter
from itertools import combinations, permutations
from math import factorial

import networkx as nx
import pytest
from scipy.stats import chisquare

import maskedncm_fast as mf
from maskedncm_fast.simulation.networks import barley


def random_class(seed, size):
    """A mostly chordal DAG's class with some of its arrows put back, and the members by trial."""
    generator = random.Random(seed)
    names = generator.sample("abcdefg"[:size], size)
    parents = {names[0]: []}
    for node in names[1:]:
        anchor = generator.choice(list(parents))
        pool = list(parents) if generator.random() < 0.1 else parents[anchor]
        parents[node] = sorted({anchor, *(p for p in pool if generator.random() < 0.75)})
    arcs = [(p, node) for node, own in parents.items() for p in own]
    cpdag = mf.Graph(names, arcs).cpdag()
    drawn = {*cpdag.directed, *(arc for arc in arcs if generator.random() < 0.2 * (seed % 2))}
    graph = mf.Graph(names, drawn, set(arcs) - drawn)

    def colliders(dag):
        pairs = ((a, m, b) for (a, m), (b, k) in permutations(dag, 2) if m == k)
        return {(a, m, b) for a, m, b in pairs if (a, b) not in dag and (b, a) not in dag}

    ranks = ({node: i for i, node in enumerate(order)} for order in permutations(names))
    dags = {frozenset((a, b) if r[a] < r[b] else (b, a) for a, b in arcs) for r in ranks}
    return graph, {dag for dag in dags if drawn <= dag and colliders(dag) == colliders(arcs)}


def test_counts_agree_with_brute_force():
    for seed in range(120):
        graph, members = random_class(seed, 7 if seed < 10 else 6)
        assert graph.count_members() == len(members), graph


@pytest.mark.parametrize("seed", range(8))
def test_draws_are_uniform(seed):
    graph, members = random_class(seed, 6)
    drawn = Counter(frozenset(d.edges) for d in graph.sample_members(15 * len(members), seed=seed))
    assert drawn.keys() == members
    assert len(members) == 1 or chisquare(list(drawn.values())).pvalue > 1e-4


def test_large_classes():
    assert barley().cpdag().count_members() == 96
    assert barley().count_members() == mf.Graph([]).count_members() == 1
    assert mf.Graph(range(40), undirected=combinations(range(40), 2)).count_members() == factorial(
        40
    )
    chain = mf.Graph(range(2000), undirected=nx.path_graph(2000).edges)
    assert chain.count_members() == 2000
    assert chain.has_member(chain.sample_members(1)[0])
    # Without one edge, either of its ends comes last; both do so in 28! of the orientations.
    edges = list(combinations(range(30), 2))[1:]
    nearly = mf.Graph(range(30), undirected=edges)
    assert nearly.count_members() == 2 * factorial(29) - factorial(28)


def test_a_seed_fixes_the_draws_whatever_the_order_of_nodes():
    graph = barley().cpdag()
    turned = mf.Graph(graph.nodes[::-1], graph.directed, graph.undirected)
    first, second, other = (
        [set(dag.edges) for dag in g.sample_members(3, seed=seed)]
        for g, seed in [(graph, 1), (turned, 1), (graph, 2)]
    )
    assert first == second != other


def test_extra_arrows_have_a_limit(monkeypatch):
    arrow, *edges = combinations(range(8), 2)
    graph = mf.Graph(range(8), [arrow], edges)
    assert graph.count_members() == factorial(8) // 2
    monkeypatch.setattr("maskedncm_fast.graphs.members.MOST_SOURCES", 100)
    with pytest.raises(mf.InputError, match=r"cannot be counted.*cpdag\(\)"):
        graph.sample_members(1)
    with pytest.raises(mf.InputError, match="`n` must be"):
        graph.sample_members(-1)
