import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import maskedncm_fast as mf
from maskedncm_fast.data.discrete.table import load_table
from maskedncm_fast.kernels.encode_labels import encode_labels


def _csv(rows):
    codes = np.random.default_rng(0).integers(0, 3, (rows, 48))
    return pd.DataFrame(np.array(["low", "mid", "high"])[codes]).add_prefix("v").to_csv(index=False)


def _encode_labels():
    codes = np.random.default_rng(0).integers(0, 3, 10**6)
    cells = pa.array(["low", "mid", "high"]).take(codes)
    return lambda: encode_labels(cells, "native")


def _read_csv():
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "table.csv").write_text(_csv(20_000))
    return lambda: load_table(Path(folder.name, "table.csv"), backend="native")


def _read_graph():
    text = mf.Graph(range(500), [(node // 2, node) for node in range(1, 500)]).to_text("dot")
    return lambda: mf.read_graph(io.StringIO(text))


WORKLOADS = {
    "encode_labels": _encode_labels,
    "read_csv": _read_csv,
    "read_graph": _read_graph,
}
