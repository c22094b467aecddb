import numpy as np

import maskedncm_fast as mf
from maskedncm_fast._core.errors import WarningLog
from maskedncm_fast._core.run import Run
from maskedncm_fast.data.numeric.table import read_numeric
from maskedncm_fast.discovery.options import DiscoveryOptions
from maskedncm_fast.discovery.structural.constraints import Constraints
from maskedncm_fast.discovery.structural.families import Families
from maskedncm_fast.discovery.structural.mixed_fit import MixedFit
from maskedncm_fast.discovery.structural.ordering import Ordering
from maskedncm_fast.discovery.structural.problem import Problem
from maskedncm_fast.discovery.structural.training import Model


def _summariser(rows):
    data = mf.simulate("er(12,50,10)", rows=rows).data
    constraints = Constraints.of(list(data.columns), DiscoveryOptions())
    settings = [0] * 12, constraints, mf.StructuralConfig(), Run("native")

    def summarise():
        table = read_numeric(data, WarningLog())
        return Problem.summarise(table.sample, table.chunks(), *settings)

    return summarise


def _steps():
    problem = _summariser(4000)()
    known = problem.constraints

    def train():
        random = np.random.default_rng(0)
        model = Model(problem.blocks, known.allowed, known, problem.config, random)
        return list(model.train(problem.run, 1500, acyclic=False, singly=False))

    return train


def _order_search():
    problem = _summariser(4000)()
    return lambda: Ordering.of(problem.least_squares, range(12)).descend(
        problem.least_squares, lambda: None
    )


def _fit_mixed_graph():
    problem = _summariser(4000)()
    levels = Ordering.of(problem.least_squares, range(12)).levels
    links = np.abs(np.subtract.outer(range(12), range(12))) == 5
    return lambda: [MixedFit.of(problem, levels, links) for _ in range(5)]


def _fit_family():
    families = Families(_summariser(4000)())
    return lambda: [families.fit(v, range(v)) for v in range(12)]


def _job():
    data = mf.simulate("fc", rows=4000).data
    return lambda: mf.discover(data, backend="native")


WORKLOADS = {
    "structural_summary": lambda: _summariser(12_000),
    "structural_steps": _steps,
    "structural_order_search": _order_search,
    "structural_fit_mixed_graph": _fit_mixed_graph,
    "structural_fit_family": _fit_family,
    "structural_discover": _job,
}
