"""The keywords of `effect` and `effect_range` that say what to estimate, and from what."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .._core.errors import InputError, check_choice, check_real
from ..data.options import TableOptions, column_named_by

TARGETS = ("all", "treated", "control", "overlap")
SCALES = ("difference", "ratio", "odds_ratio")


@dataclass(frozen=True, eq=False, kw_only=True)
class EffectOptions:
    """`effect` explains each keyword."""

    treatment: str
    outcome: str
    treated: Any = None
    control: Any = None
    at: tuple[Any, ...] | None = None
    target: str = "all"
    scale: str = "difference"
    by: str | None = None
    confidence: float = 0.95
    covariates: tuple[str, ...] | None = None
    benchmark: tuple[str, ...] | None = None
    graph: Any = None
    convention: str | None = None
    categorical: Any = ()
    table: TableOptions = field(default_factory=TableOptions)

    def __post_init__(self) -> None:
        check_choice("target", self.target, TARGETS)
        check_choice("scale", self.scale, SCALES)
        if check_real("confidence", self.confidence, 0, 1) in (0, 1):
            raise InputError(
                f"`confidence` must lie between 0 and 1, like 0.95, not {self.confidence!r}."
            )
        if self.treatment == self.outcome:
            raise InputError(
                f"{self.treatment!r} is both the treatment and the outcome. Name two columns."
            )
        roles = {self.treatment: "treatment", self.outcome: "outcome"}
        if taken := [name for name in self.covariates or () if name in roles]:
            raise InputError(
                f"`covariates` holds the {roles[taken[0]]}, {taken[0]!r}. Remove it from the list."
            )
        if self.by is not None and self.by in roles:
            raise InputError(
                f"`by` is the {roles[self.by]}, {self.by!r}. Name a column that was settled before "
                "the treatment."
            )
        if self.by is not None and self.by == column_named_by(self.table.cluster):
            raise InputError(
                f"`by` and `cluster` both name {self.by!r}, so each group is a single cluster. "
                "Group by a coarser column, or leave `cluster` out."
            )
        weights = map(column_named_by, [self.table.weights, self.table.sampling_weights])
        if self.by is not None and self.by in weights:
            raise InputError(
                f"`by` names {self.by!r}, which holds the weights. Copy it to a new column, and "
                "name that."
            )


def column_names(option: str, given: Any) -> tuple[str, ...] | None:
    if given is None:
        return None
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"`{option}` must be a list of column names, not {given!r}.")
    return tuple(dict.fromkeys(map(str, given)))


def group_column(by: Any) -> str | None:
    if by is not None and column_named_by(by) is None:
        raise InputError(
            "`by` must be the name of one column. To group by several, join them in a new column."
        )
    return column_named_by(by)


def asked_levels(at: Any) -> tuple[Any, ...] | None:
    if at is None:
        return None
    if isinstance(at, str) or not isinstance(at, Iterable) or not (levels := tuple(at)):
        raise InputError(f"`at` must be a list of doses or labels, like [0, 10], not {at!r}.")
    return levels
