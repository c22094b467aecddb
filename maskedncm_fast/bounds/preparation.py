"""From a table and a class to a study: the header, then the rows, then the counts."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from .._core.errors import WarningLog
from ..data.discrete.contingency import group_rows
from ..data.discrete.counting import Source
from ..data.discrete.counts import Counts, count_table, maximal_groups
from ..data.discrete.encoding import code_type
from ..data.discrete.grouped_counts import count_by_group
from ..data.discrete.sample import Sample, load_sample
from ..data.discrete.table import Table
from ..data.discrete.vectors import Vectors, count_nodes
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
    nodes, sample = dag_class.graph.nodes, chosen.sample
    needed = set[str]().union(*(options.solver.needed_variables(dag_class, q) for q in queries))
    needs_rows = options.resampling is not None or options.sampling_weights is not None

    def count(vectors: Vectors) -> Counts:
        nonlocal sample
        columns = vectors.columns(sorted(needed if required is None else required))
        wanted = columns, vectors.columns(nodes)
        bags = [vectors.columns(bag) for bag in dag_class.bags(options.solver.leaves_the_class)]
        if chosen.sample is None and needs_rows:
            design = options.sampling_weights, options.cluster
            sample = load_sample(data, *wanted, *design, run.backend, warnings, options.reading)
        if sample is not None:
            return count_table(sample.table, bags, run.backend)
        source = Source(data, *wanted, bags, run.backend, options.reading)
        return source.count(warnings, options.executor, run.progress)

    counts = count_nodes(data, nodes, options.vectors, count)
    study = Study(
        dag_class,
        counts,
        run,
        warnings=warnings,
        knowledge=options.known,
        learned=chosen.is_learned,
        resampler=_resampler(sample, counts, needed, chosen, options) if sample else None,
    )
    if options.experiments is None:
        return study
    from .feedforward.experiments import with_experiments  # only now, as it imports torch

    return with_experiments(study, options.experiments, options.reading)


def _resampler(
    sample: Sample, counts: Counts, needed: set[str], chosen: ChosenClass, options: BoundOptions
) -> Resampler | None:
    plan, run = options.resampling, options.run
    if plan is None:
        return None
    learner = chosen.learner if plan.relearn else None
    bags = maximal_groups([name for name in bag.names if name in needed] for bag in counts.bags)
    bags = [learner.names] if learner else bags
    codes = {name: _codes_of(name, sample.table, counts) for name in set().union(*bags)}
    grouped = count_by_group(sample, codes, counts.states, bags, run.seed, run.backend)
    clusters = None if sample.clusters is None else int(sample.clusters.max()) + 1
    return Resampler(plan, grouped, clusters, learner.relearn if learner else None)


def _codes_of(node: str, table: Table, counts: Counts) -> np.ndarray:
    if node not in counts.vectors:
        return table.columns[node]
    names = list(counts.vectors[node].columns)
    codes = [table.columns[name] for name in names]
    numbers, _ = group_rows(codes, [len(table.states[name]) for name in names], table.rows)
    return numbers.astype(code_type(counts.sizes[node]))
