import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import maskedncm_fast as mf
from maskedncm_fast.data.discrete.table import load_table
from maskedncm_fast.data.sources.csv_blocks import encode_block


def _csv(rows):
    codes = np.random.default_rng(0).integers(0, 3, (rows, 48))
    return pd.DataFrame(np.array(["low", "mid", "high"])[codes]).add_prefix("v").to_csv(index=False)


def _encode_csv_block():
    block = _csv(20_000).encode()
    return lambda: encode_block(block, 20_001, ",", 48, list(range(48)))


def _read_csv():
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "table.csv").write_text(_csv(20_000))
    return lambda: load_table(Path(folder.name, "table.csv"), backend="native")


def _read_graph():
    text = mf.Graph(range(500), [(node // 2, node) for node in range(1, 500)]).to_text("dot")
    return lambda: mf.read_graph(io.StringIO(text))


WORKLOADS = {
    "encode_csv_block": _encode_csv_block,
    "read_csv": _read_csv,
    "read_graph": _read_graph,
}
