"""The keywords of `discover` that say what is known, and what to do besides."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from .._core.errors import InputError, check_whole
from .._core.tasks import check_executor
from ..graphs.knowledge import Knowledge, as_knowledge
from .result import Callback


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscoveryOptions:
    """`discover` explains each keyword. `knowledge` includes the required and forbidden arcs."""

    hidden: bool = True
    randomised: Collection[str] = ()
    bow_free: bool = False
    knowledge: Knowledge = field(default_factory=Knowledge)
    resamples: int = 0
    executor: Any = None
    callback: Callback | None = None

    def __post_init__(self) -> None:
        for name in ("hidden", "bow_free"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"`{name}` must be True or False, not {getattr(self, name)!r}.")
        if isinstance(self.randomised, str) or not isinstance(self.randomised, Iterable):
            raise InputError(
                f"`randomised` must be a list of column names, not {self.randomised!r}."
            )
        object.__setattr__(self, "randomised", tuple(map(str, self.randomised)))
        object.__setattr__(self, "resamples", check_whole("resamples", self.resamples))
        check_executor(self.executor)
        if self.callback is not None and not callable(self.callback):
            raise InputError(f"`callback` must be a function of one Epoch, not {self.callback!r}.")

    @property
    def given(self) -> list[str]:
        """The names of those that differ from their defaults."""
        default = DiscoveryOptions()
        return [f.name for f in fields(self) if getattr(self, f.name) != getattr(default, f.name)]


def joined_knowledge(
    knowledge: Any, required: Iterable[Any], forbidden: Iterable[Any]
) -> Knowledge:
    own = (as_knowledge(knowledge) or Knowledge()).to_dict()
    more = Knowledge(required=required, forbidden=forbidden).to_dict()
    return Knowledge(**{name: own[name] + more[name] for name in own})
