"""From a table and a class to a study: the header, then the rows, then the counts."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._core.backend import ChosenBackend
from .._core.errors import QueryError, WarningLog
from ..data.discrete.binning import Bins
from ..data.discrete.counting import TableCounter
from ..data.discrete.counts import Counts, JointCounts, count_table, maximal_groups
from ..data.discrete.grouped_counts import deal_rows
from ..data.discrete.outcomes import (
    in_own_units,
    stream_in_own_units,
    with_finer_bins,
    with_vector_nodes,
)
from ..data.discrete.scales import OutcomeUse, is_measured
from ..data.discrete.table import Table, load_table
from ..data.discrete.vectors import Vectors
from ..data.sources.frames import open_table
from ..discovery.cpdag.learner import Learner
from ..graphs.graph import Graph
from ..inference.continuous import outcome_uses
from ..inference.query import Query
from .class_choice import ChosenClass
from .experiment_counts import count_experiments
from .graph_fit import FitTests
from .intervals.plan import Resampler
from .options import BoundOptions
from .response_types.premises import Premises
from .study import Study

_MOST_TIPPING_CELLS = 4096  # up to which a wider bag costs no more than the families inside it


def open_study(
    data: Any,
    chosen: ChosenClass,
    options: BoundOptions,
    queries: Sequence[Query],
    required: Collection[str] | None = None,
    uses: Mapping[str, OutcomeUse] | None = None,
    candidates: Collection[str] = (),
) -> Study:
    """Read the table and count it, once.

    Only the `required` variables must be usable. By default they are those that the queries need.
    The outcomes in `uses` may be continuous. By default those are all that the queries allow.
    The `candidates` are tested for an effect on the outcome that the graph lacks.
    """
    premises, run, warnings = chosen.premises, options.run, WarningLog(chosen.warnings)
    nodes, table, reading = chosen.dag_class.graph.nodes, chosen.table, options.reading
    header: Iterable[str] = ()
    if table is None:
        opened = open_table(
            data, Vectors.of(options.vectors, nodes, ()).columns(nodes), reading.names
        )
        data, header = opened.data, opened.header
        known = {*opened.found, *Vectors.of(options.vectors, nodes, header)}
        if absent := [name for name in nodes if name not in known]:
            premises = premises.lacking(absent, set(header) - known, queries, warnings)
    dag_class = premises.mixed.measured
    nodes, vectors = dag_class.graph.nodes, Vectors.of(options.vectors, nodes, header)
    queries = [query for query in queries if premises.can_ask(query)]
    needed = set[str]().union(*(needed_variables(premises, options, query) for query in queries))
    wanted = (
        vectors.columns(sorted(needed if required is None else required)),
        vectors.columns(nodes),
    )
    further = premises.bags(queries)
    bags = [vectors.columns(b) for b in dag_class.bags(options.solver.leaves_the_class) + further]
    uses = outcome_uses(queries) if uses is None else uses
    # A learned graph was chosen to fit these rows, and carries its doubt in its own way.
    tests = FitTests(premises, () if chosen.is_learned else queries, run, candidates)
    counter = TableCounter(data, *wanted, bags, run.backend, reading)
    wider = None
    if table is None and options.resampling is None and counter.streams(options.executor):
        counter = replace(counter, groups=[*bags, *map(vectors.columns, tests.groups)])
        counts, whole = stream_in_own_units(counter, uses, warnings, options.executor, run.progress)
        binned = {name for name in nodes if name in Bins(reading.bins)}
        misfits = tests.misfits_in_counts(vectors.joined(whole), binned)
        binned -= {name for name, own in counts.states.items() if is_measured(own)}
        counts, finer = counts.within(bags), dict.fromkeys(needed & binned)
    else:
        table = table or load_table(
            data, *wanted, reading, backend=run.backend, warnings=warnings, measured=uses
        )
        table = in_own_units(table, uses)
        table = with_vector_nodes(table, vectors)
        spare = _tipping_bags(premises, queries, vectors, table)
        counts = count_table(table, bags + spare, run.backend, tests.groups)
        if spare:
            wider, counts = vectors.joined(counts), counts.within(bags)
        misfits = tests.misfits_in_table(table)
        finer = {
            name: vectors.joined(_finer_counts(table, name, counts, run.backend))
            for name in needed.intersection(table.continuous)
            if not is_measured(table.states[name])
        }
    counts = vectors.joined(counts)
    measured = [name for name in uses if name in counts.states and is_measured(counts.states[name])]
    study = Study(
        dag_class,
        counts,
        run,
        warnings=warnings,
        knowledge=options.known,
        learned=chosen.is_learned,
        rivals=chosen.rivals,
        table=table if chosen.rivals else None,
        resampler=_resampler(table, counts, needed.union(*further), chosen, options)
        if table
        else None,
        finer_counts=finer,
        unused_bins={name: Bins(reading.bins).count(name) for name in measured},
        misfits=misfits,
        premises=premises,
        efficiency=table.efficiency if table else 1.0,
        wider_counts=wider,
    )
    if options.experiments is None:
        return study
    if measured:
        raise QueryError(
            f"`experiments` needs states, and {measured[0]!r} is continuous. Cut it at the same "
            "places in every table, with pandas.cut."
        )
    if premises.has_experiments:
        counted = count_experiments(
            counts, options.experiments, reading, run.backend, warnings, False
        )
        return replace(study, experiments=tuple(counted))
    from .feedforward.experiments import with_experiments  # only now, as it imports torch

    return with_experiments(study, options.experiments, options.reading)


def needed_variables(premises: Premises, options: BoundOptions, query: Query) -> set[str]:
    own = options.solver.needed_variables(premises.mixed.measured, query)
    return own | premises.needed_variables(query)


def _tipping_bags(
    premises: Premises, queries: Sequence[Query], vectors: Vectors, table: Table
) -> list[list[str]]:
    """A result keeps no rows, so what its `tipping_point` needs is counted now, if cheap."""
    bags = map(vectors.columns, premises.tipping_bags(queries[0]) if len(queries) == 1 else ())
    return [
        bag
        for bag in bags
        if 0 < math.prod(len(table.states.get(name, ())) for name in bag) <= _MOST_TIPPING_CELLS
    ]


def _finer_counts(table: Table, name: str, counts: Counts, backend: ChosenBackend) -> Counts:
    changed = [bag.names for bag in counts.bags if name in bag.names]
    finer = count_table(with_finer_bins(table, name), changed, backend)
    return replace(finer, bags=(*finer.bags, *(b for b in counts.bags if name not in b.names)))


def _resampler(
    table: Table, counts: Counts, needed: set[str], chosen: ChosenClass, options: BoundOptions
) -> Resampler | None:
    plan, run = options.resampling, options.run
    if plan is None:
        return None
    learner = chosen.learner if plan.relearn else None
    bags = maximal_groups([name for name in bag.names if name in needed] for bag in counts.bags)
    bags = [learner.names] if learner else bags
    codes = {name: table.columns[name] for name in set().union(*bags)}
    states, learn = dict(counts.states), None
    if learner and chosen.table:
        # A continuous outcome is also counted in the bins that the graph was learned from.
        binned = {name: f"{name}\0" for name in learner.names if is_measured(states[name])}
        codes |= {alias: chosen.table.columns[name] for name, alias in binned.items()}
        states |= {alias: chosen.table.states[name] for name, alias in binned.items()}
        bags, learn = [(*learner.names, *binned.values())], partial(_relearn, learner, binned)
    rows = deal_rows(table, codes, states, run.seed)
    is_weighted = options.sampling_weights is not None
    return Resampler.of(plan, rows, bags, learn, is_weighted, run.backend)


def _relearn(learner: Learner, binned: Mapping[str, str], bag: JointCounts) -> Graph:
    if binned:
        codes = [bag.codes[bag.names.index(binned.get(name, name))] for name in learner.names]
        bag = JointCounts.tally(learner.names, codes, learner.sizes, bag.counts)
    return learner.relearn(bag)
