"""From whatever a user gives as a graph to a Graph, and from there to a file."""

import os
import re
from collections.abc import Mapping
from typing import IO, Any

import pandas as pd

from .._core.container import ForeignFileError, is_zip, load
from .._core.errors import GraphError
from .._core.files import PathLike, existing_path, read_text
from .draft import Draft, Names
from .formats import blaming, grid
from .formats.recognise import dict_draft, parse_text
from .graph import Graph, Repair, draft_of, graph_of
from .matrix import matrix_draft
from .objects import object_draft
from .repair import repair_draft

_GRAPH_TEXT = re.compile(r"\n|->|<-|</|\s[-o]-[-o]\s|\s--\s|\{.*\}\s*$|^\s*(graph\s*)?\[.*\]\s*$")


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
    return graph_of(as_draft(graph, names, convention, threshold))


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
        return draft_of(graph).renamed(names)
    if draft := object_draft(graph):
        return draft.renamed(names)
    if isinstance(getattr(graph, "graph", None), Graph):
        return draft_of(graph.graph).renamed(names)
    if _is_list_of_arcs(graph):
        draft = Draft()
        for a, b in graph:
            draft.add_edge(str(a), str(b))
        return draft.merge_opposite_arcs().renamed(names)
    if isinstance(graph, Mapping):
        return dict_draft(graph).renamed(names)
    if isinstance(graph, pd.DataFrame) and _holds_names(graph):
        # An edge list, or a matrix with its names in a column: both read as their files do.
        return grid.parse(_frame_rows(graph), names, convention, threshold)
    if hasattr(graph, "shape") or isinstance(graph, list | tuple):
        return matrix_draft(graph, names, convention, threshold)
    raise GraphError(
        f"`graph` cannot be a {type(graph).__name__}. Give a Graph, a file's path, an adjacency "
        "matrix, or a graph from networkx, pgmpy, causal-learn, pyAgrum or DoWhy."
    )


def read_graph(
    path: PathLike | IO[Any],
    names: Names = None,
    convention: str | None = None,
    *,
    threshold: float | None = None,
    encoding: str | None = None,
) -> Graph:
    """Read a graph file, which may be compressed. Its content tells the format.

    Args:
        path: A file's name, or an open file.
        names: Names, in column order, for nodes that have none or are numbered as causal-learn's
            X1, X2 are. Or a mapping from old names to new.
        convention: For an adjacency matrix: "row_to_column", "column_to_row" or "causal_learn".
        threshold: For a weighted matrix or edge list: weights up to this size are not edges.
        encoding: For text that is not UTF-8, UTF-16 or Windows-1252.
    """
    draft = read_draft(path, names, convention, threshold, encoding)
    with blaming(path):
        return graph_of(draft)


def read_draft(
    path: PathLike | IO[Any],
    names: Names = None,
    convention: str | None = None,
    threshold: float | None = None,
    encoding: str | None = None,
) -> Draft:
    if isinstance(path, str | os.PathLike) and is_zip(existing_path(path, GraphError)):
        return _saved_draft(path).renamed(names)
    text = read_text(path, GraphError, encoding)
    with blaming(path):
        return parse_text(text, names, convention, threshold)


def write_graph(
    graph: Graph, path: PathLike, *, format: str | None = None, convention: str | None = None
) -> None:
    """Write a graph file.

    Args:
        format: "edges" (lines of a -> b), "tetrad", "dagitty", "dot", "gml" or "matrix". By default
            it follows the file's ending, where .txt means "edges" and .csv "matrix".
        convention: For a matrix, as in `read_graph`.
    """
    if not isinstance(graph, Graph):
        raise GraphError(f"`graph` must be a Graph, not a {type(graph).__name__}. Use as_graph.")
    graph.write(path, format=format, convention=convention)


def repair_graph(
    graph: Any,
    *,
    names: Names = None,
    convention: str | None = None,
    threshold: float | None = None,
) -> Repair:
    """`Graph.repair` for anything that `as_graph` takes, even with a directed cycle.

    The changes are few, though not always the fewest. They follow from the graph alone, so
    another repair may fit the data better.
    """
    mended, changes = repair_draft(as_draft(graph, names, convention, threshold))
    return Repair(graph_of(mended), changes)


def _saved_draft(path: PathLike) -> Draft:
    try:
        saved = load(path)
    except ForeignFileError:
        raise GraphError(f"{path} is a workbook or an archive. Save the graph as CSV.") from None
    graph = getattr(saved, "graph", saved)
    if not isinstance(graph, Graph):
        raise GraphError(f"{path} holds a {type(saved).__name__}, which has no graph.")
    return draft_of(graph)


def _is_file(graph: Any) -> bool:
    if isinstance(graph, str):
        return os.path.exists(graph) or not _GRAPH_TEXT.search(graph[:2000] + graph[2000:][-10:])
    return isinstance(graph, os.PathLike) or callable(getattr(graph, "readline", None))


def _holds_names(frame: pd.DataFrame) -> bool:
    if any(dtype.kind in "OU" for dtype in frame.dtypes):
        return True
    is_square = frame.shape[0] == frame.shape[1]
    return not is_square and bool(grid.find_edge_header(_frame_rows(frame.iloc[:0])))


def _frame_rows(frame: pd.DataFrame) -> list[grid.Row]:
    header = list(frame.columns)
    if not isinstance(frame.index, pd.RangeIndex):
        header = [*frame.index.names, *header]
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    rows = (["" if cell is None else str(cell).strip() for cell in row] for row in (header, *cells))
    return grid.filled_rows(rows)


def _is_list_of_arcs(graph: Any) -> bool:
    if not isinstance(graph, list | tuple | set):
        return False
    if not all(isinstance(arc, list | tuple) and len(arc) == 2 for arc in graph):
        return False
    could_be_matrix = isinstance(graph, list | tuple) and len(graph) == 2
    return not could_be_matrix or any(isinstance(end, str) for arc in graph for end in arc)
