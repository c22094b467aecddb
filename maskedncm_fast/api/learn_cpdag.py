"""Learn an equivalence class from a table of discrete columns."""

from collections.abc import Iterable
from typing import Any

from .._core.backend import Backend
from ..data.options import Missing, TableOptions
from ..discovery.cpdag.config import CpdagConfig
from ..discovery.cpdag.job import learn_class
from ..graphs.draft import Names
from ..graphs.graph import Graph
from ..graphs.job_input import settled_names
from ..kernels.choice import choose_run


def learn_cpdag(
    data: Any,
    *,
    score: str | None = None,
    knowledge: Any = None,
    experiments: Iterable[tuple[Iterable[Any], Any]] | None = None,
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
        experiments: Pairs of the variables that were set and the table that resulted, as in
            `[(["dose"], trial)]`. Each table has the columns of `data`. An edge is oriented when an
            experiment sets just one of its ends.
        columns: The variables, if they are not all the columns.
        device: Checked, as in every job. The search always runs on the CPU.
    """
    reading = TableOptions(
        names=settled_names(names),
        weights=weights,
        missing=missing,
        na_values=na_values,
        bins=bins,
        sampling_weights=sampling_weights,
    )
    settings, run = (
        CpdagConfig.with_score(config, score),
        choose_run(backend, device, seed, progress),
    )
    return learn_class(data, experiments, columns, knowledge, reading, settings, run)
