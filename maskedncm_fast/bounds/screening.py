"""For one outcome, the effect of each candidate treatment that holds in every member."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .._core.digits import readable
from .._core.plain import plain
from .._core.presentable import Presentable
from ..graphs.graph import Graph
from .contrasts import ROUNDING, Contrast
from .intervals.refits import sign_of
from .result import Bounds

ROWS_PRINTED = 20


@dataclass(frozen=True, eq=False, repr=False)
class Screening(Presentable):
    """Candidate treatments, ranked by the change in an outcome that all members agree on."""

    outcome: str
    effects: pd.DataFrame  # a row for each treatment, best first
    bounds: Mapping[str, Bounds]  # the whole result for each that may cause the outcome
    graph: Graph
    learned: bool
    warnings: tuple[str, ...]
    confidence: float | None = None  # that all the intervals hold at once

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types, without `bounds`."""
        names = ("outcome", "effects", "graph", "learned", "warnings", "confidence")
        return {name: plain(getattr(self, name)) for name in names}

    def __repr__(self) -> str:
        causes = self.effects[self.effects["treatment"].isin(list(self.bounds))]
        lines = [f"Treatments ranked by how far they raise {self.outcome} in every member"]
        if len(causes):
            shown = causes.head(ROWS_PRINTED).to_string(index=False, float_format=readable)
            lines += shown.splitlines()
        if len(causes) > ROWS_PRINTED:
            lines.append(f"and {len(causes) - ROWS_PRINTED:,} more")
        if idle := len(self.effects) - len(causes):
            lines.append(f"{idle:,} of {len(self.effects):,} have no effect in any member")
        if self.confidence:
            lines.append(f"The intervals hold all at once, at {100 * self.confidence:g}%.")
        if self.learned:
            lines.append("The graph was learned from the data, and the ranking rests on it.")
        return "\n".join(["\n  ".join(lines), *(f"warning: {own}" for own in self.warnings)])


def effects_table(contrasts: Mapping[str, Contrast | None], unit: float) -> pd.DataFrame:
    """None stands for a treatment with no effect in any member."""
    rows = []
    for treatment, contrast in contrasts.items():
        row: dict[str, Any] = {"treatment": treatment, "from": None, "to": None}
        row |= dict.fromkeys(["guaranteed", "lower", "upper", "unsupported_mass"], 0.0)
        if contrast:
            row["to"], row["from"] = (term.do[0][1] for term in contrast.query.terms)
            is_sure = sign_of(contrast.least / unit, contrast.upper / unit) == "positive"
            row |= {"guaranteed": contrast.least if is_sure else 0.0}
            row |= {key: getattr(contrast, key) for key in ("lower", "upper", "unsupported_mass")}
            if contrast.plausible:
                row["plausible_low"], row["plausible_high"] = contrast.plausible
            if contrast.interval:
                row["interval_low"], row["interval_high"] = contrast.interval
        rows.append(row)
    rows.sort(
        key=lambda row: [-round(row[key] / unit / ROUNDING) for key in ("guaranteed", "upper")]
    )
    table = pd.DataFrame(rows)
    # States keep their own types: beside a None, whole numbers would turn into floats.
    states = {key: pd.Series([row[key] for row in rows], dtype=object) for key in ("from", "to")}
    return table.assign(**states)
