"""Simulate the papers' data sets, or data from any graph."""

import os
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from .._core.backend import Backend, choose_device
from .._core.errors import (
    InputError,
    WarningLog,
    check_choice,
    check_real,
    check_seed,
    check_whole,
    suggestion,
)
from .._native import resolve_backend
from ..data.discrete.encoding import MOST_STATES
from ..data.discrete.vectors import indexed_states
from ..graphs.convert import as_graph
from ..graphs.graph import Graph
from ..graphs.network import read_network
from ..inference.query import Query
from ..inference.query_text import as_query
from ..simulation import confounded, networks
from ..simulation.discrete import Scenario, network_model, regional_model
from ..simulation.result import Simulation, Truth

NAMES = ("barley", *networks.SMALL_GRAPHS, "fc", "er(4,6,4)", "er(12,50,10)")


def simulate(
    name: Any,
    *,
    rows: int = 10_000,
    query: Query | str | None = None,
    states: int = 2,
    dimensions: int = 1,
    min_gap: float = 0.1,
    tables: Literal["regional", "network"] = "regional",
    variant: Literal["bump", "mix", "published"] = "bump",
    bow_free: bool = False,
    backend: Backend = "auto",
    device: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Simulation:
    """Rows, the graph that a method would be given, and the truth.

    Args:
        name: "barley", "chain", "clique", "square" or "kite"; or any graph, or its path. For
            discovery, "fc", or "er(d,e,m)" with d variables, e arcs and m confounded pairs.
        query: What the truth bounds. The named graphs have the paper's query by default.
        states: Of each variable in the regional canonical model.
        dimensions: Makes each variable outside the query a vector, whose columns are Z[0], Z[1] and
            so on. The paper's wider setting has 8.
        min_gap: Models are drawn until the query is supported, with true bounds this far apart.
        tables: "regional" draws a regional canonical model. "network" takes the states and tables
            of the BIF, XMLBIF, NET or XDSL file that `name` is the path of.
        variant: ER's mechanisms. "published" is the paper's Equation 18; the others are ours.
        bow_free: Keeps ER's confounded pairs apart from its arcs.
        device: Checked, as in every job. Rows are always drawn on the CPU.
    """
    rows, seed = check_whole("rows", rows, 1), check_seed(seed)
    check_choice("tables", tables, ("regional", "network"))
    check_real("states", check_whole("states", states, 2), 2, MOST_STATES // 2)
    if check_whole("dimensions", dimensions, 1) > 1 and (
        tables == "network" or states ** min(dimensions, 64) > MOST_STATES // 2
    ):
        raise InputError(
            f"`dimensions` is {dimensions}, but vectors need tables='regional' and can have "
            f"{MOST_STATES // 2:,} joint states at most. Lower it."
        )
    check_real("min_gap", min_gap, 0, 1)
    choose_device(device)
    chosen, warnings = resolve_backend(backend), WarningLog()
    if confounded.is_named(name):
        if query is not None or (states, dimensions, tables) != (2, 1, "regional"):
            raise InputError(
                f"{name!r} is continuous, so `query`, `states`, `dimensions` and `tables` do not "
                "apply. Leave them out."
            )
        data, true_graph = confounded.draw(name, rows, seed, variant, bow_free)
        return Simulation(name, data, None, Truth(true_graph), seed, tuple(warnings))
    if variant != "bump" or bow_free:
        raise InputError("`variant` and `bow_free` are for 'er(d,e,m)'. Leave them out.")
    asked = None if query is None else as_query(query)
    if tables == "network":
        if not isinstance(name, str | os.PathLike) or name in NAMES:
            raise InputError("tables='network' needs a BIF, XMLBIF, NET or XDSL file's path.")
        network = read_network(name)
        scenario = Scenario.of(network.graph, asked)
        model = network_model(scenario, network, chosen)
    else:
        graph, usual_query = _graph_named(name)
        scenario = Scenario.of(graph, asked or usual_query)
        vectors = _vector_states(graph, scenario.query, states, dimensions)
        sizes = {name: len(vectors[name]) if name in vectors else states for name in graph.nodes}
        model = regional_model(scenario, sizes, min_gap, seed, chosen, progress, warnings)
        model = replace(model, vectors=vectors)
    label = os.path.basename(name) if isinstance(name, str | os.PathLike) else "a graph"
    data, truth = model.sample(rows, seed=seed), scenario.truth(model, seed)
    return Simulation(label, data, scenario.dag_class.graph, truth, seed, tuple(warnings))


def _vector_states(
    graph: Graph, query: Query | None, states: int, dimensions: int
) -> dict[str, pd.DataFrame]:
    scalars = (*query.targets, *query.observed) if query else ()
    wide = [name for name in graph.nodes if dimensions > 1 and name not in scalars]
    return {name: indexed_states(name, states, dimensions) for name in wide}


def _graph_named(name: Any) -> tuple[Graph, Query | None]:
    if isinstance(name, str):
        key = name.lower().removeprefix("3-")
        if key == "barley":
            return networks.barley(), as_query(networks.BARLEY_QUERY)
        if key in networks.SMALL_GRAPHS:
            return networks.small_graph(key), as_query(networks.SMALL_QUERY)
        if not os.path.exists(name):
            raise InputError(
                f"{name!r} is neither a data set nor a file. {suggestion(name, NAMES)}"
            )
    return as_graph(name), None
