"""Runs independent tasks here, on a `concurrent.futures` executor, or on a Dask client."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from .errors import InputError

Result = TypeVar("Result")
_MOST_PENDING = 256  # bounds the memory held by results that wait for their turn


def check_executor(executor: Any) -> None:
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise InputError(
            f"`executor` cannot be a {type(executor).__name__}. Give a concurrent.futures "
            "executor or a Dask client."
        )


def run_tasks(
    executor: Any, function: Callable[..., Result], tasks: Iterable[Any], *shared: Any
) -> Iterator[Result]:
    """Yields `function(*shared, task)` for each task, in order. With no executor, it runs here."""
    check_executor(executor)
    if executor is None:
        yield from (function(*shared, task) for task in tasks)
        return
    is_dask = hasattr(executor, "scheduler_info")
    # Dask would otherwise hash each argument to see whether it has met the task before.
    options = {"pure": False} if is_dask else {}
    # As a task's result, shared data is sent once. Unlike scattered data, it outlives a worker.
    common = executor.submit(_Sealed.open, _Sealed(shared), **options) if is_dask else shared
    pending: deque[Any] = deque()
    try:
        for task in tasks:
            pending.append(executor.submit(_call, function, common, _Sealed(task), **options))
            while pending and (len(pending) >= _MOST_PENDING or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            with suppress(RuntimeError):  # a Dask client that has closed already
                future.cancel()


class _Sealed:
    """Keeps Dask from searching a value's containers for tasks of its own."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value


def _call(function: Callable[..., Result], shared: tuple[Any, ...], task: _Sealed) -> Result:
    return function(*shared, task.open())
