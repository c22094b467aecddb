"""Calls into the CPU kernels, on the best instruction set that the processor has."""

import os
import sys
from typing import Any

from .._core.backend import Backend, ChosenBackend, choose_backend
from .._core.errors import BackendError, InputError
from .loading import load_module

_module, _obstacle = load_module("cpu")
_kernels: dict[str, dict[str, Any]] = _module.runnable_kernels() if _module else {}


def obstacle() -> str | None:
    """Why the kernels cannot run, or None when they can."""
    return _obstacle


def resolve_backend(backend: Backend) -> ChosenBackend:
    return choose_backend(backend, _obstacle)


def instruction_sets() -> list[str]:
    """Those that were built and that this processor runs, oldest first."""
    return list(_kernels)


def instruction_set() -> str | None:
    """The one in use: the newest, unless MASKEDNCM_ISA names another."""
    forced = os.environ.get("MASKEDNCM_ISA")
    if not forced or not _kernels:
        return next(reversed(_kernels), None)
    if forced not in _kernels:
        raise InputError(
            f"MASKEDNCM_ISA is {forced!r}, but this build on this processor runs only "
            f"{', '.join(_kernels)}. Choose one of those, or unset it."
        )
    return forced


def thread_count() -> int:
    """torch's thread count once torch is imported, and OpenMP's until then."""
    if count := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return int(count())
    return int(_module.default_thread_count()) if _module else 1


def call(kernel: str, *arguments: Any) -> float:
    """Run a kernel on numbers and contiguous arrays or CPU tensors. None is an empty array."""
    chosen = instruction_set()
    if chosen is None:
        raise BackendError(f"The native kernels cannot run: {_obstacle}.")
    buffers = tuple([a.detach().numpy() if hasattr(a, "detach") else a for a in arguments])
    return _kernels[chosen][kernel](thread_count(), buffers)  # type: ignore[no-any-return]
