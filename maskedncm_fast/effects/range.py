"""`effect_range`: the effect in each DAG of a class, where they need different adjustment sets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from .._core.errors import InputError, QuietWarningLog, WarningLog, listing
from .._core.plain import plain
from .._core.presentable import Presentable
from .._core.run import Run
from .adjustment import adjustment_sets, read_graph_for
from .checks.overlap import check_overlap
from .config import EffectConfig
from .contrasts import Comparer
from .doubly_robust import Averages, Population, fit_models
from .options import EffectOptions
from .regression.jumps import Jumps
from .table import read_effect_table
from .wording import NO_EFFECT, closing_lines, estimand_of, rows_of

_FEWEST_TUNING_ROWS, _FEWEST_LANDMARKS = 256, 128
_EFFECTS_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class EffectRange(Presentable):
    """The range of an effect over the DAGs of a class."""

    lower: float
    upper: float
    interval: tuple[float, float]  # holds the true DAG's effect, whichever that is
    # By rising value: low, high, the treatment's parents, adjusted_for and the share of the DAGs.
    effects: pd.DataFrame
    confidence: float
    target: str
    scale: str
    treatment: str
    treated: Any
    control: Any
    outcome: str
    event: Any
    rows: int
    dropped_rows: int
    clusters: int | None
    config: EffectConfig
    backend: str
    device: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def report_tables(self, in_full: bool) -> dict[str, pd.DataFrame]:
        sets = [
            "(no causal path)" if names is None else ", ".join(names)
            for names in self.effects["adjusted_for"]
        ]
        return {"effects": self.effects.assign(adjusted_for=sets)}

    def to_dict(self) -> dict[str, Any]:
        return {field.name: plain(getattr(self, field.name)) for field in fields(self)}

    def __repr__(self) -> str:
        low, high = self.interval
        lines = [
            f"{estimand_of(self)} lies in [{self.lower:.4g}, {self.upper:.4g}]",
            f"  {100 * self.confidence:g}% interval: {low:.4g} to {high:.4g}",
        ]
        distinct = self.effects.drop_duplicates("adjusted_for")
        for row in distinct.head(_EFFECTS_SHOWN).itertuples():
            if row.adjusted_for is None:
                lines.append(f"    {row.value:g} where the treatment does not cause the outcome")
            else:
                lines.append(
                    f"    {row.value:.4g} ({row.low:.4g} to {row.high:.4g}), adjusted for "
                    f"{listing(row.adjusted_for) or 'nothing'}"
                )
        if len(distinct) > _EFFECTS_SHOWN:
            lines.append(f"    and {len(distinct) - _EFFECTS_SHOWN:,} more in `effects`")
        lines.append(f"  from {rows_of(self)} ({self.backend}, {self.device})")
        return "\n".join([*lines, *closing_lines(self)])


def estimate_range(
    data: Any, options: EffectOptions, config: EffectConfig, run: Run
) -> EffectRange:
    if options.graph is None:
        raise InputError("`effect_range` needs a `graph`. Without one, use `effect`.")
    if options.at is not None and len(options.at) > 2:
        raise InputError("`effect_range` compares two levels. Give `at` only those, control first.")
    warnings = WarningLog()
    data, graph, available = read_graph_for(data, options, warnings)
    choices = adjustment_sets(graph, options.treatment, options.outcome, available)
    sets = list(dict.fromkeys(own.covariates for own in choices if own.covariates is not None))
    options = replace(options, covariates=tuple(sorted(set().union(*sets))))
    table = read_effect_table(data, options, run, warnings)
    treatment = table.treatment
    comparer = Comparer(replace(table, treatment=treatment.pair_only()), options, warnings)
    comparer.check(Population(options.target))

    values: dict[Any, tuple[float, ...]] = {None: (NO_EFFECT[options.scale],) * 3}
    values |= _effects_of(sets, comparer, config, run)
    rows = [
        (*values[own.covariates], {treatment.name: own.parents}, own.covariates, own.share)
        for own in choices
    ]
    columns = ["value", "low", "high", "parents", "adjusted_for", "share"]
    effects = pd.DataFrame(rows, columns=columns).sort_values(
        "value", kind="stable", ignore_index=True
    )
    return EffectRange(
        lower=float(effects["value"].min()),
        upper=float(effects["value"].max()),
        interval=(float(effects["low"].min()), float(effects["high"].max())),
        effects=effects,
        confidence=float(options.confidence),
        target=options.target,
        scale=options.scale,
        treatment=treatment.name,
        treated=treatment.levels[treatment.treated],
        control=treatment.levels[treatment.control],
        outcome=table.outcome.name,
        event=table.event,
        rows=len(table.rows),
        dropped_rows=table.numeric.dropped_rows,
        clusters=table.clusters,
        config=config,
        backend=run.backend,
        device=run.device,
        notes=table.notes,
        warnings=tuple(warnings),
    )


def _effects_of(
    sets: Sequence[tuple[str, ...]], comparer: Comparer, config: EffectConfig, run: Run
) -> dict[tuple[str, ...], tuple[float, float, float]]:
    """The sets share one sample, one search for jumps, and the effort that tunes one kernel."""
    if not sets:
        return {}
    table, target = comparer.table, Population(comparer.options.target)
    cohort = table.sample(config.fitting_rows, np.random.default_rng(run.seed))
    jumps = Jumps.found_in(cohort.distinct(), np.random.default_rng([run.seed, 2]))
    portion = 1 / math.sqrt(len(sets))
    config = replace(
        config,
        tuning_rows=_part_of(config.tuning_rows, portion, _FEWEST_TUNING_ROWS),
        landmarks=_part_of(config.landmarks, portion, _FEWEST_LANDMARKS),
    )
    found = {}
    for names in sets:
        own, overlap = table.adjusting_for(names), QuietWarningLog()
        rows, inputs = cohort.adjusting_for(names, table.owners, table.label_owners)
        models = fit_models(rows, own.treatment, config, run, jumps.among(inputs))
        chunks = [rows] if len(rows) == len(own.rows) else own.chunks()
        averages = Averages(models, own.rows, chunks, [target])
        found[names] = comparer.headline(averages.means(target), target)[:3]
        check_overlap(own, averages, target.target, [], overlap)
        if overlap:
            comparer.warnings.add(f"With the adjustment set {listing(names)}: {overlap[0]}")
    return found


def _part_of(whole: int, portion: float, fewest: int) -> int:
    return max(round(whole * portion), min(whole, fewest))
