"""Finds the columns that have the names wanted, and names those that have none."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ..._core import limits
from ..._core.delimited import name_key
from ..._core.errors import DataError, listing, suggestion
from .table_file import ReadLog

_NUMBERED = re.compile(r"[XxV]?\d+")


def match_columns(
    header: list[str], wanted: Collection[str] | None, log: ReadLog
) -> dict[str, int]:
    """The position in `header` of each wanted name that it has. By default, of all its names."""
    if len(header) > limits.COLUMNS:
        raise DataError(f"The table has {len(header):,} columns; the limit is {limits.COLUMNS:,}.")
    log.header = [name for name in header if name]
    asked = set(log.header if wanted is None else wanted)
    exact: dict[str, list[int]] = defaultdict(list)
    loose: dict[str, list[int]] = defaultdict(list)
    seekers = defaultdict(list)
    for position, name in enumerate(header):
        (exact[name] if name in asked else loose[name_key(name)]).append(position)
    for name in asked - exact.keys():
        seekers[name_key(name)].append(name)
    near = {
        names[0]: loose[key] for key, names in seekers.items() if len(names) == 1 and loose[key]
    }
    if len(exact) + len(near) < len(asked):
        # causal-learn's X1 is the first column, which need not be the one called x1.
        near = {name: found for name, found in near.items() if not _NUMBERED.fullmatch(name)}

    positions = {}
    for name, found in sorted({**exact, **near}.items(), key=lambda item: item[1]):
        if len(found) > 1:
            spelled = listing(dict.fromkeys(header[position] for position in found))
            raise DataError(f"The table has two columns named {spelled}. Rename one.")
        if header[found[0]].strip() != name:
            log.note(f"The column {header[found[0]]!r} was taken for {name!r}.")
        positions[name] = found[0]
    return positions


def given_names(names: Any, count: int, lack: str) -> list[str]:
    """`names` for `count` columns that have none. `lack` says so, in case it is None too."""
    if names is None or isinstance(names, Mapping):
        raise DataError(
            f"{lack}, and columns are never matched by position. Give a list of {count} as "
            "`names` (--names)."
        )
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
        raise DataError(f"`names` must be a list of names in order, not {names!r}.")
    listed = [str(name) for name in names]
    if len(listed) != count:
        raise DataError(f"`names` has {len(listed)} names, but the table has {count} columns.")
    return listed


def absent_column(name: str, wanted: Collection[str], log: ReadLog) -> DataError:
    spare = [column for column in log.header if column not in wanted]
    hint = suggestion(name, spare) if spare else "Add it, or remove the node."
    if spare and all(_NUMBERED.fullmatch(other) for other in wanted):
        hint = (
            f"The graph's nodes are only numbered, and the columns are {listing(log.header)}. "
            "Give the nodes' names as `names` (--names), in the order of the columns that the "
            "graph was made from."
        )
    return DataError(f"{log.origin}The table has no column {name!r}. {hint}")
