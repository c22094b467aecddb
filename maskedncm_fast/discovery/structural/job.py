"""`discover(method="structural")`: from a checked table to a result in the user's own names."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import DataError, WarningLog, listing
from ..._core.progress import ProgressBar, progress_bar
from ..._core.run import Run
from ..._core.tasks import run_tasks
from ...data.numeric.checks import warn_of_copied_rows, warn_of_extremes
from ...data.numeric.row_order import warn_of_dependent_rows
from ...data.numeric.table import NumericTable
from ...graphs.graph import Graph
from ..options import DiscoveryOptions
from ..result import Callback, Epoch, Structure, edge_table, labelled_weights
from .basis import MOST_OUTPUTS
from .config import StructuralConfig
from .constraints import Constraints
from .diagnostics import warn_of_determinism, warn_of_graph
from .problem import Problem
from .search import Found, Observer, find_graph
from .training import TERMS, Model

CONFIG_CLASS = StructuralConfig
_LEAST_ROWS, _ROWS_AN_OUTPUT = 30, 3
_ROWS_A_FEATURE, _LEAST_FUNCTIONS, _FEW_ROWS = 4, 3, 200


def learn(
    table: NumericTable,
    config: StructuralConfig,
    options: DiscoveryOptions,
    run: Run,
    warnings: WarningLog,
) -> Structure:
    constraints, resamples = Constraints.of(table.names, options), options.resamples
    labels = [len(column.levels) for column in table.columns]
    config = _fitted_to_rows(table, config, labels, resamples > 0, warnings)
    warn_of_extremes(table, warnings, "hide its edges or invent some")
    warn_of_copied_rows(table, warnings, "invents edges")
    warn_of_dependent_rows(table, warnings, "invents edges")

    with progress_bar("reading", table.rows, run.progress, "row") as bar:
        chunks = _counted(table.chunks(), bar)
        problem = Problem.summarise(table.sample, chunks, labels, constraints, config, run)
    warn_of_determinism(table, problem, warnings)
    found, history = _watched_run(table, problem, options.callback)
    graph = _named_graph(found, table.names, table.given_order)
    warn_of_graph(table, graph, found, options, warnings)

    either_way = found.arc_strengths + found.unoriented * found.arc_strengths.T
    directed = labelled_weights(either_way, table.names, table.given_order)
    bidirected = labelled_weights(found.link_strengths, table.names, table.given_order)
    edges = edge_table(graph, directed, bidirected)
    at = {name: place for place, name in enumerate(table.names)}
    ends = [
        (k, at[a], at[b])
        for k, a, b in zip(edges["kind"], edges["source"], edges["target"], strict=True)
    ]
    edges["fits"] = np.array([not found.unexplained[a, b] for _, a, b in ends], dtype=bool)
    if resamples:
        settings = (table.sample, labels, constraints, config, run)
        shares = _recurrence(settings, resamples, options.executor, run.progress)
        edges["recurrence"] = np.array([shares[kind][a, b] for kind, a, b in ends])
    return Structure(
        graph=graph,
        directed_weights=directed,
        bidirected_weights=bidirected,
        edges=edges,
        history=history,
        rows=table.rows,
        dropped_rows=table.dropped_rows,
        method="structural",
        config=config,
        backend=run.backend,
        device=run.device,
        warnings=tuple(warnings),
    )


def _fitted_to_rows(
    table: NumericTable,
    config: StructuralConfig,
    labels: list[int],
    halved: bool,
    warnings: WarningLog,
) -> StructuralConfig:
    outputs = sum(min(max(count - 1, 1), MOST_OUTPUTS) for count in labels)
    least = max(_LEAST_ROWS, _ROWS_AN_OUTPUT * outputs)
    purpose = "resampling, which halves them," if halved else "the structural method"
    table.require_rows(least * (1 + halved), purpose)
    affordable = max(table.rows // (_ROWS_A_FEATURE * outputs), _LEAST_FUNCTIONS)
    functions = min(config.basis_functions, affordable)
    if table.rows < _FEW_ROWS or functions < config.basis_functions:
        fewer = f", with {functions} basis functions each" * (functions < config.basis_functions)
        warnings.add(
            f"{table.rows:,} rows are few for the columns {listing(table.given_order)}. Only "
            f"strong edges can be found{fewer}."
        )
    return dataclasses.replace(config, basis_functions=functions)


def _counted(chunks: Iterator[np.ndarray], bar: ProgressBar) -> Iterator[np.ndarray]:
    rows = 0
    for chunk in chunks:
        yield chunk
        rows += len(chunk)
        bar.update(len(chunk))
    if rows != bar.total:
        raise DataError("The data changed while it was being read. Run again on a fixed copy.")


def _watched_run(
    table: NumericTable, problem: Problem, callback: Callback | None
) -> tuple[Found, pd.DataFrame]:
    config, run = problem.config, problem.run
    batches: list[np.ndarray] = []
    total = config.epochs + config.ordered_epochs
    with progress_bar("discovering", total, run.progress, "epoch") as bar:

        def trained(model: Model, losses: np.ndarray) -> None:
            batches.append(losses)
            bar.update(len(losses))
            if callback is not None:
                directed, bidirected = (
                    labelled_weights(weights, table.names, table.given_order)
                    for weights in (model.directed(), model.bidirected())
                )
                terms = dict(zip(TERMS, losses[0].tolist(), strict=True))
                callback(Epoch(len(batches), terms, directed, bidirected))

        observer = Observer(trained, lambda: bar.update(0), singly=callback is not None)
        bar.miniters = 0  # so that a tick keeps the bar's clock going between epochs
        found = find_graph(problem, np.random.default_rng(run.seed), observer)
    history = pd.DataFrame(np.concatenate(batches), columns=list(TERMS))
    history.insert(0, "epoch", np.arange(1, total + 1))
    history["ordered"] = history["epoch"] > config.epochs
    return found, history


def _named_graph(found: Found, names: Sequence[str], given_order: Sequence[str]) -> Graph:
    kinds = (found.arcs & ~found.unoriented, found.unoriented, found.links)
    return Graph(given_order, *([(names[a], names[b]) for a, b in np.argwhere(m)] for m in kinds))


def _recurrence(
    settings: tuple[Any, ...], resamples: int, executor: Any, progress: bool | None
) -> dict[str, np.ndarray]:
    """For each kind of edge, the share of resamples that have it. Any arc counts as undirected."""
    counts: Any = 0
    with progress_bar("resampling", resamples, progress, "run") as bar:
        for found in run_tasks(executor, _resampled, range(resamples), *settings):
            kinds = [found.arcs & ~found.unoriented, found.arcs | found.arcs.T, found.links]
            counts = counts + np.array(kinds, dtype=int)
            bar.update()
    return dict(zip(("directed", "undirected", "bidirected"), counts / resamples, strict=True))


def _resampled(
    sample: np.ndarray,
    labels: list[int],
    constraints: Constraints,
    config: StructuralConfig,
    run: Run,
    number: int,
) -> Found:
    # Half the rows, without replacement: a bootstrap's repeated rows would look like dependence.
    random = np.random.default_rng([run.seed, number + 1])
    half = sample[np.sort(random.choice(len(sample), len(sample) // 2, replace=False))]
    problem = Problem.summarise(half, [half], labels, constraints, config, run)
    return find_graph(problem, random, Observer())
