"""The one place where a job's backend and device are chosen."""

from collections.abc import Collection
from typing import Any

from .. import _native
from .._core.backend import Backend, choose_backend, choose_device
from .._core.errors import check_seed
from .._core.run import Run


def choose_run(
    backend: Backend,
    device: Any,
    seed: Any,
    progress: bool | None,
    cuda_kernels: Collection[str] | None = (),
) -> Run:
    """A job's checked options.

    `cuda_kernels` are the kernels that it launches on a GPU, each of which must pass its
    self-check there. None says that the job has work for a GPU, but no kernel for that work.
    """
    device, seed = choose_device(device), check_seed(seed)
    if device != "cpu" and cuda_kernels is None:
        obstacle = "this job has no CUDA kernel, so torch does its work there"
        return Run(choose_backend(backend, obstacle), device, seed, progress)
    chosen = _native.resolve_backend(backend)
    if device != "cpu" and chosen == "native" and cuda_kernels:
        from ..ops._dispatch import backend_on  # only now, as it imports torch
        from . import attention_self_check  # noqa: F401, for the check that it registers

        if "reference" in {backend_on(backend, device, name) for name in cuda_kernels}:
            chosen = "reference"
    return Run(chosen, device, seed, progress)
