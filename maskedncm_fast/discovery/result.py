"""What discovery returns, and what it shows a callback on the way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .._core.config import Config
from .._core.plain import plain
from .._core.presentable import Presentable
from ..graphs.graph import MARKS, Graph

_EDGES_PRINTED = 60


@dataclass(frozen=True, eq=False)
class Epoch:
    """The state of training after one epoch, counted from 1."""

    number: int
    losses: dict[str, float]
    directed_weights: pd.DataFrame
    bidirected_weights: pd.DataFrame


Callback = Callable[[Epoch], Any]


@dataclass(frozen=True, eq=False, repr=False)
class Structure(Presentable):
    """A learned graph of direct causes and hidden common causes."""

    graph: Graph
    directed_weights: pd.DataFrame  # [cause, effect]
    bidirected_weights: pd.DataFrame
    edges: pd.DataFrame  # source, target, kind, strength, fits and, after resampling, recurrence
    history: pd.DataFrame  # one row an epoch: the loss and its terms
    rows: int
    dropped_rows: int
    method: str
    config: Config
    backend: str
    device: str
    warnings: tuple[str, ...]
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # what the reading options did

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types. The weights are nested as {cause: {effect: weight}}."""
        return {
            "graph": plain(self.graph),
            "directed_weights": plain(self.directed_weights.to_dict("index")),
            "bidirected_weights": plain(self.bidirected_weights.to_dict("index")),
            "edges": plain(self.edges),
            "history": plain(self.history.to_dict("list")),
            **{
                name: plain(getattr(self, name))
                for name in ("rows", "dropped_rows", "method", "config", "backend", "device")
            },
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        }

    def __repr__(self) -> str:
        lines = [
            f"{len(self.edges)} edges among {len(self.graph.nodes)} variables, from "
            f"{self.rows:,} rows ({self.method}, {self.backend}, {self.device})"
        ]
        shown = self.edges.head(_EDGES_PRINTED).to_dict("records")
        labels = [f"{edge['source']} {MARKS[edge['kind']]} {edge['target']}" for edge in shown]
        width = max(map(len, labels), default=0)
        for label, edge in zip(labels, shown, strict=True):
            recurs = f"  in {edge['recurrence']:.0%} of resamples" if "recurrence" in edge else ""
            fits = "" if edge.get("fits", True) else "  does not fit"
            lines.append(f"  {label:<{width}}  strength {edge['strength']:.2f}{recurs}{fits}")
        if len(self.edges) > len(shown):
            lines.append(f"  and {len(self.edges) - len(shown):,} more in `edges`")
        lines += [f"  note: {note}" for note in self.notes]
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])


def labelled_weights(
    matrix: np.ndarray, names: Sequence[str], given_order: Sequence[str]
) -> pd.DataFrame:
    """A copy of a matrix over `names`, with rows and columns in the order of the user's table."""
    position = {name: index for index, name in enumerate(names)}
    order = [position[name] for name in given_order]
    labels = pd.Index(given_order)
    return pd.DataFrame(matrix[np.ix_(order, order)].astype(float), index=labels, columns=labels)


def edge_table(graph: Graph, directed: pd.DataFrame, bidirected: pd.DataFrame) -> pd.DataFrame:
    """The graph's edges by kind, strongest first."""
    position = {name: index for index, name in enumerate(directed.index)}
    arcs, confounding = np.abs(directed.to_numpy()), np.abs(bidirected.to_numpy())
    strengths = {
        "directed": arcs,
        "undirected": np.maximum(arcs, arcs.T),
        "bidirected": np.maximum(confounding, confounding.T),
    }
    rows = []
    for kind, strength in strengths.items():
        pairs = getattr(graph, kind)
        edges = [(a, b, kind, float(strength[position[a], position[b]])) for a, b in pairs]
        rows += sorted(edges, key=lambda edge: (-edge[3], edge[:2]))
    table = pd.DataFrame(rows, columns=["source", "target", "kind", "strength"])
    return table if rows else table.astype({"strength": float})
