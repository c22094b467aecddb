"""`effect`, from its options to its result: the graph, the table, the models, the answer."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._core.config import Config
from .._core.errors import WarningLog
from .._core.run import Run
from .._core.schema import locate
from ..data.sources.cells import state_key
from .adjustment import adjustment_set, read_graph_for
from .checks.balance import balance_table
from .checks.overlap import check_overlap
from .checks.post_treatment import check_post_treatment
from .checks.sensitivity import sensitivity_inputs
from .config import EffectConfig
from .contrasts import Comparer
from .doubly_robust import Averages, Population, fit_models
from .methods import Method
from .options import EffectOptions
from .result import Effect
from .table import EffectTable, read_effect_table


def estimate_effect(
    data: Any, options: EffectOptions, method: Method, config: Config, run: Run
) -> Effect:
    warnings = WarningLog()
    if options.graph is not None:
        data, graph, available = read_graph_for(data, options, warnings)
        roles = options.treatment, options.outcome
        chosen = adjustment_set(graph, *roles, available, warnings, options.by)
        options = replace(options, covariates=chosen)
    elif options.convention is not None:
        warnings.add("`convention` has no effect without a `graph`. Give one, or leave it out.")
    table = read_effect_table(data, options, run, warnings)
    method.check(options, table.treatment)
    comparer, target = Comparer(table, options, warnings), Population(options.target)
    groups = [Population(options.target, group) for group in range(len(table.groups))]
    for population in (target, *groups):
        comparer.check(population)
    caused = check_post_treatment(table, warnings) if options.graph is None else []

    settings = config if isinstance(config, EffectConfig) else EffectConfig()
    cohort = table.sample(settings.fitting_rows, np.random.default_rng(run.seed))
    models = fit_models(cohort, table.treatment, settings, run)
    averages = Averages(models, table.rows, table.chunks(), [Population(), target, *groups])
    check_overlap(table, averages, options.target, caused, warnings)
    found = _doubly_robust_effect(comparer, averages, groups, settings)
    if method.surfaces_location:
        surfaces = locate(method.surfaces_location)(table, config, run, warnings)
        found = _with_surfaces(found, surfaces, table, run)
    return replace(found, method=method.name, config=config, warnings=tuple(warnings))


def _doubly_robust_effect(
    comparer: Comparer, averages: Averages, groups: list[Population], config: EffectConfig
) -> Effect:
    table, options, run = comparer.table, comparer.options, averages.models.run
    treatment, target = table.treatment, Population(options.target)
    means = averages.means(target)
    headline = comparer.headline(means, target)
    difference = comparer.contrast(
        means, treatment.control, treatment.treated, "difference", target
    )
    ate = difference.estimate
    if options.target != "all":
        everyone = averages.means(Population())
        ate = comparer.contrast(
            everyone, treatment.control, treatment.treated, "difference", Population()
        ).estimate
    surfaces, predictions = averages.surfaces()
    na_values = options.table.na_values
    codes = {name: _numeric_codes(na_values, name) for name in table.adjusted_for}
    return Effect(
        estimate=headline.estimate,
        interval=(headline.low, headline.high),
        standard_error=headline.standard_error,
        confidence=float(options.confidence),
        target=options.target,
        scale=options.scale,
        ate=ate,
        curve=comparer.curve(means),
        contrasts=comparer.contrasts(means, target),
        groups=_group_table(comparer, averages, groups) if groups else None,
        adjusted_for=table.adjusted_for,
        treatment=treatment.name,
        treated=treatment.levels[treatment.treated],
        control=treatment.levels[treatment.control],
        outcome=table.outcome.name,
        event=table.event,
        rows=len(table.rows),
        treated_rows=int((table.rows.arm == treatment.treated).sum()) * (not treatment.doses),
        dropped_rows=table.numeric.dropped_rows,
        clusters=table.clusters,
        row_effects=np.diff(table.units.restore(predictions))[:, 0],
        propensity=None if treatment.doses else averages.scores[:, treatment.treated].copy(),
        method="doubly_robust",
        config=config,
        backend=run.backend,
        device=run.device,
        warnings=(),
        columns=table.covariates,
        surfaces=surfaces,
        units=table.units,
        notes=table.notes,
        _missing_codes=tuple((name, own) for name, own in codes.items() if own),
        _label_inputs=table.label_inputs,
        _balance=balance_table(table, averages, target),
        _sensitivity=sensitivity_inputs(comparer, averages, difference, config),
    )


def _group_table(comparer: Comparer, averages: Averages, groups: list[Population]) -> pd.DataFrame:
    found = [comparer.headline(averages.means(group), group)[:3] for group in groups]
    index = pd.Index(comparer.table.groups, name=comparer.options.by)
    assert averages.rows.group is not None
    counts = np.bincount(averages.rows.group)
    return pd.DataFrame(found, index, ["estimate", "low", "high"]).assign(rows=counts)


def _with_surfaces(robust: Effect, surfaces: Any, table: EffectTable, run: Run) -> Effect:
    """The average of other surfaces. The doubly robust interval is stretched to hold it."""
    units, (low, high) = table.units, robust.interval
    parts = [surfaces.predict(rows.x, rows.labels, run) for rows in table.chunks()]
    predictions = np.concatenate(parts)
    widest = np.ptp(units.limits) if units.limits else np.inf
    ate = float(np.clip(units.scale * np.diff(predictions).mean(), -widest, widest))
    return replace(
        robust,
        ate=ate,
        estimate=ate,
        interval=(min(low, ate), max(high, ate)),
        standard_error=None,
        curve=None,
        contrasts=None,
        row_effects=np.diff(units.restore(predictions))[:, 0],
        surfaces=surfaces,
        _sensitivity=None,
    )


def _numeric_codes(na_values: Any, name: str) -> tuple[float, ...]:
    """The codes that could pass for a column's numbers. Any other is refused as it is."""
    if isinstance(na_values, Mapping):
        na_values = {str(column): codes for column, codes in na_values.items()}.get(name)
    is_list = isinstance(na_values, Iterable) and not isinstance(na_values, str)
    keys = map(state_key, na_values if is_list else [na_values])
    return tuple(sorted(float(key) for key in keys if isinstance(key, Real)))
