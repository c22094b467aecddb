"""Graph files. Each format reads into a Draft and writes from one, and knows nothing of Graph."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..._core.delimited import slip_key
from ..._core.errors import GraphError, check_choice, listing
from ..._core.files import PathLike
from ..draft import Draft
from . import arrows, dagitty, dot, gml, grid, tetrad
from .recognise import parse_quietly

_WRITERS: dict[str, Callable[[Draft], str]] = {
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


def graph_text(graph: Draft, format: str, convention: str | None = None) -> str:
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


def format_of(path: PathLike) -> str:
    """The format that a file's ending stands for."""
    if format := _BY_SUFFIX.get(Path(str(path)).suffix.lower()):
        return format
    raise GraphError(
        f"The name {str(path)!r} does not tell the format. Pass `format` ({listing(FORMATS)}), "
        f"or end the name with one of {', '.join(_BY_SUFFIX)}."
    )


@contextlib.contextmanager
def blaming(source: Any) -> Iterator[None]:
    """Puts the file's name in front of an error."""
    try:
        yield
    except GraphError as error:
        if isinstance(source, str | os.PathLike) and os.path.exists(source):
            error.args = (f"{os.fspath(source)}: {error}",)
        raise
