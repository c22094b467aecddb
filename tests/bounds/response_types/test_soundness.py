"""The truth of random models, found by listing their noise, is never outside the outer range."""

import itertools
import os
from dataclasses import replace

import numpy as np
import pytest

import maskedncm_fast as mf
from maskedncm_fast.bounds.response_types.boxes import box_of
from maskedncm_fast.bounds.response_types.diagram import Diagram
from maskedncm_fast.bounds.response_types.district_tables import DistrictTable
from maskedncm_fast.bounds.response_types.worlds import Event, Worlds
from maskedncm_fast.inference.query import World
from maskedncm_fast.inference.query_text import as_query
from random_models import queries, random_case, random_graph, random_model

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
OUTER_ONLY = mf.ResponseTypesConfig(starts=0, seconds=1)
SEEDS = range(int(os.environ.get("MASKEDNCM_SEEDS", 8)))


def bound(model, query, graph=None, config=OUTER_ONLY, **options):
    table = options.pop("table", model.table())
    return mf.bound(table, graph or model.graph, query, weights="n", config=config, **options)


def holds(b, truth):
    return b.fitted and b.lower - 1e-6 <= truth <= b.upper + 1e-6


@pytest.mark.parametrize("positive", [True, False], ids=["positive", "with zeros"])
@pytest.mark.parametrize("seed", SEEDS)
def test_at_every_budget(seed, positive):
    model, _, query, truth = random_case(5000 + seed, 5, positive)
    full = bound(model, query)
    generated = bound(model, query, config=replace(OUTER_ONLY, most_listed_types=1))
    assert holds(full, truth) and holds(generated, truth)
    if full.sharp and generated.sharp:
        assert (generated.lower, generated.upper) == pytest.approx(
            (full.lower, full.upper), abs=1e-4
        )
    for limit in {"most_cells": 2}, {"most_cells": 64}, {"most_cells": 512}, {"seconds": 0}:
        assert holds(bound(model, query, config=replace(OUTER_ONLY, **limit)), truth)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_monotone_edges_and_experiments(seed):
    rng = np.random.default_rng(seed)
    parents, pairs = random_graph(rng, 4, most_pairs=2)
    arcs = [(parent, name) for name, own in parents.items() for parent in own]
    rising = [arcs[rng.integers(len(arcs))]]
    model = random_model(rng, parents, pairs, rising=rising)
    found = queries(model, rng)
    query, truth = found[rng.choice(list(found))]
    plain, monotone = bound(model, query), bound(model, query, monotone=rising)
    assert holds(monotone, truth)
    assert not plain.sharp or monotone.upper - monotone.lower <= plain.upper - plain.lower + 1e-6

    x, y = rising[0]
    whole = model.table(**{x: 1})
    assert holds(bound(model, query, experiments=[({x: 1}, whole)]), truth)
    try:
        assert holds(bound(model, query, experiments=[({x: 1}, whole[[y, "n"]])]), truth)
    except mf.InputError as error:
        assert "more than one unknown mechanism" in str(error)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_the_true_limit_on_confounding(seed):
    rng = np.random.default_rng(seed)
    parents = {"z": [], "w": [], "x": ["w", "z"], "m": ["x"], "y": ["m", "w", "x"]}
    model = random_model(rng, parents, [("x", "y")] + [("m", "y")] * (seed % 2))
    # Units that share a hidden cause's state are those with the same noise, less x's own.
    hidden, factor = model.noise["x"] % model.hidden_states["x", "y"], 1.0
    for w, z in itertools.product((0, 1), repeat=2):
        treated = model.world(w=w, z=z)["x"]
        chances = np.array([model.mean(treated, hidden == own) for own in set(hidden)])
        ratios = chances / (1 - chances) * (1 / model.mean(treated) - 1)
        factor = max(factor, ratios.max(), 1 / ratios.min())
    truth = model.mean(model.world(x=1)["y"] - model.world(x=0)["y"])
    query = "E[y | do(x=1)] - E[y | do(x=0)]"
    limited, free = bound(model, query, confounding=factor), bound(model, query)
    assert holds(limited, truth)
    assert limited.upper - limited.lower < free.upper - free.lower


@pytest.mark.parametrize("seed", SEEDS)
def test_a_class_is_the_union_of_its_members(seed):
    model, _, query, _ = random_case(6000 + seed, 4)
    graph = replace(replace(model.graph, bidirected=()).cpdag(), bidirected=model.pairs[:1])
    model = random_model(np.random.default_rng(seed), model.parents, model.pairs[:1], model.states)
    drawn = mf.Graph(graph.nodes, graph.directed, graph.undirected).sample_members(200)
    dags = {frozenset(dag.edges) for dag in drawn}
    members = [bound(model, query, mf.Graph(graph.nodes, d, (), graph.bidirected)) for d in dags]
    whole = bound(model, query, graph)
    assert whole.lower == pytest.approx(min(b.lower for b in members), abs=2e-4)
    assert whole.upper == pytest.approx(max(b.upper for b in members), abs=2e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_a_column_left_out_and_by_the_method_that_auto_takes(seed):
    model, _, query, truth = random_case(7000 + seed, 5)
    asked = as_query(query)
    if not asked.is_counterfactual:
        assert holds(bound(model, query, config=None), truth)
    for name in sorted(set(model.parents) - {*asked.targets, *asked.observed})[:2]:
        table = model.table().drop(columns=name)
        declared = bound(model, query, replace(model.graph, latent=[name]), table=table)
        assert holds(declared, truth)
        assert bound(model, query, table=table).lower == pytest.approx(declared.lower, abs=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_floors_and_ceilings_hold_each_cell_of_a_cross_world_table(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, *random_graph(rng, 4), positive=seed % 2)
    diagram = Diagram.projected({n: tuple(p) for n, p in model.parents.items()}, (), model.pairs)
    joint = np.zeros((1, 2, 2, 2, 2))
    np.add.at(joint[0], tuple(model.world().values()), model.weights)

    def floor_of(part):
        whole = diagram.ancestral_district(part.names)
        counts = np.einsum(f"rabcd->r{''.join(whole.scope)}", joint)
        return DistrictTable.counted(whole, counts).reduced(part.names).floor(part)[0]

    worlds = World(), World((("a", 1),))
    events = [Event(name, world, np.ones(2)) for name in "cd" for world in worlds]
    for group in Worlds(diagram).network(events).groups:
        floor, ceiling = box_of(group, diagram, model.states, floor_of)
        for context in itertools.product((0, 1), repeat=len(group.outside)):
            states = dict(zip(group.outside, context, strict=True))
            for copy, inputs in zip(group.copies, group.inputs, strict=True):
                given = (states.get(source, source) for source in inputs)
                states[copy] = model.tables[copy[0]][(model.noise[copy[0]], *given)]
            true = np.zeros(floor[context].shape)
            np.add.at(true, tuple(states[copy] for copy in group.copies), model.weights)
            assert (floor[context] - 1e-9 <= true).all() and (true <= ceiling[context] + 1e-9).all()
