"""The package's errors and warnings, and helpers for wording them."""

import difflib
import math
import numbers
import sys
import warnings
from collections.abc import Collection, Iterable
from types import FrameType
from typing import Any

_PACKAGE = __name__.partition(".")[0]


class InputError(ValueError):
    """Something the caller gave cannot be used. The message names the cause and the remedy."""


class GraphError(InputError):
    """A graph is malformed, or is not of the kind that the job needs."""


class CyclicGraphError(GraphError):
    """A graph has a directed cycle."""


class DataError(InputError):
    """A table cannot be read, or a column cannot be used."""


class QueryError(InputError):
    """A query cannot be parsed or answered."""


class BackendError(RuntimeError):
    """The native backend or a device was asked for and cannot be had."""


class MaskedNCMWarning(UserWarning):
    """A reason not to trust a result."""


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside the package."""
    level = 2
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MaskedNCMWarning, stacklevel=level)


class WarningLog(list[str]):
    """The warnings of one job: each is raised once, and kept for the result's `warnings`."""

    def add(self, message: str) -> None:
        if message not in self:
            self.append(message)
            warn(message)


class QuietWarningLog(WarningLog):
    """Warnings that are only kept, for someone else to raise."""

    def add(self, message: str) -> None:
        if message not in self:
            self.append(message)


def listing(items: Iterable[Any], most: int = 8) -> str:
    """`'a', 'b', 'c'`, cut short after `most` items."""
    everything = list(items)
    shown = ", ".join(map(repr, everything[:most]))
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most:,} more"


def suggestion(unknown: Any, known: Iterable[Any]) -> str:
    """A sentence that offers the nearest known value or, failing that, lists them."""
    choices = list(known)
    by_text = {str(choice).casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(unknown).casefold(), by_text, n=1)
    if nearest:
        return f"Did you mean {by_text[nearest[0]]!r}?"
    return f"Choose from {listing(choices)}."


def missing_extra(task: str, extra: str, packages: str) -> InputError:
    return InputError(f"{task} needs the `{extra}` extra. Run: pip install {packages}")


def check_choice(option: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{option}` cannot be {value!r}. {suggestion(value, choices)}")


def check_whole(option: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"`{option}` must be a whole number of {least} or more, not {value!r}.")
    return int(value)


def check_real(option: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """A finite number in [low, high]."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high):
        span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"`{option}` must be a finite number {span}, not {value!r}.")
    return float(value)


def check_seed(seed: Any) -> int:
    if check_whole("seed", seed) >= 2**63:
        raise InputError(f"`seed` must be under 2**63, not {seed}.")
    return int(seed)
