"""Estimate the effect of a treatment from a table."""

from collections.abc import Collection, Sequence
from typing import Any

from .._core.backend import Backend
from .._core.config import Config
from ..data.numeric.table import Missing
from ..data.options import TableOptions
from ..effects.estimate import estimate_effect
from ..effects.methods import method_named
from ..effects.options import EffectOptions, asked_levels, column_names, group_column
from ..effects.result import Effect
from ..graphs.draft import Names
from ..graphs.job_input import settled_names
from ..kernels.choice import choose_run


def effect(
    data: Any,
    treatment: str,
    outcome: str,
    *,
    covariates: Sequence[str] | None = None,
    graph: Any = None,
    treated: Any = None,
    control: Any = None,
    at: Sequence[Any] | None = None,
    target: str = "all",
    scale: str = "difference",
    by: str | None = None,
    confidence: float = 0.95,
    benchmark: Sequence[str] | None = None,
    categorical: Collection[str] = (),
    missing: Missing = "error",
    na_values: Any = None,
    weights: Any = None,
    sampling_weights: Any = None,
    cluster: Any = None,
    names: Names = None,
    convention: str | None = None,
    method: str = "doubly_robust",
    config: Config | str | None = None,
    backend: Backend = "auto",
    device: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Effect:
    """The average effect of `treatment` on `outcome`, with an interval, and each row's effect.

    Args:
        data: A table, or the path of one.
        treatment: A column of two values, of several labels, or of doses.
        outcome: A column of numbers, or of two labels.
        covariates: The columns that may be adjusted for. By default, all the others.
        graph: A causal graph, or the result of `discover`. Only a set of covariates that is valid
            in it is adjusted for, and `NoAdjustmentSetError` says when there is none.
        treated: The label or dose whose effect is wanted. Of two values, it may be left out for
            numbers, where it is the larger, and for pairs such as "yes" and "no".
        control: The label or dose to compare it with.
        at: The doses or labels for the result's `curve` and `contrasts`. The first is the control
            and the last the treated, unless those are given.
        target: Whose effect: "all", "treated", "control", or "overlap" for the rows that could
            have gone either way.
        scale: "difference", "ratio" or "odds_ratio", of the two mean outcomes.
        by: A column, settled before the treatment, whose groups each get an effect in `groups`.
        confidence: The level of every interval.
        benchmark: The covariates that `sensitivity` and the report compare a hidden confounder to.
        categorical: Columns whose numbers are labels.
        missing: "drop" uses only the rows that are complete in the columns read.
        na_values: Further codes that mean missing, such as -9, for all columns or by column.
        weights: The column, or an array, that says how many times each row was seen. A row then
            stands that many times in `row_effects` and `propensity`.
        sampling_weights: The column, or an array, of a survey's weights.
        cluster: The column, or an array, that labels the groups of rows that were drawn or treated
            together. It is adjusted for only if `covariates` or `graph` calls for that too.
        names: In column order, for a table that has none or a graph that is only numbered.
        convention: Which way the edges point, if `graph` is an adjacency matrix.
        method: "doubly_robust", or "paper" for the VAE of G-ADMG-CL+P.
        config: An `EffectConfig` or, for "paper", a `PaperConfig`; or the name of a preset.
    """
    estimator = method_named(method)
    settings = estimator.config_class.resolve(estimator.preset if config is None else config)
    options = EffectOptions(
        treatment=str(treatment),
        outcome=str(outcome),
        treated=treated,
        control=control,
        at=asked_levels(at),
        target=target,
        scale=scale,
        by=group_column(by),
        confidence=confidence,
        covariates=column_names("covariates", covariates),
        benchmark=column_names("benchmark", benchmark),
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
    run = choose_run(backend, device, seed, progress, estimator.cuda_kernels)
    return estimate_effect(data, options, estimator, settings, run)
