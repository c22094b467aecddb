"""Learn an equivalence class from a table of discrete columns."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .._core.backend import Backend
from .._core.errors import WarningLog
from ..data.discrete.table import load_table
from ..data.options import Missing, TableOptions
from ..discovery.cpdag.config import CpdagConfig
from ..discovery.cpdag.learner import Learner
from ..graphs.draft import Names
from ..graphs.graph import Graph
from ..graphs.job_input import settled_names, variable_names
from ..graphs.knowledge import as_knowledge
from ..kernels.choice import choose_run


def learn_cpdag(
    data: Any,
    *,
    score: str | None = None,
    knowledge: Any = None,
    config: CpdagConfig | str | None = None,
    columns: Iterable[Any] | None = None,
    names: Names = None,
    weights: Any = None,
    sampling_weights: Any = None,
    missing: Missing = "error",
    na_values: Any = None,
    bins: Any = None,
    backend: Backend = "auto",
    device: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Graph:
    """The class of the best-scoring DAG found. It assumes that no common cause is unmeasured.

    Args:
        data: A table of discrete columns, or its path. The options that read it are `bound`'s.
        score: "arc_bic" (the default), "bic" or "bdeu". `CpdagConfig` explains them.
        knowledge: A `Knowledge`, or the path of a Tetrad knowledge file. The search obeys it, and
            the result holds only the members that agree with it.
        columns: The variables, if they are not all the columns.
        device: Checked, as in every job. The search always runs on the CPU.
    """
    settings = CpdagConfig.resolve(config)
    settings = settings if score is None else replace(settings, score=score)  # type: ignore[arg-type]
    run, known = choose_run(backend, device, seed, progress), as_knowledge(knowledge)
    reading = TableOptions(
        names=settled_names(names),
        weights=weights,
        missing=missing,
        na_values=na_values,
        bins=bins,
        sampling_weights=sampling_weights,
    )
    warnings, variables = WarningLog(), variable_names(columns)
    table = load_table(data, variables, (), reading, backend=run.backend, warnings=warnings)
    sizes = {name: len(states) for name, states in table.states.items()}
    learner = Learner(sizes, known, table.efficiency, settings, run.backend, run.seed)
    return learner.learn(table, warnings, progress)
