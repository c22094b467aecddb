"""Bound an intervention over an equivalence class."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._core.backend import Backend, choose_device
from .._core.config import Config
from .._core.errors import Doubts, check_seed
from ..bounds.methods import Approach
from ..bounds.result import Bounds
from ..bounds.study import Problem, Run, Search, Study
from ..data.counts import Counts, count_table
from ..data.table import Missing, TableOptions, load_table
from ..data.vectors import Vectors, count_nodes
from ..graphs.draft import Names
from ..inference.evaluation import SAMPLES
from ..inference.members import DagClass
from ..inference.query import Query
from ..inference.query_text import as_query
from .inputs import check_graph_is_named, graph_for, settled_names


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
        backend: "native" runs the kernels or raises, and "reference" does without them.
        device: Where a network is trained.
        progress: Whether to show progress bars. By default they show on a terminal.
    """
    approach = Approach.of(method, search, config)
    device = choose_device(device)
    run = Run(approach.backend_on(backend, device), device, check_seed(seed), progress)
    asked, names = as_query(query), settled_names(names)
    dag_class = DagClass(graph_for(data, graph, names, convention))
    check_graph_is_named(dag_class.graph, (*asked.observed, *asked.targets))
    dag_class.check(asked)
    reading = TableOptions(
        names=names, weights=weights, missing=missing, na_values=na_values, bins=bins
    )
    approach.check_experiments(experiments)
    needed = approach.needed_variables(dag_class, asked)
    study = open_study(data, dag_class, needed, approach, run, vectors, **reading)
    if experiments is not None:
        from ..bounds.experiments import with_experiments

        study = with_experiments(study, experiments, reading)
    return answer(study, asked, approach)


def open_study(
    data: Any,
    dag_class: DagClass,
    needed: set[str],
    approach: Approach,
    run: Run,
    vectors: Any = None,
    **reading: Any,
) -> Study:
    """Read the table and count it, once. `reading` holds the keys of `TableOptions`."""
    doubts, nodes = Doubts(), dag_class.graph.nodes

    def count(owned: Vectors) -> Counts:
        columns = owned.columns(sorted(needed)), owned.columns(nodes)
        table = load_table(data, *columns, backend=run.backend, doubts=doubts, **reading)
        bags = map(owned.columns, dag_class.bags(approach.leaves_the_class))
        return count_table(table, bags, run.backend)

    return Study(dag_class, count_nodes(data, nodes, vectors, count), run, doubts=doubts)


def answer(study: Study, query: Query, approach: Approach) -> Bounds:
    problem = Problem(study, query, getattr(approach.config, "samples", SAMPLES))
    if study.dag_class.is_one_of_several_dags and not study.experiments:
        problem.doubts.add(
            "The graph is one DAG, so the answer is a point, but other DAGs fit any data equally "
            "well. If its arrows were learned rather than known, pass g.cpdag() (--cpdag) to bound "
            "over all of them."
        )
    return approach.bound(problem)
