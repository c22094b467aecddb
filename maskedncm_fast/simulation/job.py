"""From `simulate`'s options to its result."""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd

from .._core.errors import (
    InputError,
    WarningLog,
    check_choice,
    check_real,
    check_whole,
    suggestion,
)
from .._core.run import Run
from ..data.discrete.encoding import MOST_STATES
from ..data.discrete.vectors import indexed_states
from ..graphs.convert import as_graph
from ..graphs.graph import Graph
from ..graphs.network import read_network
from ..inference.query import Query
from ..inference.query_text import as_query
from . import confounded, networks
from .discrete import Scenario, network_model, regional_model
from .result import Simulation, Truth

NAMES = (
    "barley",
    *networks.SMALL_GRAPHS,
    *networks.CONFOUNDED_GRAPHS,
    "fc",
    "er(4,6,4)",
    "er(12,50,10)",
)
_HIDDEN_STATES = 4


@dataclass(frozen=True)
class SimulationOptions:
    """`simulate` explains each."""

    rows: int
    query: Query | str | None
    states: int
    dimensions: int
    min_gap: float
    tables: Literal["regional", "network"]
    variant: Literal["bump", "mix", "published"]
    bow_free: bool

    def __post_init__(self) -> None:
        check_whole("rows", self.rows, 1)
        check_choice("tables", self.tables, ("regional", "network"))
        check_real("states", check_whole("states", self.states, 2), 2, MOST_STATES // 2)
        if check_whole("dimensions", self.dimensions, 1) > 1 and (
            self.tables == "network" or self.states ** min(self.dimensions, 64) > MOST_STATES // 2
        ):
            raise InputError(
                f"`dimensions` is {self.dimensions}, but vectors need tables='regional' and can "
                f"have {MOST_STATES // 2:,} joint states at most. Lower it."
            )
        check_real("min_gap", self.min_gap, 0, 1)


def simulate_data(name: Any, options: SimulationOptions, run: Run) -> Simulation:
    if confounded.is_named(name):
        return _continuous(name, options, run.seed)
    if options.variant != "bump" or options.bow_free:
        raise InputError("`variant` and `bow_free` are for 'er(d,e,m)'. Leave them out.")
    asked, warnings = None if options.query is None else as_query(options.query), WarningLog()
    if options.tables == "network":
        if not isinstance(name, str | os.PathLike) or name in NAMES:
            raise InputError("tables='network' reads a BIF file. Give its path as the name.")
        network = read_network(name)
        scenario = _scenario(network.graph, asked)
        model = network_model(scenario, network, run.backend)
    else:
        graph, usual_query = _graph_named(name)
        scenario = _scenario(graph, asked or usual_query)
        vectors = _vector_states(graph, scenario.query, options.states, options.dimensions)
        sizes = dict.fromkeys(scenario.dag, options.states) | {
            n: len(v) for n, v in vectors.items()
        }
        sizes |= dict.fromkeys(scenario.hidden, _HIDDEN_STATES)
        settings = options.min_gap, run.seed, run.backend, run.progress, warnings
        model = replace(regional_model(scenario, sizes, *settings), vectors=vectors)
    label = os.path.basename(name) if isinstance(name, str | os.PathLike) else "a graph"
    data = model.sample(int(options.rows), seed=run.seed)
    data = data.drop(columns=list(scenario.hidden)) if scenario.hidden else data
    truth = scenario.truth(model, run.seed, warnings)
    return Simulation(label, data, scenario.graph, truth, run.seed, tuple(warnings))


def _continuous(name: str, options: SimulationOptions, seed: int) -> Simulation:
    given = options.query, options.states, options.dimensions, options.tables
    if given != (None, 2, 1, "regional"):
        raise InputError(
            f"{name!r} is continuous, so `query`, `states`, `dimensions` and `tables` do not "
            "apply. Leave them out."
        )
    data, graph = confounded.draw(name, int(options.rows), seed, options.variant, options.bow_free)
    return Simulation(name, data, None, Truth(graph), seed)


def _scenario(graph: Graph, query: Query | None) -> Scenario:
    if not (graph.bidirected or graph.latent or (query and query.is_counterfactual)):
        return Scenario.of(graph, query)
    from .hidden import HiddenScenario  # only now, as it imports the solver of linear programs

    return HiddenScenario.of(graph, query)


def _vector_states(
    graph: Graph, query: Query | None, states: int, dimensions: int
) -> dict[str, pd.DataFrame]:
    scalars = (*query.targets, *query.observed) if query else ()
    wide = [
        name for name in graph.nodes if dimensions > 1 and name not in (*scalars, *graph.latent)
    ]
    return {name: indexed_states(name, states, dimensions) for name in wide}


def _graph_named(name: Any) -> tuple[Graph, Query | None]:
    if isinstance(name, str):
        key = name.lower().removeprefix("3-")
        if key == "barley":
            return networks.barley(), as_query(networks.BARLEY_QUERY)
        if key in networks.SMALL_GRAPHS:
            return networks.small_graph(key), as_query(networks.SMALL_QUERY)
        if key in networks.CONFOUNDED_GRAPHS and not os.path.exists(name):
            return networks.confounded_graph(key), as_query(networks.EFFECT_QUERY)
        if not os.path.exists(name) and not any(mark in name for mark in ("->", "<-", " -- ")):
            raise InputError(
                f"{name!r} is neither a data set nor a file. {suggestion(name, NAMES)}"
            )
    return as_graph(name), None
