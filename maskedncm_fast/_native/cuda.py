"""Launches the CUDA kernels on torch's current stream. csrc/cuda/kernel.cuh is the other side."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .._core.errors import BackendError
from .loading import load_module

MOST_SHARED_BYTES = 64 << 10  # what every card from sm_75 on gives a block
MOST_BLOCKS = 2**31 - 1

_C_TYPES = {torch.float32: "float", torch.float64: "double"}
_POINTEES = {
    "F": torch.float32,
    "D": torch.float64,
    "I": torch.int32,
    "Q": torch.int64,
    "B": torch.bool,
}


def is_built() -> bool:
    return _load()[0] is not None


def obstacle() -> str | None:
    """Why the CUDA kernels cannot run on this machine, or None when they may."""
    if reason := _load()[1]:
        return reason
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    return None if torch.cuda.is_available() else "torch finds no CUDA device or driver"


def device_names() -> list[str]:
    return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]


def launch(kernel: str, blocks: int, threads: int, shared_bytes: int, *arguments: Any) -> None:
    """Enqueue a kernel on numbers and contiguous tensors. None, or an empty tensor, is null.

    The first argument is a tensor, whose device and floating-point type are the kernel's.
    """
    launch_each(kernel, [(blocks,)], threads, shared_bytes, *arguments)


def launch_each(
    kernel: str, series: Iterable[Sequence[int]], threads: int, shared_bytes: int, *arguments: Any
) -> None:
    """Launch once for each (blocks, *last arguments) in `series`, packing the others only once."""
    module, leader = _module(), arguments[0]
    name = f"{kernel}<{_C_TYPES[leader.dtype]}>"
    letters = _signatures(module)[name]
    opening = _pack(name, letters, arguments)
    closing = _packer(letters[len(arguments) :])
    with _stream_on(leader.device) as (index, stream):
        for blocks, *last in series:
            if blocks > MOST_BLOCKS:
                raise BackendError(
                    f"`{kernel}` would need {blocks:,} blocks, which is more than CUDA launches "
                    "at once. Split the batch."
                )
            slots = opening + closing.pack(*last)
            if blocks and (
                error := module.launch(name, index, stream, blocks, threads, shared_bytes, slots)
            ):
                raise BackendError(f"The CUDA kernel {name} did not launch: {error}.")


@cache
def _load() -> tuple[ModuleType | None, str | None]:
    return load_module("cuda")


def _module() -> Any:
    module, reason = _load()
    if module is None:
        raise BackendError(f"The CUDA kernels cannot run: {reason}.")
    return module


@cache
def _signatures(module: Any) -> dict[str, str]:
    return dict(module.signatures())


@cache
def _packer(letters: str) -> struct.Struct:
    codes = ["Q" if letter in _POINTEES else letter for letter in letters]
    return struct.Struct("<" + "".join(f"{c}{8 - struct.calcsize(c)}x" for c in codes))


def _pack(name: str, letters: str, arguments: Sequence[Any]) -> bytes:
    device, values = arguments[0].device, list(arguments)
    for i, (letter, value) in enumerate(zip(letters[: len(values)], values, strict=True)):
        if letter not in _POINTEES:
            continue
        if value is not None and not (
            value.dtype == _POINTEES[letter] and value.device == device and value.is_contiguous()
        ):
            raise TypeError(
                f"argument {i} of {name} must be contiguous {_POINTEES[letter]} on {device}"
            )
        values[i] = _address(value) if value is not None and value.numel() else 0
    try:
        return _packer(letters[: len(values)]).pack(*values)
    except struct.error as error:
        raise BackendError(f"A size is too large for {name} ({error}). Split the input.") from None


def _address(tensor: Tensor) -> int:
    return tensor.data_ptr()


@contextmanager
def _stream_on(device: torch.device) -> Iterator[tuple[int, int]]:
    with torch.cuda.device(device):
        yield device.index, torch.cuda.current_stream(device).cuda_stream
