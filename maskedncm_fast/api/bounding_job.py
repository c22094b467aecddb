"""The options of `bound`, settled once for any number of queries."""

from collections.abc import Collection, Mapping
from typing import Any, cast

from .._core.backend import choose_device
from .._core.errors import WarningLog, check_seed
from .._core.run import Run
from .._core.tasks import check_executor
from ..bounds.intervals.resampling import with_interval
from ..bounds.methods import Solver
from ..bounds.result import Bounds
from ..bounds.study import Problem, Study
from ..data.count_source import Source
from ..data.counts import Counts, count_table
from ..data.table import TableOptions, warning_about_labels
from ..data.vectors import Vectors, count_nodes
from ..inference.evaluation import SAMPLES
from ..inference.members import DagClass
from ..inference.query import Query
from ..inference.query_text import as_query
from .grounds import Grounds
from .inputs import check_graph_is_named, graph_for, settled_names


class BoundingJob:
    """`options` has a value for each keyword of `bound`."""

    def __init__(self, data: Any, graph: Any, options: Mapping[str, Any]) -> None:
        self.data, self.options = data, options
        self.solver = Solver.of(options["method"], options["search"], options["config"])
        self.solver.check_experiments(options["experiments"])
        check_executor(options["executor"])
        device = choose_device(options["device"])
        backend = self.solver.backend_on(options["backend"], device)
        self.run = Run(backend, device, check_seed(options["seed"]), options["progress"])
        names = settled_names(options["names"])
        keys = ("weights", "missing", "na_values", "bins")
        self.reading = cast(TableOptions, {"names": names, **{key: options[key] for key in keys}})
        self.grounds = Grounds(data, options, self.run, self.reading)
        given = None if graph is None else graph_for(data, graph, names, options["convention"])
        self.dag_class = DagClass(self.grounds.graph(given))
        self._asked: list[Query] = []

    def checked(self, query: Any) -> Query:
        asked = as_query(query)
        check_graph_is_named(self.dag_class.graph, (*asked.observed, *asked.targets))
        self.dag_class.check(asked)
        self._asked.append(asked)
        return asked

    def needed_variables(self, query: Query) -> set[str]:
        return self.solver.needed_variables(self.dag_class, query)

    def open_study(self, needed: Collection[str]) -> Study:
        """Read the table and count it, once. Only the `needed` variables must be usable."""
        warnings, nodes, run = (
            WarningLog(self.grounds.warnings),
            self.dag_class.graph.nodes,
            self.run,
        )

        def count(owned: Vectors) -> Counts:
            columns = owned.columns(sorted(needed)), owned.columns(nodes)
            bags = [owned.columns(bag) for bag in self.dag_class.bags(self.solver.leaves_the_class)]
            if self.grounds.reads_rows:
                return count_table(self.grounds.table(*columns, warnings), bags, run.backend)
            source = Source(self.data, *columns, bags, run.backend, self.reading)
            return source.count(warnings, self.options["executor"], run.progress)

        counts = count_nodes(self.data, nodes, self.options["vectors"], count)
        study = Study(self.dag_class, counts, run, warnings=warnings)
        study = self.grounds.settled(study, map(self.needed_variables, self._asked))
        if self.options["experiments"] is None:
            return study
        from ..bounds.feedforward.experiments import (
            with_experiments,  # only now, as it imports torch
        )

        return with_experiments(study, self.options["experiments"], self.reading)


def answer(study: Study, query: Query, solver: Solver, executor: Any = None) -> Bounds:
    problem = Problem(study, query, getattr(solver.config, "samples", SAMPLES))
    for name in sorted(problem.needed_variables) if study.batch else ():
        if warning := warning_about_labels(name, study.counts.states[name]):
            problem.warnings.add(warning)
    if study.dag_class.is_one_of_several_dags and not (study.experiments or _is_known(study)):
        problem.warnings.add(
            "The graph is one DAG, so the answer is a point, but other DAGs fit any data equally "
            "well. If its arrows were learned rather than known, pass g.cpdag() (--cpdag) to bound "
            "over all of them."
        )
    result = solver.bound(problem)
    if study.resampler:
        return with_interval(result, problem, solver, study.resampler, executor)
    return result


def _is_known(study: Study) -> bool:
    """Whether the knowledge leaves one DAG of the whole equivalence class."""
    known = study.knowledge
    return known is not None and not known.apply(study.dag_class.graph.cpdag()).undirected
