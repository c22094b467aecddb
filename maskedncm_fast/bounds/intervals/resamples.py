"""What resampling adds to a result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..._core.digits import readable_range
from ..._core.plain import plain

Basis = Literal["counts", "doubly robust", "worst case"]


@dataclass(frozen=True, eq=False, repr=False)
class Resamples:
    """The resamples behind `Bounds.interval`."""

    confidence: float
    ranges: np.ndarray  # [resamples, (lower, upper)]
    clusters: int | None  # how many there are, where they were drawn in place of rows
    retrained: bool | None  # whether each resample had its own network; None for count tables
    # These two are there when each resample learned its own graph.
    edges: pd.DataFrame | None = None  # how often each pair was joined, and which way
    signs: Mapping[str, float] | None = None  # how often all members agreed on the effect's sign
    basis: Basis = "counts"  # the least sure one among the members
    estimate: tuple[float, float] | None = None  # the range that the interval is built around

    @property
    def relearned(self) -> bool:
        return self.edges is not None

    def to_dict(self) -> dict[str, Any]:
        names = ["confidence", "clusters", "retrained", "relearned", "edges", "signs"]
        names += ["basis", "estimate"]
        return {"count": len(self.ranges), **{name: plain(getattr(self, name)) for name in names}}

    def lines(self, interval: tuple[float, float], spans_rivals: bool = False) -> list[str]:
        """For the printed result."""
        how = self._described("over those graphs too") if spans_rivals else self
        lines = [f"  {100 * self.confidence:g}% interval: {readable_range(interval)}, from {how}"]
        if self.estimate and self.basis == "doubly robust":
            estimate = readable_range(self.estimate)
            lines.append(f"    around a doubly robust estimate, {estimate}, as the counts are thin")
        if self.basis == "worst case":
            lines.append("    around the worst case, as no estimate of the unseen rows is trusted")
        if self.signs:
            shares = (f"{sign} in {share:.1%}" for sign, share in self.signs.items() if share)
            lines.append(f"  sign of the effect: {', '.join(shares)}")
        return lines

    def __repr__(self) -> str:
        return self._described("with the graph held fixed")

    def _described(self, graphs: str) -> str:
        drawn = "the rows" if self.clusters is None else f"{self.clusters:,} clusters"
        parts = [f"{len(self.ranges):,} resamples of {drawn}"]
        parts.append("each with its own graph" if self.relearned else graphs)
        if self.retrained is not None:
            parts.append(f"and the network {'retrained' if self.retrained else 'not retrained'}")
        return ", ".join(parts)
