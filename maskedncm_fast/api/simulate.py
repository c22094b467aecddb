"""Simulate the papers' data sets, or data from any graph."""

from typing import Any, Literal

from .._core.backend import Backend
from ..inference.query import Query
from ..kernels.choice import choose_run
from ..simulation.job import SimulationOptions, simulate_data
from ..simulation.result import Simulation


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
        name: "barley", "chain", "clique", "square" or "kite"; with hidden causes, "bow",
            "instrument", "frontdoor" or "napkin"; or any graph, or its path. For discovery, "fc",
            or "er(d,e,m)" with d variables, e arcs and m confounded pairs.
        query: What the truth bounds. It may be a counterfactual. The named graphs have a default.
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
    options = SimulationOptions(rows, query, states, dimensions, min_gap, tables, variant, bow_free)
    return simulate_data(name, options, choose_run(backend, device, seed, progress))
