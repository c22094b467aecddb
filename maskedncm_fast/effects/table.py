"""A table seen as covariates, a treatment and an outcome."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._core.errors import DataError, InputError, WarningLog, suggestion
from .._core.run import Run
from ..data.numeric.checks import copied_rows, warn_of_copied_rows, warn_of_extremes
from ..data.numeric.survey import MOST_LEVELS
from ..data.numeric.table import NumericColumn, NumericTable, read_numeric
from .cohort import Cohort
from .inputs import LabelInputs, has_many_labels, input_owners, inputs_from
from .labels import label_inputs, numbers_that_act_like_labels, settles_treatment
from .options import EffectOptions
from .treatment import Treatment, read_treatment
from .units import OutcomeUnits, outcome_units

_LEAST_ROWS, _MOST_INPUTS, _MOST_LABELS = 20, 2000, 10**6


@dataclass(frozen=True, eq=False)
class EffectTable:
    """The checked roles of a table's columns. The covariates are read a chunk at a time."""

    numeric: NumericTable
    treatment: Treatment
    outcome: NumericColumn
    units: OutcomeUnits
    event: Any  # for an outcome of two labels, the one that is counted
    rows: Cohort  # all of them, without their covariates
    preview: Cohort  # at most some thousands, with the inputs of `covariates` alone
    covariates: tuple[NumericColumn, ...]
    label_inputs: tuple[LabelInputs, ...]
    groups: tuple[Any, ...]  # the labels of `by`
    notes: tuple[str, ...]

    @property
    def owners(self) -> list[str]:
        return input_owners(self.covariates, self.label_inputs)

    @property
    def label_owners(self) -> list[str]:
        return [own.name for own in self.label_inputs]

    @property
    def clusters(self) -> int | None:
        return None if self.rows.cluster is None else int(self.rows.cluster.max()) + 1

    @property
    def adjusted_for(self) -> tuple[str, ...]:
        names = {column.name for column in self.covariates}
        return tuple(name for name in self.numeric.given_order if name in names)

    def adjusting_for(self, names: Collection[str]) -> "EffectTable":
        inputs = [name in names for name in input_owners(self.covariates)]
        return replace(
            self,
            preview=replace(self.preview, x=self.preview.x[:, inputs]),
            covariates=tuple(column for column in self.covariates if column.name in names),
            label_inputs=tuple(own for own in self.label_inputs if own.name in names),
        )

    def chunks(self) -> Iterator[Cohort]:
        start = 0
        for values in _chunks(self.numeric, self.covariates):
            yield self._with_inputs(self.rows.take(slice(start, start + len(values))), values)
            start += len(values)

    def sample(self, most: int, random: np.random.Generator) -> Cohort:
        """Every row, or `most` of them with the arms as near equal as they can be."""
        drawn, parts, start = self.rows.balanced(most, random), [], 0
        for values in _chunks(self.numeric, self.covariates):
            first, last = np.searchsorted(drawn.index, [start, start + len(values)])
            parts.append(values[drawn.index[first:last] - start])
            start += len(values)
        return self._with_inputs(drawn, np.concatenate(parts))

    def _with_inputs(self, rows: Cohort, values: np.ndarray) -> Cohort:
        x, labels = inputs_from(self.covariates, self.label_inputs, values)
        indicators = tuple(own.indicators for own in self.label_inputs)
        return replace(rows, x=x, labels=labels, indicators=indicators)


def read_effect_table(
    data: Any, options: EffectOptions, run: Run, warnings: WarningLog
) -> EffectTable:
    """With a graph, `options.covariates` are those that it calls for, and none may be left out."""
    roles = [options.treatment, options.outcome]
    needed = [*roles, *filter(None, [options.by])]
    if options.graph is not None:
        needed += options.covariates or ()
    numeric = read_numeric(
        data,
        warnings,
        options.table,
        columns=options.covariates,
        needed=needed,
        categorical=options.categorical,
        most_levels=_MOST_LABELS,
    )
    column = dict(zip(numeric.names, numeric.columns, strict=True))
    sample = dict(zip(numeric.names, numeric.sample.T, strict=True))
    covariates = tuple(own for own in numeric.columns if own.name not in roles)
    units, sign, event = outcome_units(column[options.outcome])
    _check_size(numeric, covariates)
    many = [own.name for own in covariates if has_many_labels(own)]
    whole = _whole_columns(numeric, [*roles, *filter(None, [options.by]), *many])
    options = _in_declared_order(data, options, column[options.treatment])
    treatment = read_treatment(column[options.treatment], whole[options.treatment], options)
    arm_values = np.unique(whole[options.treatment])

    def cohort_of(values: dict[str, np.ndarray]) -> Cohort:
        t, y = (values[name] for name in roles)
        given, outcome = (column[name] for name in roles)
        return Cohort(
            x=np.empty((len(t), 0)),
            labels=np.empty((len(t), 0), dtype=int),
            arm=np.zeros(len(t), dtype=int) if treatment.doses else arm_values.searchsorted(t),
            dose=(t - given.mean) / given.scale if treatment.doses else None,
            y=sign * (y - outcome.mean) / outcome.scale,
            weight=np.ones(len(t)),
            cluster=None,
            group=None,
            index=np.arange(len(t)),
            arms=treatment.arms,
            indicators=(),
        )

    rows, groups = replace(cohort_of(whole), cluster=numeric.clusters), ()
    if numeric.sampling_weights is not None:
        rows = replace(rows, weight=numeric.sampling_weights)
    if options.by is not None:
        groups, codes = _groups(column[options.by], whole[options.by])
        _check_no_group_is_empty(data, options, groups)
        rows = replace(rows, group=codes)
    values = numeric.sample[:, [name not in roles for name in numeric.names]]
    preview = replace(cohort_of(sample), x=inputs_from(covariates, (), values)[0])
    outcome = column[options.outcome]
    table = EffectTable(
        numeric,
        treatment,
        outcome,
        units,
        event,
        rows,
        preview,
        covariates,
        (),
        groups,
        numeric.notes,
    )
    warn_of_extremes(numeric, warnings, "distort the estimate")
    if numeric.clusters is None:
        warn_of_copied_rows(numeric, warnings, "makes the interval too narrow")
    table = _with_label_inputs(table, needed, run, warnings)
    check_benchmark(options.benchmark or (), table.adjusted_for)
    return table


def check_benchmark(names: Sequence[str], adjusted_for: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in adjusted_for]:
        hint = suggestion(unknown[0], adjusted_for) if adjusted_for else "Leave `benchmark` out."
        raise InputError(f"`benchmark` names {unknown[0]!r}, which is not adjusted for. {hint}")


def _with_label_inputs(
    table: EffectTable, needed: Collection[str], run: Run, warnings: WarningLog
) -> EffectTable:
    numeric, treatment, notes = table.numeric, table.treatment.name, list(table.notes)
    distinct = ~copied_rows(list(numeric.sample.T))
    numbers = {
        own.name: numeric.sample[distinct, numeric.names.index(own.name)]
        for own in table.covariates
        if own.kind == "continuous"
    }
    acting = numbers_that_act_like_labels(numbers, table.preview.take(distinct), run.device)
    many = [own.name for own in table.covariates if has_many_labels(own)]
    columns, left_out = _whole_columns(numeric, sorted([*many, *acting])), set()
    for name in list(columns):
        if not settles_treatment(columns[name], table.rows.exposure):
            if name in acting:
                notes.append(f"{name!r} acts like a label, so each value has an effect of its own.")
            continue
        del columns[name]
        fact = f"Rows that share a value of {name!r} nearly always share their {treatment!r}"
        if name in many and name in needed:
            raise DataError(f"{fact}, so no effect can be told from theirs. Use a coarser column.")
        if name in many:
            left_out.add(name)
            fact += ", so it cannot be adjusted for and was left out"
        if name in many or table.rows.cluster is None:
            warnings.add(
                f"{fact}. If they were treated together, the interval needs cluster={name!r}."
            )
    table = table.adjusting_for(set(table.adjusted_for) - left_out)
    return replace(table, label_inputs=label_inputs(columns, table.rows), notes=tuple(notes))


def _chunks(numeric: NumericTable, columns: Sequence[NumericColumn]) -> Iterator[np.ndarray]:
    sample = numeric.sample[:, [numeric.names.index(column.name) for column in columns]]
    return replace(numeric, columns=tuple(columns), sample=sample).chunks()


def _whole_columns(numeric: NumericTable, names: Sequence[str]) -> dict[str, np.ndarray]:
    if not names:
        return {}
    columns = [numeric.columns[numeric.names.index(name)] for name in names]
    return dict(zip(names, np.concatenate(list(_chunks(numeric, columns))).T, strict=True))


def _groups(column: NumericColumn, values: np.ndarray) -> tuple[Any, np.ndarray]:
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) > MOST_LEVELS:
        raise InputError(
            f"`by` names {column.name!r}, which has {len(distinct):,} values, and the limit is "
            f"{MOST_LEVELS}. Cut it into bands in a new column, and name that."
        )
    if (distinct == distinct.round()).all() and np.abs(distinct).max() < 1e15:
        distinct = distinct.astype(int)
    return column.levels or tuple(distinct.tolist()), codes


def _category(data: Any, name: str | None) -> pd.CategoricalDtype:
    """What pandas declares of a column's labels, if anything."""
    column = data.get(name) if isinstance(data, pd.DataFrame) else None
    dtype = getattr(column, "dtype", None)
    return dtype if isinstance(dtype, pd.CategoricalDtype) else pd.CategoricalDtype([])


def _in_declared_order(data: Any, options: EffectOptions, column: NumericColumn) -> EffectOptions:
    """Labels such as low, medium and high run in their own order, and not the alphabet's."""
    category = _category(data, column.name)
    held = tuple(label for label in category.categories if label in column.levels)
    if options.at is None and category.ordered and len(held) == len(column.levels) > 2:
        return replace(options, at=held)
    return options


def _check_no_group_is_empty(data: Any, options: EffectOptions, groups: Sequence[Any]) -> None:
    declared = _category(data, options.by).categories
    if options.table.na_values is None and (empty := [x for x in declared if x not in groups]):
        raise DataError(
            f"The group {options.by!r} = {empty[0]!r} has no usable rows. Drop that category, for "
            "example with `.cat.remove_unused_categories()`."
        )


def _check_size(numeric: NumericTable, covariates: Sequence[NumericColumn]) -> None:
    inputs = len(input_owners(covariates))
    if inputs > _MOST_INPUTS:
        raise DataError(
            f"The covariates make {inputs:,} inputs, counting one for each label, and the "
            f"limit is {_MOST_INPUTS:,}. Choose fewer with `covariates` or `graph`."
        )
    numeric.require_rows(max(_LEAST_ROWS, len(numeric.columns) + 1), "an effect")
