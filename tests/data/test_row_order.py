import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import maskedncm_fast as mf
from maskedncm_fast.data.numeric.row_order import dependent_columns


def independent_rows(seed, rows):
    random = np.random.default_rng(seed)
    x, e, f = random.normal(size=(3, rows))
    site, rare = random.integers(12, size=rows), random.random(rows) < 0.02
    y = np.sin(2 * x) + np.cos(3 * site) + e / 5
    columns = {"x": x, "y": y, "site": site, "age": (40 + 9 * f).round(), "high": y > 0}
    return pd.DataFrame(columns).assign(rare=rare).astype(float)


def found_in(table):
    return dependent_columns(table.to_numpy(), [name == "site" for name in table])


@pytest.mark.parametrize("rows", [200, 5000])
@pytest.mark.parametrize("by", [[], ["x"], ["y"], ["site"], ["site", "x"], ["high", "age", "y"]])
def test_a_sorted_table_is_not_dependent(rows, by):
    for seed in range(3):
        table = independent_rows(seed, rows).sort_values(by, ascending=seed == 0)
        assert found_in(table) == []


def test_nor_is_one_sorted_by_a_column_that_it_lacks_or_by_labels_in_any_order():
    table = independent_rows(0, 5000)
    assert found_in(table.sort_values("y").drop(columns="y")) == []
    assert found_in(table.sort_values("site", key=np.sin)) == []
    assert found_in(table[["site", "high", "rare"]].sort_values(["site", "high", "rare"])) == []


@pytest.mark.parametrize("kind", ["series", "walk", "alternating", "panel", "panel by date"])
def test_series_and_panels_are_dependent(kind):
    random = np.random.default_rng(0)
    noise, units = random.normal(size=(1500, 2)), random.normal(size=(50, 2))
    rows = {
        "series": lfilter([1], [1, -0.5], noise, axis=0),
        "walk": noise.cumsum(axis=0),
        "alternating": lfilter([1], [1, 0.6], noise, axis=0),
        "panel": units.repeat(30, axis=0) + noise / 2,
        "panel by date": np.tile(units, (30, 1)) + noise,
    }[kind]
    table = pd.DataFrame(rows, columns=["a", "b"]).assign(other=random.normal(size=1500))
    assert found_in(table) == found_in(table.assign(time=range(1500))) == [0, 1]


def test_discover_names_the_columns():
    table = independent_rows(0, 400)[["x", "age"]].assign(level=lambda rows: rows["x"].cumsum())
    with pytest.warns(mf.MaskedNCMWarning, match="not independent: in 'level' they"):
        mf.discover(table)
