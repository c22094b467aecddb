"""From a table and a class to a study: the header, then the rows, then the counts."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from .._core.errors import WarningLog
from ..data.discrete.contingency import group_rows
from ..data.discrete.counting import TableCounter
from ..data.discrete.counts import Counts, count_table, maximal_groups
from ..data.discrete.encoding import code_type
from ..data.discrete.grouped_counts import count_by_group, deal_rows
from ..data.discrete.table import Table, load_table
from ..data.discrete.vectors import Vectors
from ..data.sources.frames import open_table
from ..inference.query import Query
from .class_choice import ChosenClass
from .intervals.plan import Resampler
from .options import BoundOptions
from .study import Study


def open_study(
    data: Any,
    chosen: ChosenClass,
    options: BoundOptions,
    queries: Iterable[Query],
    required: Collection[str] | None = None,
) -> Study:
    """Read the table and count it, once.

    Only the `required` variables must be usable. By default they are those that the queries need.
    """
    dag_class, run, warnings = chosen.dag_class, options.run, WarningLog(chosen.warnings)
    nodes, table, reading = dag_class.graph.nodes, chosen.table, options.reading
    needed = set[str]().union(*(options.solver.needed_variables(dag_class, q) for q in queries))
    header: Iterable[str] = ()
    if table is None:
        opened = open_table(
            data, Vectors.of(options.vectors, nodes, ()).columns(nodes), reading.names
        )
        data, header = opened.data, opened.header
    vectors = Vectors.of(options.vectors, nodes, header)
    wanted = (
        vectors.columns(sorted(needed if required is None else required)),
        vectors.columns(nodes),
    )
    bags = [vectors.columns(bag) for bag in dag_class.bags(options.solver.leaves_the_class)]
    if table is None and options.resampling is not None:
        table = load_table(data, *wanted, reading, backend=run.backend, warnings=warnings)
    if table is None:
        counter = TableCounter(data, *wanted, bags, run.backend, reading)
        counts = vectors.joined(counter.count(warnings, options.executor, run.progress))
    else:
        counts = vectors.joined(count_table(table, bags, run.backend))
    study = Study(
        dag_class,
        counts,
        run,
        warnings=warnings,
        knowledge=options.known,
        learned=chosen.is_learned,
        resampler=_resampler(table, counts, needed, chosen, options) if table else None,
    )
    if options.experiments is None:
        return study
    from .feedforward.experiments import with_experiments  # only now, as it imports torch

    return with_experiments(study, options.experiments, options.reading)


def _resampler(
    table: Table, counts: Counts, needed: set[str], chosen: ChosenClass, options: BoundOptions
) -> Resampler | None:
    plan, run = options.resampling, options.run
    if plan is None:
        return None
    learner = chosen.learner if plan.relearn else None
    bags = maximal_groups([name for name in bag.names if name in needed] for bag in counts.bags)
    bags = [learner.names] if learner else bags
    codes = {name: _codes_of(name, table, counts) for name in set().union(*bags)}
    rows = deal_rows(table, codes, counts.states, run.seed)
    grouped = count_by_group(rows, bags, run.backend)
    return Resampler(plan, grouped, rows.clusters, learner.relearn if learner else None, rows)


def _codes_of(node: str, table: Table, counts: Counts) -> np.ndarray:
    if node not in counts.vectors:
        return table.columns[node]
    names = list(counts.vectors[node].columns)
    codes = [table.columns[name] for name in names]
    numbers, _ = group_rows(codes, [len(table.states[name]) for name in names], table.rows)
    return numbers.astype(code_type(counts.sizes[node]))
