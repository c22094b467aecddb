"""The class to bound over: given or learned, less the members that knowledge rules out."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from .._core.errors import InputError, WarningLog
from ..data.discrete.outcomes import cut_at_quantiles
from ..data.discrete.table import Table, load_table
from ..discovery.cpdag.learner import Learner
from ..discovery.cpdag.rivals import Rivals
from ..graphs.graph import Graph
from ..graphs.job_input import check_graph_is_named, graph_for, variable_names
from ..inference.members import DagClass
from ..inference.query import Query
from ..inference.query_text import as_query
from .options import BoundOptions
from .response_types.members import MixedClass
from .response_types.premises import Premises


@dataclass(frozen=True, eq=False)
class ChosenClass:
    """A graph is used on the rows that it is learned from, so they are kept beside it."""

    premises: Premises
    is_learned: bool = False
    table: Table | None = None
    learner: Learner | None = None
    warnings: tuple[str, ...] = ()
    rivals: Rivals | None = None  # of a learned graph

    @property
    def dag_class(self) -> DagClass:
        """That of the measured variables."""
        return self.premises.mixed.measured

    def checked(self, query: Any) -> Query:
        asked = as_query(query)
        self.premises.check(asked)
        check_graph_is_named(self.dag_class.graph, (*asked.observed, *asked.targets))
        self.dag_class.check(asked)
        return asked


def choose_class(
    data: Any, graph: Any, options: BoundOptions, outcomes: Collection[str] = ()
) -> ChosenClass:
    """The `outcomes` may be continuous."""
    given = None if graph is None else graph_for(data, graph, options.names, options.convention)
    _check_options_apply(options, has_graph=given is not None)
    if given is not None and not options.relearn:
        return ChosenClass(_premises(_narrowed(given, options), options))
    if given is not None and (given.bidirected or given.latent):
        raise InputError("`relearn` learns graphs without hidden causes. Leave it out.")

    nodes = variable_names(options.columns) if given is None else given.nodes
    warnings, run = WarningLog(), options.run
    table = load_table(
        data, nodes, (), options.reading, backend=run.backend, warnings=warnings, measured=outcomes
    )
    table = cut_at_quantiles(table, "To learn the graph")
    sizes = {name: len(states) for name, states in table.states.items()}
    settings = options.learning_config, run.backend, run.seed
    learner = Learner(sizes, options.known, table.efficiency, *settings)
    if given is not None:
        premises = _premises(_narrowed(given, options), options)
        return ChosenClass(premises, False, table, learner, tuple(warnings))
    learned = learner.learn(table, warnings, run.progress)
    premises = _premises(MixedClass(learned), options)
    rivals = learner.rivals(table, learned, run.progress)
    return ChosenClass(premises, True, table, learner, tuple(warnings), rivals)


def _narrowed(graph: Graph, options: BoundOptions) -> MixedClass:
    if options.known is None:
        return MixedClass(graph)
    known = options.known.apply(replace(graph, bidirected=(), latent=()))
    return MixedClass(replace(known, bidirected=graph.bidirected, latent=graph.latent))


def _premises(mixed: MixedClass, options: BoundOptions) -> Premises:
    method, has_hidden_causes = options.solver.method, bool(mixed.groups or mixed.hidden)
    if options.assumptions.monotone:
        options.assumptions.check_edges(mixed.graph, mixed.measured.pdag.named_arcs())
    # The networks use experiments in their own way, which knows of no hidden causes.
    takes_them = has_hidden_causes or method in ("auto", "response_types")
    has_experiments = options.experiments is not None and takes_them
    is_resampled, is_asked_for = options.resampling is not None, method == "response_types"
    return Premises(mixed, options.assumptions, has_experiments, is_resampled, is_asked_for)


def _check_options_apply(options: BoundOptions, has_graph: bool) -> None:
    learns = options.relearn or not has_graph
    if has_graph and options.columns is not None:
        raise InputError("`columns` says what to learn a graph of. Leave it or the graph out.")
    if options.learning is not None and not learns:
        raise InputError("`learning` says how to learn a graph. Leave it or the graph out.")
    if options.vectors and learns:
        raise InputError("A learned graph has a node for each column. Leave `vectors` out.")
