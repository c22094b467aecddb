"""The statistics behind `check`, against SciPy and against permuting the rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from maskedncm_fast import _native
from maskedncm_fast.checking.p_values import rejected
from maskedncm_fast.kernels.independence_statistics import independence_statistics


def statistics_of(table, backend="native"):
    table = np.asarray(table, float)
    return independence_statistics([table.ravel()], [table.shape], backend)[0]


def deviance(table):
    table = table[table.any(1)][:, table.any(0)]
    if min(table.shape) < 2:
        return 0
    return stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic


@given(st.integers(0, 2**32), st.sampled_from([0.3, 3, 30, 1e4, 1e12]))
def test_the_kernel_matches_the_reference(isa, seed, mean):
    rng = np.random.default_rng(seed)
    shapes = [tuple(rng.integers(1, 6, 3)) for _ in range(4)]
    tables = [rng.poisson(mean * rng.exponential(size=s) ** 4).ravel() * 1.0 for s in shapes]
    native, plain = (independence_statistics(tables, shapes, b) for b in ("native", "reference"))
    np.testing.assert_allclose(native, plain, rtol=1e-6, atol=1e-6)


@given(st.integers(0, 2**32))
def test_the_deviance_is_the_g_statistic(seed):
    rng = np.random.default_rng(seed)
    table = rng.poisson(5 * rng.exponential(size=rng.integers(1, 5, 3)))
    assert statistics_of(table)[0] == pytest.approx(sum(map(deviance, table)), abs=1e-9)


@pytest.mark.parametrize(("total", "row", "column"), [(2, 1, 1), (9, 3, 7), (5000, 3, 11)])
def test_the_cumulants_of_a_small_table_are_exact(total, row, column):
    cells = np.arange(max(row + column - total, 0), min(row, column) + 1)
    tables = [np.array([[x, row - x], [column - x, total - row - column + x]]) for x in cells]
    values, chances = (
        np.array([*map(deviance, tables)]),
        stats.hypergeom.pmf(cells, total, row, column),
    )
    mean = chances @ values
    expected = [mean, *(chances @ (values - mean) ** power for power in (2, 3))]
    assert statistics_of(tables[:1])[1:4] == pytest.approx(expected, abs=1e-9)


def test_a_sparse_table_is_centred_and_scaled_under_permutation():
    law = stats.random_table([1, 2, 3, 9, 25], [1, 1, 4, 14, 20], seed=0)
    found = independence_statistics(law.rvs(5000).reshape(5000, -1), [(1, 5, 5)] * 5000, "native")
    excess = found[:, 0] - found[:, 1]
    assert abs(excess.mean()) < 4 * excess.std() / np.sqrt(5000)
    assert excess.var() == pytest.approx(found[:, 2].mean(), rel=0.1)


def test_holms_method_stops_at_the_first_test_that_it_keeps():
    found = rejected(np.array([0.04, 0.001, 0.03, 0.016]), 0.05)
    assert found.tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("cells", "shape"), [([1, 2, 3], [1, 2, 2]), ([1, np.nan], [1, 1, 2]), ([1], [1, -1, -1])]
)
def test_the_kernel_refuses_what_is_no_table(isa, cells, shape):
    with pytest.raises(ValueError):
        _native.call(
            "independence_statistics", np.array(cells, float), np.array(shape), np.empty(6)
        )
