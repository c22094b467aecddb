import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.bounds.counted.order_policy import OrderPolicy

generators = st.integers(0, 2**32).map(np.random.default_rng)


def policy_of(graph, rng, only_members=True):
    pdag = graph._as_class()
    policy = OrderPolicy(pdag, range(len(pdag.names)), only_members)
    policy.scores = rng.normal(0, 0.2, len(pdag.names))
    return pdag, policy


@given(generators)
def test_orders_reach_exactly_the_members(rng):
    graph = brute_force.random_class(rng, 5, 0.5)
    pdag, policy = policy_of(graph, rng)
    members = {frozenset(dag.edges) for dag in brute_force.members(graph)}
    reached = set()
    for _ in range(30 * len(members)):
        rank = {pdag.names[node]: i for i, node in enumerate(policy.draw(rng).order)}
        arcs = [tuple(sorted(edge, key=rank.get)) for edge in pdag.named_undirected()]
        reached.add(frozenset([*pdag.named_arcs(), *arcs]))
    assert reached == members


@pytest.mark.parametrize("only_members", [True, False])
def test_log_probabilities_and_their_gradients_are_exact(only_members):
    rng = np.random.default_rng(0)
    _, policy = policy_of(mf.simulate("kite", rows=1).graph, rng, only_members)
    draws = [policy.draw(rng) for _ in range(6000)]
    probability = {tuple(draw.order): math.exp(draw.log_probability) for draw in draws}
    assert sum(probability.values()) == pytest.approx(1)
    for order, seen in pd.Series([tuple(draw.order) for draw in draws]).value_counts().items():
        assert seen / 6000 == pytest.approx(probability[order], abs=0.015)

    before = policy.draw(np.random.default_rng(1))
    policy.scores[before.order[1]] += 1e-6
    slope = (policy.draw(np.random.default_rng(1)).log_probability - before.log_probability) / 1e-6
    assert slope == pytest.approx(before.gradient[before.order[1]], abs=1e-5)


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
@pytest.mark.parametrize("preset", ["default", "paper"])
@given(rng=generators)
def test_the_search_returns_members_within_the_exact_range(preset, rng):
    graph = brute_force.random_class(rng, 5, 0.6)
    frame = pd.DataFrame(rng.integers(0, 2, (300, 5)).cumsum(1) % 2, columns=graph.nodes)
    y, x = rng.permutation(graph.nodes)[:2]
    query, config = mf.Query({y: 1}, do={x: 0}), mf.ExactConfig.preset(preset, policy_iterations=8)
    found = mf.bound(frame, graph, query, method="exact", search="policy", config=config)
    exact = mf.bound(frame, graph, query, method="exact")
    assert not found.complete and found.search == "policy"
    assert graph.has_member(found.lower_dag) and graph.has_member(found.upper_dag)
    assert exact.lower - 1e-12 <= found.lower <= found.upper <= exact.upper + 1e-12
    assert found.worst_case == pytest.approx(exact.worst_case)


@pytest.mark.parametrize("orders", ["members", "any"])
def test_the_policies_alone_learn_each_extreme(orders):
    chain = mf.simulate("chain", rows=5000)
    config = mf.ExactConfig(finalists=0, orders=orders)
    found = mf.bound(chain.data, chain.graph, chain.truth.query, search="policy", config=config)
    exact = mf.bound(chain.data, chain.graph, chain.truth.query)
    assert (found.lower, found.upper) == pytest.approx((exact.lower, exact.upper))
    assert found.history["upper"][-1] > found.history["lower"][-1]


def test_the_policy_takes_over_when_parent_sets_are_too_many():
    names = [f"v{i}" for i in range(7)]
    clique = mf.simulate(mf.Graph(names, undirected=itertools.combinations(names, 2)), rows=50_000)
    arguments = (clique.data, clique.graph, "P(v0=1 | do(v1=0))")
    found = mf.bound(*arguments, method="exact", config=mf.ExactConfig(most_parent_sets=20))
    exact = mf.bound(*arguments, method="exact")
    assert (found.search, found.complete, len(exact.effects)) == ("policy", False, 64)
    assert (found.lower, found.upper) == pytest.approx((exact.lower, exact.upper), abs=0.005)


def test_the_counts_lead_a_networks_search_to_members_that_its_policy_missed():
    names = [f"v{i}" for i in range(7)]
    clique = mf.simulate(mf.Graph(names, undirected=itertools.combinations(names, 2)), rows=50_000)
    arguments = (clique.data, clique.graph, "P(v0=1 | do(v1=0))")
    config = mf.AttentionConfig(policy_iterations=1, orders_per_iteration=1)
    found = mf.bound(*arguments, method="attention", search="policy", config=config)
    exact = mf.bound(*arguments, method="exact")
    assert (found.lower, found.upper) == pytest.approx((exact.lower, exact.upper), abs=0.005)
