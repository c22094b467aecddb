"""Bound an intervention over an equivalence class."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._core.backend import Backend
from .._core.config import Config
from .._core.errors import QueryError
from ..bounds.answer import answer
from ..bounds.class_choice import choose_class
from ..bounds.options import BoundOptions
from ..bounds.preparation import open_study
from ..bounds.result import Bounds
from ..bounds.study import Search
from ..data.options import Missing
from ..discovery.cpdag.config import CpdagConfig
from ..graphs.draft import Names
from ..inference.continuous import outcome_uses
from ..inference.query import Query
from ..inference.query_text import as_query


def bound(
    data: Any,
    graph: Any = None,
    query: Query | str | None = None,
    *,
    method: str = "auto",
    search: Search = "auto",
    config: Config | str | None = None,
    knowledge: Any = None,
    learning: CpdagConfig | str | None = None,
    columns: Sequence[Any] | None = None,
    confidence: float | None = None,
    resamples: int | None = None,
    relearn: bool = False,
    retrain: bool = False,
    sampling_weights: Any = None,
    cluster: Any = None,
    names: Names = None,
    convention: str | None = None,
    weights: Any = None,
    missing: Missing = "error",
    na_values: Any = None,
    bins: Any = None,
    vectors: Mapping[str, Sequence[str]] | None = None,
    experiments: Sequence[tuple[Mapping[str, Any], Any]] | None = None,
    monotone: Iterable[Sequence[Any]] | None = None,
    confounding: float | None = None,
    executor: Any = None,
    backend: Backend = "auto",
    device: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Bounds:
    """The range of a query over every DAG that `graph` stands for.

    Args:
        data: A table, or its path. Columns are matched to nodes by name. They are discrete, except
            for an outcome whose mean is asked for or that is compared with a number.
        graph: A `Graph`, a path, or anything else that `as_graph` takes. None learns one,
            and the result then has the `plausible` range over the graphs that fit nearly as well.
            Bidirected edges, latent nodes and nodes without a column are hidden causes.
        query: Text such as "P(y=1 | do(x=0))" or "P(y[x=0]=0 | x=1, y=1)", or a `Query`.
        method: "exact" reads count tables, and "attention" a trained network. "auto" takes the
            counts where they support the query. "feedforward" is the paper's descent on soft
            masks, and "sampled_dags" its baseline. "response_types" allows for hidden causes and
            counterfactuals, and "auto" takes it where they matter.
        search: "enumerate" examines every choice of the targets' parents, and "policy" searches
            them. "auto" enumerates while that is cheap.
        config: The method's settings, or the name of a preset.
        knowledge: A `Knowledge`, or the path of a Tetrad knowledge file. Only the members that
            agree with it count.
        learning: The `config` of `learn_cpdag`, for a graph that is learned.
        columns: The variables of a learned graph, if they are not all the columns.
        confidence: The level, such as 0.95, of an `interval` around the whole range.
        resamples: How many the interval rests on. By default 200, or more at a higher level.
        relearn: Whether each resample learns its own graph.
        retrain: Whether each resample trains its own network, under a neural method.
        sampling_weights: The column, or an array, of a survey's weights.
        cluster: The column, or an array, that labels the groups of rows that were drawn together.
        names: In column order, for a table that has none or a graph that is only numbered.
        convention: Which way the edges point, if `graph` is an adjacency matrix.
        weights: The column, or an array, that says how many times each row was seen.
        missing: "drop" uses only the rows that are complete in the columns needed, and "state"
            makes missing values a state of their own.
        na_values: Codes that mean missing, such as -9, for all columns or by name.
        bins: How many bins the continuous columns get, or a number or edges for each by name.
        vectors: The columns of each node that owns several. Z[0], Z[1] and so on belong to Z
            without being named.
        experiments: (intervention, table) pairs, for "response_types", "feedforward" and
            "sampled_dags".
        monotone: (cause, effect) pairs, where raising the cause never lowers the effect in anyone.
            ("z", "x", "decreasing") says that it never raises it.
        confounding: The most by which hidden causes can multiply or divide the odds of treatment.
        executor: A `concurrent.futures` executor or a Dask client, which counts a folder's files
            and runs the resamples.
        backend: "native" runs the kernels or raises, and "reference" does without them.
        device: Where a network is trained.
        progress: Whether to show progress bars. By default they show on a terminal.
    """
    if query is None:
        raise QueryError(
            "`query` is missing. Call bound(data, graph, query), with None to learn the graph."
        )
    query = as_query(query)  # before a graph is learned, which can take a while
    options = BoundOptions(
        method=method,
        search=search,
        config=config,
        knowledge=knowledge,
        learning=learning,
        columns=columns,
        confidence=confidence,
        resamples=resamples,
        relearn=relearn,
        retrain=retrain,
        sampling_weights=sampling_weights,
        cluster=cluster,
        names=names,
        convention=convention,
        weights=weights,
        missing=missing,
        na_values=na_values,
        bins=bins,
        vectors=vectors,
        experiments=experiments,
        monotone=monotone,
        confounding=confounding,
        executor=executor,
        backend=backend,
        device=device,
        seed=seed,
        progress=progress,
    )
    chosen = choose_class(data, graph, options, outcome_uses([query]))
    study = open_study(data, chosen, options, [chosen.checked(query)])
    return answer(study, query, options.solver, executor)
