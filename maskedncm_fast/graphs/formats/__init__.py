"""Graph files: reading them by their content, and writing them."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from ..._core.container import ForeignFileError, is_zip, load
from ..._core.delimited import slip_key
from ..._core.errors import GraphError, check_choice, listing
from ..._core.files import PathLike, existing_path, read_text, tidy, write_text
from ..draft import Draft, Names
from ..graph import Graph
from . import arrows, bif, dagitty, dot, gml, grid, tetrad
from .bif import Network
from .recognise import parse_quietly, parse_text

__all__ = ["FORMATS", "Network", "graph_text", "read_graph", "read_network", "write_graph"]

_WRITERS: dict[str, Callable[[Graph], str]] = {
    "edges": arrows.write,
    "tetrad": tetrad.write,
    "dagitty": dagitty.write,
    "dot": dot.write,
    "gml": gml.write,
}
FORMATS = (*_WRITERS, "matrix")
_BY_SUFFIX = {f".{name}": name for name in _WRITERS} | {
    ".txt": "edges",
    ".gv": "dot",
    ".csv": "matrix",
}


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
        return draft.graph()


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


def read_network(path: PathLike | IO[Any]) -> Network:
    """Read a BIF file with its states and conditional tables."""
    text = tidy(read_text(path, GraphError))
    with blaming(path):
        return bif.parse_network(text)


def graph_text(graph: Graph, format: str, convention: str | None = None) -> str:
    """`graph` in one of `FORMATS`."""
    check_choice("format", format, FORMATS)
    text = grid.write_matrix(graph, convention) if format == "matrix" else _WRITERS[format](graph)
    # No format can hold every name, and one that came back changed would be a silent loss.
    try:
        kept = list(parse_quietly(text, convention=convention).nodes)
    except GraphError:
        kept = []
    if list(map(slip_key, kept)) != list(map(slip_key, graph.nodes)):
        lost = [name for name in graph.nodes if name not in kept and not name.isalnum()]
        raise GraphError(
            f"The format {format!r} cannot hold one of the names {listing(lost or graph.nodes)}. "
            "Rename it, or choose another format."
        )
    return text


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
    if format is None:
        format = _BY_SUFFIX.get(Path(str(path)).suffix.lower())
    if format is None:
        raise GraphError(
            f"The name {str(path)!r} does not tell the format. Pass `format` ({listing(FORMATS)}), "
            f"or end the name with one of {', '.join(_BY_SUFFIX)}."
        )
    write_text(path, graph_text(graph, format, convention))


def _saved_draft(path: PathLike) -> Draft:
    try:
        saved = load(path)
    except ForeignFileError:
        raise GraphError(f"{path} is a workbook or an archive. Save the graph as CSV.") from None
    graph = getattr(saved, "graph", saved)
    if not isinstance(graph, Graph):
        raise GraphError(f"{path} holds a {type(saved).__name__}, which has no graph.")
    return Draft.of(graph)


@contextlib.contextmanager
def blaming(source: Any) -> Iterator[None]:
    """Puts the file's name in front of an error."""
    try:
        yield
    except GraphError as error:
        if isinstance(source, str | os.PathLike) and os.path.exists(source):
            error.args = (f"{os.fspath(source)}: {error}",)
        raise
