"""Tests conditional independences on the rows of a table.

Each test has two parts, and its p-value is twice the smaller of theirs. The first looks for any
dependence in any stratum. The second adds up the residuals over the strata, and so still finds a
steady dependence when each stratum holds only a few rows.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import pandas as pd

from .._core.progress import progress_bar
from .._core.run import Run
from ..data.discrete.contingency import group_rows
from ..data.discrete.outcomes import with_columns
from ..data.discrete.scales import summary_of
from ..data.discrete.table import Table
from ..kernels.count_cells import count_cells
from ..kernels.independence_statistics import independence_statistics
from .independences import Independence
from .surveys import deal_into_groups, survey_statistics

_MOST_TESTED_STATES = 64
_MOST_CELLS = 2**22  # of the tables that are held at once
_TESTS_PER_PASS = 1024


def run_tests(
    table: Table, tests: Sequence[Independence], run: Run, only_small: bool = False
) -> np.ndarray:
    """[tests, (p-value, size)]. The size is NaN where the rows have nothing to compare.

    With `only_small`, a p-value above 0.001 may be given as 1.
    """
    rows = table.rows if table.weights is None else float(table.weights.sum())
    table, tests = _with_testable_states(table, tests, rows)
    groups = None
    if table.clusters is not None or table.efficiency < 1 - 1e-9:
        table, groups = deal_into_groups(table, run.seed)
    tester, parts = _Tester(table, run, only_small), [np.empty((0, 2))]
    with progress_bar("Testing", len(tests), run.progress, "test") as bar:
        for start in range(0, len(tests), _TESTS_PER_PASS):
            own = tests[start : start + _TESTS_PER_PASS]
            found = tester.independent_rows(own) if groups is None else tester.survey(own, groups)
            p_values, excess = found
            # Linfoot's coefficient, which for normal variables is their partial correlation.
            sizes = np.sqrt(-np.expm1(-np.maximum(excess, 0) / rows))
            parts.append(np.column_stack([p_values, sizes]))
            bar.update(len(own))
    return np.concatenate(parts)


def rejected(p_values: np.ndarray, significance: float) -> np.ndarray:
    """By Holm's method, which rejects any true independence with at most that probability."""
    order = np.argsort(p_values, kind="stable")
    is_small = p_values[order] * np.arange(len(order), 0, -1) <= significance
    return np.logical_and.accumulate(is_small)[np.argsort(order)]


def readable_p(p_value: float) -> str:
    return f"p = {p_value:.2g}" if p_value >= 1e-15 else "p < 1e-15"


def _with_testable_states(
    table: Table, tests: Sequence[Independence], rows: float
) -> tuple[Table, Sequence[Independence]]:
    """A variable may be coarse where it is tested, but must be fine where it is held fixed."""
    columns, fixed, tested = {}, {}, {}
    for name, values in table.continuous.items():
        shares = np.linspace(0, 1, int(np.clip(math.sqrt(rows) / 2, 8, 255)) + 1)[1:-1]
        if any(name in test.given for test in tests):
            is_missing = np.isnan(values)
            edges = np.quantile(summary_of(values[~is_missing]), shares)
            codes = np.where(is_missing, len(edges) + 1, np.searchsorted(edges, values))
            fixed[name] = f"{name}\0fixed"
            columns[fixed[name]] = pd.RangeIndex(len(edges) + 2), codes.astype(np.uint8)
    for name, states in table.states.items():
        if len(states) > _MOST_TESTED_STATES:
            codes = table.columns[name].astype(int) * _MOST_TESTED_STATES // len(states)
            tested[name] = f"{name}\0tested"
            columns[tested[name]] = pd.RangeIndex(_MOST_TESTED_STATES), codes.astype(np.uint8)
    if not columns:
        return table, tests
    return with_columns(table, columns), [
        Independence(tested.get(a, a), tested.get(b, b), tuple(fixed.get(n, n) for n in given))
        for a, b, given in tests
    ]


class _Tester:
    """Its two ways of testing each give the p-values, and the statistics less their means."""

    def __init__(self, table: Table, run: Run, only_small: bool) -> None:
        self.table, self.backend = table, run.backend
        self.tail = partial(_tail, only_small=only_small)
        self.sizes = {name: len(states) for name, states in table.states.items()}
        self.strata = lru_cache(maxsize=1)(self._strata)

    def independent_rows(self, tests: Sequence[Independence]) -> tuple[np.ndarray, np.ndarray]:
        table, sizes, statistics = self.table, self.sizes, np.empty((len(tests), 6))
        most = min(max(4096, 4 * table.rows), _MOST_CELLS // 64)
        place = {name: column for column, name in enumerate(table.names)}
        dense, shapes, groups, room = [], [], {}, 4 * _MOST_CELLS
        for number, test in enumerate(tests):
            shape = math.prod(map(sizes.__getitem__, test.given)), sizes[test.a], sizes[test.b]
            if (cells := math.prod(shape)) <= most and cells <= room:
                room -= cells
                dense.append(number)
                shapes.append(shape)
                if (names := test.names) not in table.counted_ahead:
                    groups[names] = [place[name] for name in names]
            else:
                own = self._occupied_cells(test, 0, 1)[0]
                found = independence_statistics([own.ravel()], [own.shape], self.backend)
                statistics[number] = found[0]
        counted = table.counted_ahead
        if groups:
            own_sizes = [sizes[name] for name in table.names]
            tables = count_cells(
                table.codes, own_sizes, [*groups.values()], table.weights, self.backend
            )
            counted = counted | dict(zip(groups, tables, strict=True))
        if dense:
            tables = [counted[tests[number].names] for number in dense]
            statistics[dense] = independence_statistics(tables, shapes, self.backend)

        deviance, mean, variance, third, pooled, freedom = statistics.T
        # The three cumulants understate the tail of one rare cell, which one degree bounds.
        anywhere, ones = self.tail(deviance - mean, variance, third), np.ones(len(tests))
        if anywhere.min() < 1:
            anywhere = np.maximum(anywhere, self.tail(deviance - 1, 2 * ones, 8 * ones))
        steady = self.tail(pooled - freedom, 2 * freedom, 8 * freedom)
        excess = np.where(freedom > 0, deviance - mean, np.nan)
        return _combined(tests, anywhere, steady), excess

    def survey(
        self, tests: Sequence[Independence], groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        count = int(groups.max()) + 1
        statistics = [survey_statistics(self._occupied_cells(t, groups, count)) for t in tests]
        anywhere, steady = np.transpose(statistics, (1, 2, 0))
        excess = np.where(anywhere[1] > 0, anywhere[0], np.nan)
        return _combined(tests, self.tail(*anywhere), self.tail(*steady)), excess

    def _occupied_cells(
        self, test: Independence, groups: np.ndarray | int, count: int
    ) -> np.ndarray:
        """[groups, strata, a, b], for as many of the strata with several rows as fit in memory."""
        columns, states = self.table.columns, (self.sizes[test.a], self.sizes[test.b])
        stratum, useful = self.strata(test.given)
        kept = max(min(useful, _MOST_CELLS // (count * math.prod(states))), 1)
        shape = count, kept + 1, *states
        at = groups, np.minimum(stratum, kept), columns[test.a], columns[test.b]
        cells = np.bincount(np.ravel_multi_index(at, shape), self.table.weights, math.prod(shape))
        return cells.reshape(shape)[:, :kept].astype(float)

    def _strata(self, given: tuple[str, ...]) -> tuple[np.ndarray, int]:
        """Each row's stratum, numbered from the fullest, and how many hold more than one row."""
        columns = [self.table.columns[name] for name in given]
        numbers, _ = group_rows(columns, [self.sizes[name] for name in given], self.table.rows)
        totals = np.bincount(numbers, self.table.repeats)
        return np.argsort(np.argsort(-totals, kind="stable"))[numbers], int((totals > 1).sum())


def _combined(
    tests: Sequence[Independence], anywhere: np.ndarray, steady: np.ndarray
) -> np.ndarray:
    has_strata = [bool(test.given) for test in tests]
    return np.where(has_strata, np.minimum(2 * np.minimum(anywhere, steady), 1), anywhere)


def _tail(
    excess: np.ndarray, variance: np.ndarray, third: np.ndarray, only_small: bool
) -> np.ndarray:
    """The upper tail of the shifted and scaled chi-squared law that has these cumulants."""
    is_wanted = variance > 1e-9
    variance = np.where(is_wanted, variance, 1)
    scale = np.maximum(third / (4 * variance), 1e-3 * np.sqrt(variance))
    freedom = variance / (2 * scale**2)
    statistic = np.maximum(freedom + excess / scale, 0)
    if only_small:  # by Fisher's approximation, which usually spares `bound` a slow import
        is_wanted &= np.sqrt(2 * statistic) - np.sqrt(np.maximum(2 * freedom - 1, 0)) > 3
    if not is_wanted.any():
        return np.ones(len(excess))
    from scipy.special import chdtrc

    return np.where(is_wanted, chdtrc(freedom, statistic), 1)
