"""Test a graph against a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._core.backend import Backend
from .._core.errors import check_real
from ..checking.job import check_graph
from ..checking.result import GraphCheck
from ..data.options import Missing, TableOptions
from ..graphs.draft import Names
from ..graphs.job_input import graph_for, settled_names
from ..kernels.choice import choose_run


def check(
    data: Any,
    graph: Any,
    *,
    significance: float = 0.05,
    sampling_weights: Any = None,
    cluster: Any = None,
    names: Names = None,
    convention: str | None = None,
    weights: Any = None,
    missing: Missing = "error",
    na_values: Any = None,
    bins: Any = None,
    vectors: Mapping[str, Sequence[str]] | None = None,
    backend: Backend = "auto",
    device: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> GraphCheck:
    """Test the conditional independences that `graph` implies.

    Args:
        data: A table, or its path. The options that read it are `bound`'s. A continuous column
            without `bins` is cut at its quantiles.
        graph: A DAG, an equivalence class, or a graph with bidirected edges or latent nodes.
        significance: The most probability of rejecting a true graph, over all the tests together.
        device: Checked, as in every job. The tests always run on the CPU.
        seed: Deals the rows into groups, under `sampling_weights` or `cluster`.
    """
    level = check_real("significance", significance, 1e-12, 0.5)
    run, names = choose_run(backend, device, seed, progress), settled_names(names)
    reading = TableOptions(
        names=names,
        weights=weights,
        missing=missing,
        na_values=na_values,
        bins=bins,
        sampling_weights=sampling_weights,
        cluster=cluster,
    )
    given = graph_for(data, graph, names, convention)
    return check_graph(data, given, level, vectors, reading, run)
