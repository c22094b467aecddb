import itertools

import networkx as nx
import numpy as np
import pytest

import maskedncm_fast as mf
from maskedncm_fast._core.errors import WarningLog
from maskedncm_fast.effects.adjustment import NoAdjustmentSetError, adjustment_set

pytestmark = pytest.mark.filterwarnings("ignore:The graph has no causal path")


def graph_of(text):
    edges = [edge.split() for edge in text.split(",")]
    kinds = [[(a, b) for a, own, b in edges if own == mark] for mark in ("->", "--", "<->")]
    return mf.Graph({name for a, _, b in edges for name in (a, b)}, *kinds)


def chosen(text, hidden=()):
    graph = graph_of(text)
    return adjustment_set(graph, "t", "y", set(graph.nodes) - set(hidden), WarningLog())


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("x -> t, x -> y, t -> m, m -> y, y -> d", "x"),
        ("t -> y, t <-> c, c <-> y", ""),
        ("t -> y, i -> t, p -> y", "p"),
        ("t -> y, t <-> a, a -> y", "a"),
        ("t -> y, a -> t, a <-> y", "a"),
        ("t -> y, a -> t, a -> c, b -> c, b -> y, c -> y", "bc"),
        ("t -> y, a -- b, a -> t, b -> y, c -> t", "b"),
        ("t -> y, a -> t, t -- m, m -> y, b -> y", "b"),
    ],
)
def test_textbook_graphs(text, want):
    assert chosen(text) == tuple(want)


@pytest.mark.parametrize(
    ("text", "hidden", "message"),
    [
        ("t -> y, t <-> y", "", "t <-> y"),
        ("t -> m, m -> y, t <-> y", "", "t <-> y"),
        ("t -> y, u -> t, u -> y", "u", "t <- u -> y.*Add 'u'"),
        ("t -> y, t -- v, v -> y", "", "t <- v -> y.*orient"),
        ("t -> y, t <-> c, c <-> y, c -> y", "", "t <-> c <-> y"),
    ],
)
def test_it_says_why_no_set_exists(text, hidden, message):
    with pytest.raises(NoAdjustmentSetError, match=message):
        chosen(text, hidden)


def test_a_graph_without_a_causal_path_is_remarked_on():
    with pytest.warns(mf.MaskedNCMWarning, match="no causal path"):
        assert chosen("x -> t, x -> y") == ("x",)


def test_many_undirected_edges_away_from_the_treatment_are_not_enumerated():
    clique = [f"a{i} -- a{j}" for i, j in itertools.combinations(range(14), 2)]
    edges = [*clique, *(f"a{i} -> t" for i in range(14)), "t -> y", "a3 -> y"]
    assert chosen(", ".join(edges)) == ("a3",)


def colliders(arcs, skeleton):
    return {
        (a, middle, b)
        for (a, middle), (b, other) in itertools.permutations(arcs, 2)
        if middle == other and frozenset((a, b)) not in skeleton
    }


def members(graph):
    skeleton = set(map(frozenset, graph.directed + graph.undirected))
    for choice in itertools.product(*[(edge, edge[::-1]) for edge in graph.undirected]):
        arcs = [*graph.directed, *choice]
        same = colliders(arcs, skeleton) == colliders(graph.directed, skeleton)
        if same and nx.is_directed_acyclic_graph(nx.DiGraph(arcs)):
            yield arcs


def unbiased_sets(graph, arcs, sets, rng):
    """The sets whose regression gives the true effect in a linear model with random weights."""
    at = {name: index for index, name in enumerate(graph.nodes)}
    weights, noise = np.zeros((len(at), len(at))), np.diag(rng.uniform(3, 4, len(at)))
    for a, b in arcs:
        weights[at[a], at[b]] = rng.uniform(0.5, 1.5)
    for a, b in graph.bidirected:
        noise[at[a], at[b]] = noise[at[b], at[a]] = rng.uniform(0.3, 0.6)
    total = np.linalg.inv(np.eye(len(at)) - weights)
    covariance = total.T @ noise @ total
    for names in sets:
        given = [at[name] for name in ("t", *names)]
        slope = np.linalg.solve(covariance[np.ix_(given, given)], covariance[given, at["y"]])[0]
        if abs(slope - total[at["t"], at["y"]]) < 1e-10:
            yield names


def random_graph(rng):
    order = list(rng.permutation(list("abcdety"[rng.integers(3) :])))
    if order.index("y") < order.index("t") and rng.random() < 0.9:
        order.reverse()
    pairs = list(itertools.combinations(order, 2))
    density, confounding = rng.uniform(0.2, 0.6), rng.choice([0, 0.1, 0.25])
    dag = mf.Graph(order, [pair for pair in pairs if rng.random() < density])
    free = [edge for edge in dag.cpdag().undirected if rng.random() < 0.9][:6]
    arcs = [arc for arc in dag.directed if tuple(sorted(arc)) not in free]
    return mf.Graph(order, arcs, free, [pair for pair in pairs if rng.random() < confounding])


def test_it_finds_a_valid_set_exactly_when_brute_force_does(graphs=600):
    rng, found = np.random.default_rng(0), 0
    for _ in range(graphs):
        graph = random_graph(rng)
        available = [n for n in sorted(graph.nodes) if n not in "ty" and rng.random() < 0.85]
        valid = [s for size in range(6) for s in itertools.combinations(available, size)]
        for arcs in members(graph):
            valid = list(unbiased_sets(graph, arcs, valid, rng))
        try:
            assert adjustment_set(graph, "t", "y", available, WarningLog()) in valid, str(graph)
            found += 1
        except NoAdjustmentSetError:
            assert not valid, str(graph)
    assert 0.2 < found / graphs < 0.8
