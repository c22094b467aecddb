"""What a job's `graph` argument may be."""

import os
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from .._core.errors import GraphError
from .draft import Draft, Names
from .formats import grid, read_draft, read_graph
from .formats.recognise import dict_draft, parse_text
from .graph import Graph
from .matrix import matrix_draft
from .objects import object_draft

_GRAPH_TEXT = re.compile(r"\n|->|<-|</|\s--\s|\{.*\}\s*$|^\s*(graph\s*)?\[.*\]\s*$")


def as_graph(
    graph: Any,
    *,
    names: Names = None,
    convention: str | None = None,
    threshold: float | None = None,
) -> Graph:
    """Whatever `graph` is, as a Graph. The options are those of `read_graph`.

    It may be a path, the text of a graph file, an adjacency matrix, the result of `discover`, or an
    object from networkx, pgmpy, causal-learn, pyAgrum or DoWhy.
    """
    if isinstance(graph, Graph) and names is None:
        return graph
    if _is_file(graph):
        return read_graph(graph, names, convention, threshold=threshold)
    return as_draft(graph, names, convention, threshold).graph()


def as_draft(
    graph: Any, names: Names = None, convention: str | None = None, threshold: float | None = None
) -> Draft:
    if _is_file(graph):
        return read_draft(graph, names, convention, threshold)
    if isinstance(graph, str):
        return parse_text(graph, names, convention, threshold)
    if isinstance(graph, Draft):
        return graph.renamed(names)
    if isinstance(graph, Graph):
        return Draft.of(graph).renamed(names)
    if draft := object_draft(graph):
        return draft.renamed(names)
    if isinstance(getattr(graph, "graph", None), Graph):
        return Draft.of(graph.graph).renamed(names)
    if _is_list_of_arcs(graph):
        draft = Draft()
        for a, b in graph:
            draft.add_edge(str(a), str(b))
        return draft.merge_opposite_arcs().renamed(names)
    if isinstance(graph, Mapping):
        return dict_draft(graph).renamed(names)
    if isinstance(graph, pd.DataFrame) and _reads_as_text(graph):
        # An edge list, or a matrix with its names in a column: both read as their files do.
        has_names = not isinstance(graph.index, pd.RangeIndex)
        return grid.parse(
            graph.to_csv(index=has_names, lineterminator="\n"), names, convention, threshold
        )
    if hasattr(graph, "shape") or isinstance(graph, list | tuple):
        return matrix_draft(graph, names, convention, threshold)
    raise GraphError(
        f"`graph` cannot be a {type(graph).__name__}. Give a Graph, a file's path, an adjacency "
        "matrix, or a graph from networkx, pgmpy, causal-learn, pyAgrum or DoWhy."
    )


def _is_file(graph: Any) -> bool:
    if isinstance(graph, str):
        return os.path.exists(graph) or not _GRAPH_TEXT.search(graph[:2000] + graph[2000:][-10:])
    return isinstance(graph, os.PathLike) or callable(getattr(graph, "readline", None))


def _reads_as_text(frame: pd.DataFrame) -> bool:
    if any(dtype.kind == "O" for dtype in frame.dtypes):
        return True
    is_square = frame.shape[0] == frame.shape[1]
    return not is_square and grid.has_edge_header(frame.iloc[:0].to_csv(index=False))


def _is_list_of_arcs(graph: Any) -> bool:
    if not isinstance(graph, list | tuple | set) and type(graph).__name__ != "OutEdgeView":
        return False
    if not all(isinstance(arc, list | tuple) and len(arc) == 2 for arc in graph):
        return False
    could_be_matrix = isinstance(graph, list | tuple) and len(graph) == 2
    return not could_be_matrix or any(isinstance(end, str) for arc in graph for end in arc)
