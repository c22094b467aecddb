import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.simulation.networks import barley

generators = st.integers(0, 2**32).map(np.random.default_rng)


def shared_arcs(dags):
    return set.intersection(*(set(dag.edges) for dag in dags))


@settings(max_examples=150)
@given(generators)
def test_any_partly_directed_graph_is_accepted_and_closed_as_brute_force_says(rng):
    dag = brute_force.random_dag(rng, 6, 0.6)
    kept = [arc for arc in dag.directed if rng.random() < 0.4]
    graph = mf.Graph(dag.nodes, kept, set(dag.directed) - set(kept))
    members = brute_force.members(graph)
    if not members:
        with pytest.raises(mf.GraphError, match="No DAG extends"):
            graph.closure()
        return
    assert set(graph.closure().directed) == shared_arcs(members)
    assert set(graph.member().edges) in [set(member.edges) for member in members]


@given(generators)
def test_cpdag_and_membership_agree_with_the_definition(rng):
    dag = brute_force.random_dag(rng, 5, 0.6, most_edges=7)
    skeleton = {frozenset(arc) for arc in dag.directed}
    own = brute_force.colliders(dag.directed, skeleton)
    cpdag, equivalent = dag.cpdag(), []
    for flips in np.ndindex(*[2] * len(skeleton)):
        arcs = [arc[::-1] if flip else arc for arc, flip in zip(dag.directed, flips, strict=True)]
        other = nx.DiGraph(arcs)
        other.add_nodes_from(dag.nodes)
        same = nx.is_directed_acyclic_graph(other) and brute_force.colliders(arcs, skeleton) == own
        assert cpdag.has_member(other) == same
        equivalent += [other] * same
    assert set(cpdag.directed) == shared_arcs(equivalent)


@settings(max_examples=150)
@given(generators, st.integers(1, 3))
def test_joint_parent_sets_are_those_of_the_members(rng, count):
    graph = brute_force.random_class(rng, 6, 0.7)
    targets = list(rng.choice(graph.nodes, count, replace=False))
    found = [tuple(sets[t] for t in targets) for sets in graph.parent_sets(targets)]
    members = brute_force.members(graph)
    assert sorted(found) == sorted(
        {tuple(tuple(sorted(m.pred[t])) for t in targets) for m in members}
    )


def test_two_targets_cannot_both_point_into_their_middle():
    graph = mf.Graph(list("amb"), undirected=[("a", "m"), ("m", "b")])
    assert len(graph.parent_sets(["a", "b"])) == 3
    assert {"a": (), "b": ()} not in graph.parent_sets(["a", "b"])


def test_barley_has_its_known_class():
    cpdag = barley().cpdag()
    assert (len(cpdag.nodes), len(barley().directed)) == (48, 84)
    assert len(brute_force.members(cpdag)) == 96
    assert len(cpdag.parent_sets(["sort", "saatid"])) == 12


def test_the_error_for_a_chordless_square_names_only_its_edges():
    square = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a")]
    graph = mf.Graph(list("abcdez"), [("e", "z")], [*square, ("e", "a")])
    with pytest.raises(mf.GraphError, match="orient a -- b, a -- d, b -- c, c -- d makes"):
        graph.closure()


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ({"directed": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle a -> b -> c -> a"),
        ({"directed": [("a", "a")]}, "a -> a"),
        ({"directed": [("a", "bb")]}, "Did you mean 'b'"),
        ({"directed": [("a", "b")], "undirected": [("b", "a")]}, "both an arrow"),
        ({"undirected": ["ab"]}, "as a pair"),
    ],
)
def test_malformed_graphs_are_refused(edges, message):
    with pytest.raises(mf.GraphError, match=message):
        mf.Graph(list("abc"), **edges)
