"""The settings of `method="response_types"`, and the budget that they give a query."""

import time
from dataclasses import dataclass

from ..._core.config import Config
from ..._core.errors import check_real, check_whole


@dataclass(frozen=True)
class ResponseTypesConfig(Config):
    """What does not fit in `seconds`, `most_cells` or `most_members` gets a wider range."""

    seconds: float = 10.0  # of processor time for a range, and as many again for its interval
    most_cells: int = 2**22  # in one table or linear program, at up to 100 bytes each
    most_members: int = 4096  # of a class
    most_listed_types: int = 4096  # beyond which a program generates its columns
    latent_states: int = 8  # of each hidden cause, in the search for the inner range
    starts: int = 4  # of that search, for each end
    tolerance: float = 1e-4  # within which ranges meet, as a share of the outcome's range

    def __post_init__(self) -> None:
        for name in ("most_cells", "most_members", "most_listed_types", "latent_states"):
            check_whole(name, getattr(self, name), 1)
        check_whole("starts", self.starts)
        check_real("most_cells", self.most_cells, 1, 2**30)
        check_real("seconds", self.seconds)
        check_real("tolerance", self.tolerance, 1e-9, 1)


class TooLargeError(Exception):
    """A step does not fit in the budget. Whoever catches this falls back on a wider range."""


class Deadline:
    """Counts the thread's processor time, so that a busy machine changes no answer."""

    def __init__(self, seconds: float) -> None:
        self._end = time.thread_time() + seconds

    @property
    def seconds_left(self) -> float:
        return max(self._end - time.thread_time(), 0.0)

    @property
    def has_passed(self) -> bool:
        return time.thread_time() >= self._end

    def share(self, part: float) -> "Deadline":
        """An earlier deadline, which leaves time for the steps after it."""
        return Deadline(self.seconds_left * part)

    def check(self) -> None:
        if self.has_passed:
            raise TooLargeError
