"""Bound an intervention over an equivalence class."""

from typing import Any

from .._core.backend import Backend, choose_device
from .._core.config import Config
from .._core.errors import check_seed
from .._native import resolve_backend
from ..bounds.methods import Approach
from ..bounds.result import Bounds
from ..bounds.study import Problem, Run, Search, Study
from ..data.counts import count_table
from ..data.table import load_table
from ..graphs.convert import as_graph
from ..inference.evaluation import SAMPLES
from ..inference.members import DagClass
from ..inference.query import Query
from ..inference.query_text import as_query


def bound(
    data: Any,
    graph: Any,
    query: Query | str,
    *,
    method: str = "auto",
    search: Search = "auto",
    config: Config | str | None = None,
    backend: Backend = "auto",
    device: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Bounds:
    """The range of a query over every DAG that `graph` stands for.

    Args:
        data: A table of discrete columns, or its path. Columns are matched to nodes by name.
        graph: A `Graph`, a `networkx.DiGraph` or a path.
        query: Text such as "P(y=1 | do(x=0))", or a `Query`.
        method: "exact" reads count tables, and "attention" a trained network. "auto" takes the
            counts where they support the query.
        search: "enumerate" examines every choice of the targets' parents, and "policy" searches
            them. "auto" enumerates while that is cheap.
        config: The method's settings, or the name of a preset.
        backend: "native" runs the kernels or raises, and "reference" does without them.
        device: Where a network is trained.
        progress: Whether to show progress bars. By default they show on a terminal.
    """
    approach = Approach.of(method, search, config)
    run = Run(resolve_backend(backend), choose_device(device), check_seed(seed), progress)
    asked, dag_class = as_query(query), DagClass(as_graph(graph))
    dag_class.check(asked)
    study = open_study(data, dag_class, dag_class.needed_variables(asked), approach, run)
    return answer(study, asked, approach)


def open_study(
    data: Any, dag_class: DagClass, needed: set[str], approach: Approach, run: Run
) -> Study:
    """Read the table and count it, once."""
    table = load_table(data, sorted(needed), dag_class.graph.nodes, backend=run.backend)
    counts = count_table(table, dag_class.bags(approach.leaves_the_class), run.backend)
    return Study(dag_class, counts, run, table if approach.reads_rows else None)


def answer(study: Study, query: Query, approach: Approach) -> Bounds:
    problem = Problem(study, query, getattr(approach.config, "samples", SAMPLES))
    if study.dag_class.is_one_of_several_dags:
        problem.doubts.add(
            "The graph is one DAG, so the answer is a point, but other DAGs fit any data equally "
            "well. If its arrows were learned rather than known, pass g.cpdag() (--cpdag) to bound "
            "over all of them."
        )
    return approach.bound(problem)
