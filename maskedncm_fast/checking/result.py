"""What `check` returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from .._core.plain import plain
from .._core.presentable import Presentable
from ..graphs.graph import Graph
from .independences import Independence, edge_to_add
from .p_values import readable_p

_ROWS_PRINTED = 10


@dataclass(frozen=True, eq=False, repr=False)
class GraphCheck(Presentable):
    """The independences that a graph implies, each tested on a table."""

    tests: pd.DataFrame  # a, b, given, p_value, size and rejected, with the clearest failure first
    graph: Graph
    rows: int
    significance: float  # the most probability of rejecting any test of a true graph
    backend: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def passed(self) -> bool:
        """Whether the data contradict none of the independences."""
        return not self.tests["rejected"].any()

    @property
    def edge_to_add(self) -> str | None:
        """The edge that would remove the clearest failure, which may be the cause of the rest."""
        return None if self.passed else edge_to_add(self.graph, *self.tests.loc[0, ["a", "b"]])

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types."""
        names = "passed edge_to_add tests graph rows significance backend notes warnings"
        return {name: plain(getattr(self, name)) for name in names.split()}

    def __repr__(self) -> str:
        failed = self.tests[self.tests["rejected"]]
        lines = [
            f"The graph {'passes' if self.passed else 'fails'}: the data reject {len(failed):,} of "
            f"its {len(self.tests):,} independences",
            f"tested on {self.rows:,} rows, at a joint significance of {self.significance:g}",
        ]
        lines += [
            f"dependent: {Independence(*names)} ({readable_p(p_value)}, size {size:.2g})"
            for *names, p_value, size, _ in failed.head(_ROWS_PRINTED).itertuples(index=False)
        ]
        if len(failed) > _ROWS_PRINTED:
            lines.append(f"and {len(failed) - _ROWS_PRINTED:,} more")
        if not self.passed:
            lines.append(f"add the edge {self.edge_to_add} or a common cause, and check again")
        lines += [f"note: {note}" for note in self.notes]
        return "\n  ".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])
