"""Reading a CSV file into encoded columns, against pyarrow's reader alone."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import harness
from maskedncm_fast.data.discrete.table import load_table

ROWS, COLUMNS = 10**6, 48
NAMES = [f"v{number:02}" for number in range(COLUMNS)]


def write(path, labels, rows):
    codes = np.random.default_rng(0).integers(0, len(labels), (COLUMNS, rows), np.int8)
    table = pa.table([pa.DictionaryArray.from_arrays(row, labels) for row in codes], NAMES)
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return codes


def read(path):
    return load_table(path, backend="native")


@pytest.mark.parametrize(("kind", "labels"), [("digits", [0, 1]), ("words", ["no", "yes"])])
def bench_csv(benchmark, tmp_path, kind, labels):
    path = tmp_path / "table.csv"
    codes = write(path, labels, ROWS)
    np.testing.assert_array_equal(read(path).codes, codes)
    own, others = harness.interleave(
        benchmark, lambda: read(path), {"pyarrow": lambda: pyarrow.csv.read_csv(path)}, rounds=7
    )
    harness.report(
        f"Time to read and encode a CSV of 10^6 x 48 {kind}, over pyarrow's to read it",
        own / others["pyarrow"],
        at_most=1.5,
        unit="x",
        detail=f"{harness.duration(own)}; pyarrow {harness.duration(others['pyarrow'])}",
    )


def bench_csv_scaling(benchmark, tmp_path):
    large, small = tmp_path / "large.csv", tmp_path / "small.csv"
    for path, rows in (large, ROWS), (small, ROWS // 10):
        codes = write(path, [0, 1], rows)
        np.testing.assert_array_equal(read(path).codes, codes)
    own, others = harness.interleave(
        benchmark, lambda: read(large), {"small": lambda: read(small)}, rounds=5
    )
    harness.report(
        "Time to read a CSV of 10^6 rows, over that for 10^5",
        own / others["small"],
        at_most=10,
        unit="x",
        detail=f"{harness.duration(own)}; {harness.duration(others['small'])}",
    )
