"""For one outcome, the effect of each candidate treatment that holds in every member."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._core.digits import readable
from .._core.errors import InputError
from .._core.plain import plain
from .._core.presentable import Presentable
from ..graphs.graph import Graph
from ..inference.query import Query, Term
from ..inference.states import labels_of
from .intervals.refits import sign_of
from .result import Bounds
from .study import MOST_ENUMERATED, Problem, Study

_ROWS_PRINTED = 20
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Screening(Presentable):
    """Candidate treatments, ranked by the change in an outcome that all members agree on."""

    outcome: str
    effects: pd.DataFrame  # a row for each treatment, best first
    bounds: Mapping[str, Bounds]  # the whole result for each that may cause the outcome
    graph: Graph
    learned: bool
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types, without `bounds`."""
        names = ("outcome", "effects", "graph", "learned", "warnings")
        return {name: plain(getattr(self, name)) for name in names}

    def __repr__(self) -> str:
        causes = self.effects[self.effects["treatment"].isin(self.bounds)]
        lines = [f"Treatments ranked by how far they raise {self.outcome} in every member"]
        if len(causes):
            shown = causes.head(_ROWS_PRINTED).to_string(index=False, float_format=readable)
            lines += shown.splitlines()
        if len(causes) > _ROWS_PRINTED:
            lines.append(f"and {len(causes) - _ROWS_PRINTED:,} more")
        if idle := len(self.effects) - len(causes):
            lines.append(f"{idle:,} of {len(self.effects):,} have no effect in any member")
        if self.learned:
            lines.append("The graph was learned from the data, and the ranking rests on it.")
        return "\n  ".join(lines)


def treated(outcome: Term, treatment: str, state: Any) -> Query:
    return Query.of_terms(replace(outcome, do=((treatment, state),)))


def best_contrast(study: Study, outcome: Term, treatment: str) -> Query | None:
    """The change of state whose least effect over the class is greatest, or None if there is none.

    It is chosen on the counts' worst case, so that a state cannot win by never having been seen.
    """
    states = labels_of(study.counts.states[treatment])
    if len(states) < 2:
        return None
    problems = [Problem(study, treated(outcome, treatment, state)) for state in states]
    if (members := study.dag_class.members(problems[0].query, MOST_ENUMERATED)) is None:
        raise InputError(
            f"The parents of {treatment!r} can be chosen in over {MOST_ENUMERATED:,} ways, too "
            "many to screen. Orient some of its edges, or leave it out of `treatments`."
        )
    # [state, member, (low, high)]
    ends = np.array([[own.counted(m).worst_case for m in members] for own in problems])
    best = []
    for state, own in enumerate(ends):
        gains = np.round((own[:, 0] - ends[:, :, 1]) / _ROUNDING)  # [other state, member]
        merits = zip(gains.min(axis=1), gains.max(axis=1), range(len(states)), strict=True)
        best.append((max(merit for merit in merits if merit[2] != state), state))
    (_, _, start), end = max(best)
    return problems[end].query - problems[start].query


def effects_table(results: Mapping[str, tuple[Query, Bounds] | None]) -> pd.DataFrame:
    """None stands for a treatment with no effect in any member."""
    rows = []
    for treatment, result in results.items():
        row: dict[str, Any] = {"treatment": treatment, "from": None, "to": None}
        row |= dict.fromkeys(["guaranteed", "lower", "upper", "unsupported_mass"], 0.0)
        if result:
            contrast, bounds = result
            row["to"], row["from"] = (term.do[0][1] for term in contrast.terms)
            is_sure = sign_of(bounds.lower, bounds.upper) == "positive"
            row |= {"guaranteed": bounds.lower if is_sure else 0.0}
            row |= {name: getattr(bounds, name) for name in ("lower", "upper", "unsupported_mass")}
            if bounds.interval:
                row["interval_low"], row["interval_high"] = bounds.interval
        rows.append(row)
    rows.sort(key=lambda row: [-round(row[key] / _ROUNDING) for key in ("guaranteed", "upper")])
    table = pd.DataFrame(rows)
    # States keep their own types: beside a None, whole numbers would turn into floats.
    states = {key: pd.Series([row[key] for row in rows], dtype=object) for key in ("from", "to")}
    return table.assign(**states)
