"""Estimate the effect of a binary treatment from a table."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from .._core.backend import Backend
from .._core.errors import InputError, WarningLog, check_choice, check_real, listing
from ..data.numeric.checks import warn_of_copied_rows, warn_of_extremes
from ..data.numeric.table import Missing, read_numeric
from ..data.options import TableOptions
from ..data.sources.cells import state_key
from ..data.sources.frames import open_table
from ..effects.adjustment import adjustment_set
from ..effects.config import EffectConfig
from ..effects.estimate import estimate_effect
from ..effects.post_treatment import check_post_treatment
from ..effects.result import Effect
from ..effects.study import Study
from ..graphs.draft import Names
from ..graphs.job_input import check_graph_is_named, graph_for, settled_names
from ..kernels.choice import choose_run
from ..models.dual_latent.config import PaperConfig


def effect(
    data: Any,
    treatment: str,
    outcome: str,
    *,
    covariates: Sequence[str] | None = None,
    graph: Any = None,
    treated: Any = None,
    confidence: float = 0.95,
    categorical: Collection[str] = (),
    missing: Missing = "error",
    na_values: Any = None,
    weights: Any = None,
    names: Names = None,
    convention: str | None = None,
    method: str = "doubly_robust",
    config: EffectConfig | PaperConfig | str | None = None,
    backend: Backend = "auto",
    device: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Effect:
    """The average effect of `treatment` on `outcome`, with an interval, and each row's effect.

    Args:
        data: A table, or the path of one.
        treatment: A column of two values.
        outcome: A column of numbers, or of two labels.
        covariates: The columns that may be adjusted for. By default, all the others.
        graph: A causal graph, or the result of `discover`. Only a set of covariates that is valid
            in it is adjusted for, and `NoAdjustmentSetError` says when there is none.
        treated: The treatment's label that means treated. It may be left out for numbers, where
            it is the larger, and for pairs such as "yes" and "no".
        confidence: The level of the interval.
        categorical: Columns whose numbers are labels.
        missing: "drop" uses only the rows that are complete in the columns read.
        na_values: Further codes that mean missing, such as -9, for all columns or by column.
        weights: The column, or an array, that says how many times each row was seen. A row then
            stands that many times in `row_effects` and `propensity`.
        names: In column order, for a table that has none or a graph that is only numbered.
        convention: Which way the edges point, if `graph` is an adjacency matrix.
        method: "doubly_robust", or "paper" for the VAE of G-ADMG-CL+P.
        config: An `EffectConfig` or, for "paper", a `PaperConfig`; or the name of a preset.
    """
    settings = config_class(method).resolve(
        "ihdp" if method == "paper" and config is None else config
    )
    if check_real("confidence", confidence, 0, 1) in (0, 1):
        raise InputError(f"`confidence` must lie between 0 and 1, like 0.95, not {confidence!r}.")
    run = choose_run(backend, device, seed, progress, ["acyclicity"] if method == "paper" else None)

    treatment, outcome, warnings = str(treatment), str(outcome), WarningLog()
    covariates = _checked_roles(treatment, outcome, covariates)
    needed, names = [treatment, outcome], settled_names(names)
    if graph is not None:
        graph = graph_for(data, graph, names, convention)
        check_graph_is_named(graph, needed)
        available = covariates
        if available is None:
            # Nodes that the table lacks are hidden, and columns that the graph lacks are unused.
            opened = open_table(data, [*graph.nodes, *needed], names)
            data, available = opened.data, opened.found
        available = [name for name in available if name not in graph.latent]
        if unknown := [name for name in covariates or () if name not in graph.nodes]:
            warnings.add(f"The graph has no node for {listing(unknown)}, so they were left out.")
        covariates = adjustment_set(graph, treatment, outcome, available, warnings)
        needed += covariates

    reading = TableOptions(names=names, weights=weights, missing=missing, na_values=na_values)
    table = read_numeric(
        data, warnings, reading, columns=covariates, needed=needed, categorical=categorical
    )
    study = Study(table, treatment, outcome, treated)
    warn_of_extremes(table, warnings, "distort the estimate")
    warn_of_copied_rows(table, warnings, "makes the interval too narrow")
    if graph is None:
        check_post_treatment(study, warnings)
    found = estimate_effect(study, settings, float(confidence), run, warnings)
    codes = {name: _numeric_codes(na_values, name) for name in found.adjusted_for}
    return replace(
        found,
        notes=table.notes,
        _missing_codes=tuple((name, own) for name, own in codes.items() if own),
    )


def config_class(method: str) -> type[EffectConfig] | type[PaperConfig]:
    check_choice("method", method, ("doubly_robust", "auto", "paper"))
    return PaperConfig if method == "paper" else EffectConfig


def _numeric_codes(na_values: Any, name: str) -> tuple[float, ...]:
    """The codes that could pass for a column's numbers. Any other is refused as it is."""
    if isinstance(na_values, Mapping):
        na_values = {str(column): codes for column, codes in na_values.items()}.get(name)
    is_list = isinstance(na_values, Iterable) and not isinstance(na_values, str)
    keys = map(state_key, na_values if is_list else [na_values])
    return tuple(sorted(float(key) for key in keys if isinstance(key, Real)))


def _checked_roles(treatment: str, outcome: str, covariates: Any) -> list[str] | None:
    if treatment == outcome:
        raise InputError(f"{treatment!r} is both the treatment and the outcome. Name two columns.")
    if covariates is None:
        return None
    if isinstance(covariates, str) or not isinstance(covariates, Iterable):
        raise InputError(f"`covariates` must be a list of column names, not {covariates!r}.")
    names = [str(name) for name in covariates]
    for role, name in (("treatment", treatment), ("outcome", outcome)):
        if name in names:
            raise InputError(f"`covariates` holds the {role}, {name!r}. Remove it from the list.")
    return names
