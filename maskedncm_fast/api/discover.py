"""Learn a graph with hidden confounders from a table."""

from collections.abc import Collection, Sequence
from typing import Any

from .._core.backend import Backend, choose_device
from .._core.errors import DataError, Doubts, InputError, check_seed, listing
from .._native import resolve_backend
from ..data.numeric import Missing, read_numeric
from ..discovery.request import Request
from ..discovery.result import Callback


def _request(
    data: Any,
    columns: Sequence[str] | None,
    categorical: Collection[str],
    missing: Missing,
    na_values: Any,
    callback: Callback | None,
    backend: Backend,
    device: Any,
    seed: int,
    progress: bool | None,
) -> Request:
    if callback is not None and not callable(callback):
        raise InputError(f"`callback` must be a function of one Epoch, not {callback!r}.")
    chosen, where, seed = resolve_backend(backend), choose_device(device), check_seed(seed)
    doubts = Doubts()
    table = read_numeric(
        data, doubts, columns=columns, categorical=categorical, missing=missing, na_values=na_values
    )
    if len(table.columns) < 2:
        usable = listing(table.names) or "none"
        raise DataError(f"A graph needs two usable columns, and the data has {usable}. Add more.")
    return Request(table, chosen, where, seed, progress, callback, doubts)
