"""What `simulate` returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from .._core.plain import plain
from .._core.presentable import Presentable
from ..graphs.graph import Graph


@dataclass(frozen=True, eq=False)
class Truth:
    """What generated the rows. The query and its bounds are there for the bounding data sets."""

    graph: Graph
    query: str | None = None
    lower: float | None = None
    upper: float | None = None
    value: float | None = None  # of the query in `graph` itself


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Presentable):
    """Simulated rows, the graph that a method is given (None for discovery), and the truth."""

    name: str
    data: pd.DataFrame
    graph: Graph | None
    truth: Truth
    seed: int
    warnings: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Everything but the rows."""
        shape = {"rows": len(self.data), "columns": list(self.data.columns)}
        rest = {name: getattr(self, name) for name in ("graph", "truth", "seed", "warnings")}
        return dict(plain({"name": self.name, **shape, **rest}))

    def __repr__(self) -> str:
        rows, columns = self.data.shape
        text = f"Simulation of {self.name}: {rows:,} rows of {columns} columns, seed {self.seed}"
        truth = self.truth
        if truth.query is not None:
            text += f"\n  true bounds of {truth.query}: [{truth.lower:.4f}, {truth.upper:.4f}]"
        return text
