"""From a study and a query to the result."""

from dataclasses import replace
from typing import Any

from .._core.errors import listing
from ..data.discrete.table import warning_about_labels
from ..inference.evaluation import SAMPLES
from ..inference.query import Query
from .binned_causes import check_comparisons
from .methods import Solver
from .plausible import with_plausible
from .result import Bounds
from .study import Problem, Study


def answer(study: Study, query: Query, solver: Solver, executor: Any = None) -> Bounds:
    premises = study.premises
    if premises:
        premises.check(query)
    problem = Problem(study, query, getattr(solver.config, "samples", SAMPLES))
    check_comparisons(problem)
    solver = solver.for_problem(problem)
    for name in sorted(problem.needed_variables) if study.batch else ():
        if warning := warning_about_labels(name, study.counts.states[name]):
            problem.warnings.add(warning)
    has_hidden_causes = premises is not None and premises.has_hidden_causes
    is_plain = not (has_hidden_causes or study.experiments or solver.method == "response_types")
    if is_plain and study.dag_class.is_one_of_several_dags and not _is_known(study):
        problem.warnings.add(
            "The graph is one DAG, so the answer is a point, but other DAGs fit any data equally "
            "well. If its arrows were learned rather than known, pass g.cpdag() (--cpdag) to bound "
            "over all of them."
        )
    if study.finer_counts and (has_hidden_causes or solver.method == "response_types"):
        problem.warnings.add(
            f"The range treats the bins of {listing(sorted(study.finer_counts))} as their true "
            "states. A graph that holds for the values need not hold for their bins, so the range "
            "is approximate. See whether other `bins` change it."
        )
    result = solver.bound(problem)
    if study.resampler:
        result = solver.with_interval(result, problem, executor)
    if study.rivals and study.table:
        result = with_plausible(result, problem, study.rivals, study.table)
    if premises and has_hidden_causes and solver.method != "response_types":
        note = "The hidden causes cannot affect this query. Its models leave them out."
        return replace(result, graph=premises.mixed.graph, notes=(*result.notes, note))
    return result


def _is_known(study: Study) -> bool:
    """Whether the knowledge leaves one DAG of the whole equivalence class."""
    known = study.knowledge
    return known is not None and not known.apply(study.dag_class.graph.cpdag()).undirected
