"""What `bound` returns under hidden causes, or for a counterfactual."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import pandas as pd

from ..._core.digits import readable_range
from ..._core.errors import InputError
from ..._core.plain import plain
from ...data.discrete.counts import Counts
from ...inference.members import ParentSets
from ...inference.query_text import as_query
from ..evidence import DataSet
from ..result import Bounds
from .assumptions import Assumptions
from .formula import formula
from .members import MixedClass

_MOST_FORMULA_PRINTED = 300
_MOST_MEMBERS = 4096


@dataclass(frozen=True)
class DistrictFit:
    """How far a district's counts are from the nearest table that the graph allows."""

    variables: tuple[str, ...]
    deviance: float
    p_value: float


@dataclass(frozen=True)
class MemberRange:
    """The query's range in the members that have these parents."""

    lower: float
    upper: float
    inner: tuple[float, float] | None
    parent_sets: ParentSets
    fits: tuple[DistrictFit, ...] = ()
    unsupported_mass: float = 0.0
    oversized: tuple[str, ...] = ()  # what did not fit in the budget
    notes: tuple[str, ...] = ()

    @property
    def deviance(self) -> float:
        return sum(fit.deviance for fit in self.fits)

    @property
    def p_value(self) -> float:
        """That of the district that fits worst, with Bonferroni's allowance for the others."""
        return (
            min(1.0, len(self.fits) * min(fit.p_value for fit in self.fits)) if self.fits else 1.0
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResponseTypeBounds(Bounds):
    """`lower` and `upper` hold the value of every model that fits. It keeps no such model."""

    lower_model: Any = None
    upper_model: Any = None
    members: tuple[MemberRange, ...]
    tolerance: float  # within which the two ranges count as meeting
    assumptions: Assumptions
    counts: Counts  # kept, with the next two, for `tipping_point`
    experiments: tuple[DataSet, ...]
    efficiency: float

    @property
    def inner(self) -> tuple[float, float] | None:
        found = [member.inner for member in self.members if member.inner]
        return (min(low for low, _ in found), max(high for _, high in found)) if found else None

    @property
    def sharp(self) -> bool:
        ends = zip(self.inner or (), (self.lower, self.upper), strict=False)
        return bool(self.inner) and all(a == b or abs(a - b) <= self.tolerance for a, b in ends)

    @cached_property
    def formula(self) -> str | None:
        query = as_query(self.query)
        mixed = MixedClass(self.graph).confounding(self.assumptions.treatment(query), query)
        texts = []
        for diagram in mixed.diagrams(query, (), _MOST_MEMBERS) or ():
            if (text := formula(diagram, query)) is None:
                return None
            texts.append(text)
        agree = len(set(texts)) == 1 or (texts and self.upper - self.lower < 1e-12)
        return min(texts, key=len) if agree else None

    @property
    def identified(self) -> bool:
        return self.formula is not None

    @property
    def effects(self) -> pd.DataFrame:
        """A row for each member that the query can tell from the others."""
        nowhere = float("nan"), float("nan")
        return pd.DataFrame(
            {
                "lower": own.lower,
                "upper": own.upper,
                "inner_low": (own.inner or nowhere)[0],
                "inner_high": (own.inner or nowhere)[1],
                "parents": dict(own.parent_sets),
                "deviance": own.deviance,
                "p_value": own.p_value,
            }
            for own in self.members
        )

    def _refuse(self, what: str) -> NoReturn:
        raise InputError(f"A result of method='response_types' has no {what}. See its `effects`.")

    @property
    def lower_dag(self) -> NoReturn:
        self._refuse("`lower_dag`")

    @property
    def upper_dag(self) -> NoReturn:
        self._refuse("`upper_dag`")

    def rank_edges(self) -> NoReturn:
        self._refuse("ranking of edges")

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types."""
        names = (
            "query lower upper inner sharp interval complete fitted identified formula "
            "unsupported_mass resamples learned knowledge assumptions effects graph rows method "
            "reason config backend device seed notes warnings"
        )
        return {name: plain(getattr(self, name)) for name in names.split()}

    def __repr__(self) -> str:
        lines = [f"{self.query} lies in {readable_range((self.lower, self.upper))}"]
        if not self.fitted:
            lines.append("  not bounds: the data contradict the graph or an assumption")
        if self.interval and self.resamples:
            lines += self.resamples.lines(self.interval)
        if self.formula:
            is_short = len(self.formula) <= _MOST_FORMULA_PRINTED
            lines.append(f"  identified: {self.formula if is_short else 'see `formula`'}")
        elif self.fitted and self.sharp:
            lines.append("  sharp: each end is reached by a model that fits")
        elif self.fitted:
            reached = (
                f"models reach {readable_range(self.inner)}" if self.inner else "no model was found"
            )
            lines.append(f"  guaranteed, but perhaps too wide: {reached}")
        lines.append(
            f"  method: {self.method}, on {self.rows:,} rows ({self.backend}, {self.device})"
        )
        lines += [f"  because: {self.reason}"] * bool(self.reason)
        lines += [f"  assuming: {self.assumptions}"] * bool(self.assumptions)
        lines += [f"  members: {len(self.members):,}, listed in `effects`"] * (
            len(self.members) > 1
        )
        lines += ["  graph: learned from these rows, and the answer rests on it"] * self.learned
        lines += [f"  note: {note}" for note in self.notes]
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])
