"""The `--executor` flag."""

import argparse
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from .._core.errors import InputError


def add_executor_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--executor",
        metavar="KIND",
        help="threads:N, processes:N, or the address of a Dask scheduler",
    )


@contextmanager
def executor_from(options: argparse.Namespace) -> Iterator[Any]:
    from concurrent.futures import BrokenExecutor

    try:
        with _executor(options) as executor:
            yield executor
    except BrokenExecutor:
        raise OSError(
            "A worker was killed, perhaps for lack of memory. Run the command again, with fewer "
            "workers if it recurs."
        ) from None


def _executor(options: argparse.Namespace) -> AbstractContextManager[Any]:
    if options.executor is None:
        return nullcontext()
    kind, _, count = options.executor.partition(":")
    if kind in ("threads", "processes") and count.isdecimal() and int(count):
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        from multiprocessing import get_context

        if kind == "threads":
            return ThreadPoolExecutor(int(count))
        return ProcessPoolExecutor(int(count), get_context("spawn"), _end_with_parent)
    if "://" not in options.executor:
        raise InputError(
            f"--executor cannot be {options.executor!r}. Give threads:N, processes:N, or a Dask "
            "scheduler's address, such as tcp://127.0.0.1:8786."
        )
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A Dask scheduler needs the package's `dask` extra. Install it.") from None
    return Client(options.executor, set_as_default=False)


def _end_with_parent() -> None:
    """Workers would otherwise wait for ever after the command is killed."""
    import multiprocessing
    import os
    import threading

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
