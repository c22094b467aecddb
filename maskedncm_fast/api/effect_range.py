"""Estimate an effect in every DAG of a class."""

from collections.abc import Collection, Sequence
from typing import Any

from .._core.backend import Backend
from ..data.numeric.table import Missing
from ..data.options import TableOptions
from ..effects.config import EffectConfig
from ..effects.options import EffectOptions, asked_levels, column_names
from ..effects.range import EffectRange, estimate_range
from ..graphs.draft import Names
from ..graphs.job_input import settled_names
from ..kernels.choice import choose_run


def effect_range(
    data: Any,
    treatment: str,
    outcome: str,
    graph: Any,
    *,
    covariates: Sequence[str] | None = None,
    treated: Any = None,
    control: Any = None,
    at: Sequence[Any] | None = None,
    target: str = "all",
    scale: str = "difference",
    confidence: float = 0.95,
    categorical: Collection[str] = (),
    missing: Missing = "error",
    na_values: Any = None,
    weights: Any = None,
    sampling_weights: Any = None,
    cluster: Any = None,
    names: Names = None,
    convention: str | None = None,
    config: EffectConfig | str | None = None,
    backend: Backend = "auto",
    device: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> EffectRange:
    """The effect of `treatment` on `outcome` in each DAG of a class, their range and an interval.

    Args:
        graph: A CPDAG, or any graph with undirected edges, in any form that `bound` takes.
        at: The two doses or labels to compare, control first. By default a dose's quartiles.

    The other options are those of `effect`.
    """
    options = EffectOptions(
        treatment=str(treatment),
        outcome=str(outcome),
        treated=treated,
        control=control,
        at=asked_levels(at),
        target=target,
        scale=scale,
        confidence=confidence,
        covariates=column_names("covariates", covariates),
        graph=graph,
        convention=convention,
        categorical=categorical,
        table=TableOptions(
            names=settled_names(names),
            weights=weights,
            missing=missing,
            na_values=na_values,
            sampling_weights=sampling_weights,
            cluster=cluster,
        ),
    )
    run = choose_run(backend, device, seed, progress, cuda_kernels=None)
    return estimate_range(data, options, EffectConfig.resolve(config), run)
