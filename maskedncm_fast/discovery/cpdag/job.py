"""What `learn_cpdag` does: it reads the tables, and hands them to a learner."""

from collections.abc import Iterable
from typing import Any

from ..._core.errors import WarningLog
from ..._core.run import Run
from ...data.discrete.table import load_table
from ...data.options import TableOptions
from ...graphs.graph import Graph
from ...graphs.job_input import variable_names
from ...graphs.knowledge import as_knowledge
from .config import CpdagConfig
from .experiments import load_with_experiments
from .learner import Learner


def learn_class(
    data: Any,
    experiments: Any,
    columns: Iterable[Any] | None,
    knowledge: Any,
    reading: TableOptions,
    config: CpdagConfig,
    run: Run,
) -> Graph:
    known, variables, warnings = as_knowledge(knowledge), variable_names(columns), WarningLog()
    interventions = None
    if experiments is None:
        table = load_table(data, variables, (), reading, backend=run.backend, warnings=warnings)
    else:
        table, interventions = load_with_experiments(
            data, experiments, variables, reading, run.backend, warnings
        )
    sizes = {name: len(states) for name, states in table.states.items()}
    learner = Learner(sizes, known, table.efficiency, config, run.backend, run.seed)
    return learner.learn(table, warnings, run.progress, interventions)
