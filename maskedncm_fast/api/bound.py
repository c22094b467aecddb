"""Bound an intervention over an equivalence class."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._core.backend import Backend
from .._core.config import Config
from ..bounds.result import Bounds
from ..bounds.study import Search
from ..data.table import Missing
from ..graphs.draft import Names
from ..inference.query import Query
from .bounding_job import BoundingJob, answer


def bound(
    data: Any,
    graph: Any,
    query: Query | str,
    *,
    method: str = "auto",
    search: Search = "auto",
    config: Config | str | None = None,
    names: Names = None,
    convention: str | None = None,
    weights: Any = None,
    missing: Missing = "error",
    na_values: Any = None,
    bins: Any = None,
    vectors: Mapping[str, Sequence[str]] | None = None,
    experiments: Sequence[tuple[Mapping[str, Any], Any]] | None = None,
    executor: Any = None,
    backend: Backend = "auto",
    device: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Bounds:
    """The range of a query over every DAG that `graph` stands for.

    Args:
        data: A table of discrete columns, or its path. Columns are matched to nodes by name.
        graph: A `Graph`, a path, or anything else that `as_graph` takes.
        query: Text such as "P(y=1 | do(x=0))", or a `Query`.
        method: "exact" reads count tables, and "attention" a trained network. "auto" takes the
            counts where they support the query. "feedforward" is the paper's descent on soft
            masks, and "sampled_dags" its baseline.
        search: "enumerate" examines every choice of the targets' parents, and "policy" searches
            them. "auto" enumerates while that is cheap.
        config: The method's settings, or the name of a preset.
        names: In column order, for a table that has none or a graph that is only numbered.
        convention: Which way the edges point, if `graph` is an adjacency matrix.
        weights: The column, or an array, that says how many times each row was seen.
        missing: "drop" uses only the rows that are complete in the columns needed, and "state"
            makes missing values a state of their own.
        na_values: Codes that mean missing, such as -9, for all columns or by name.
        bins: How many bins the continuous columns get, or a number or edges for each by name.
        vectors: The columns of each node that owns several. Z[0], Z[1] and so on belong to Z
            without being named.
        experiments: (intervention, table) pairs, for "feedforward" and "sampled_dags".
        executor: A `concurrent.futures` executor or a Dask client, which counts a folder's files.
        backend: "native" runs the kernels or raises, and "reference" does without them.
        device: Where a network is trained.
        progress: Whether to show progress bars. By default they show on a terminal.
    """
    job = BoundingJob(data, graph, dict(locals()))
    asked = job.checked(query)
    return answer(job.open_study(job.needed_variables(asked)), asked, job.approach)
