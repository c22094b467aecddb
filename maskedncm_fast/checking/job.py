"""From a table and a graph to the result of `check`."""

from typing import Any

import numpy as np
import pandas as pd

from .._core.errors import WarningLog, listing
from .._core.run import Run
from ..data.discrete.outcomes import cut_at_quantiles, with_vector_nodes
from ..data.discrete.table import load_table
from ..data.discrete.vectors import Vectors
from ..data.options import TableOptions
from ..data.sources.frames import open_table
from ..graphs.graph import Graph
from .independences import Independence, implied_independences
from .p_values import rejected, run_tests
from .result import GraphCheck

_FEW_CLUSTERS = 30


def check_graph(
    data: Any, graph: Graph, significance: float, vectors: Any, reading: TableOptions, run: Run
) -> GraphCheck:
    independences, warnings = implied_independences(graph), WarningLog()
    nodes = [name for name in graph.nodes if name not in graph.latent]
    opened = open_table(data, Vectors.of(vectors, nodes, ()).columns(nodes), reading.names)
    owners = Vectors.of(vectors, nodes, opened.header)
    columns = owners.columns(nodes)
    table = load_table(
        opened.data, columns, (), reading, backend=run.backend, warnings=warnings, measured=columns
    )
    table = with_vector_nodes(cut_at_quantiles(table, "For the tests"), owners)

    p_values, sizes = run_tests(table, independences, run).T
    order, is_rejected = np.lexsort((-sizes, p_values)), rejected(p_values, significance)
    ranked = [independences[place] for place in order]
    tests = pd.DataFrame(
        {name: [getattr(test, name) for test in ranked] for name in Independence._fields}
        | {"p_value": p_values[order], "size": sizes[order], "rejected": is_rejected[order]}
    )

    notes = list(table.notes)
    if not independences:
        warnings.add("The graph implies no independence, so no table could contradict it.")
    if empty := int(np.isnan(sizes).sum()):
        (warnings.add if 2 * empty > len(tests) else notes.append)(
            f"{empty:,} of the {len(tests):,} tests had nothing to compare, because too few rows "
            "agree on the given variables and differ in both of the others."
        )
    if table.clusters is not None and (clusters := table.clusters.max() + 1) < _FEW_CLUSTERS:
        warnings.add(f"With only {clusters} clusters, the tests can miss even a strong dependence.")
    held = {name for test in ranked[: is_rejected.sum()] for name in test.given}
    if binned := sorted(held.intersection(table.continuous)):
        warnings.add(
            f"Some rejected tests hold {listing(binned)} fixed only to within a narrow bin. That "
            "can leave a dependence of small `size` in a true graph."
        )
    rows = table.rows if table.repeats is None else int(np.sum(table.repeats))
    return GraphCheck(tests, graph, rows, significance, run.backend, tuple(notes), tuple(warnings))
