"""The keywords that say how a job reads its table."""

from dataclasses import dataclass
from typing import Any, Literal

from .._core.errors import check_choice

Missing = Literal["error", "drop", "state"]


@dataclass(frozen=True, eq=False, kw_only=True)
class TableOptions:
    """`bound` explains each keyword.

    `weights`, `sampling_weights` and `cluster` each name a column, or give every row a value.
    """

    names: Any = None
    weights: Any = None
    missing: Missing = "error"
    na_values: Any = None
    bins: Any = None
    sampling_weights: Any = None
    cluster: Any = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("error", "drop", "state"))

    @property
    def design_columns(self) -> list[str]:
        """The columns that hold weights or clusters."""
        named = map(column_named_by, (self.weights, self.sampling_weights, self.cluster))
        return [name for name in named if name is not None]

    @property
    def needs_all_rows(self) -> bool:
        """Whether the rows cannot be weighted one batch at a time."""
        is_array = self.weights is not None and column_named_by(self.weights) is None
        return is_array or self.sampling_weights is not None or self.cluster is not None


def column_named_by(option: Any) -> str | None:
    """None when the option is absent, or holds a value for each row itself."""
    if option is None or (hasattr(option, "__len__") and not isinstance(option, str)):
        return None
    return str(option)
