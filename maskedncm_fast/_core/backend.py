"""Which backend and device a call runs on."""

from typing import Any, Literal

from .errors import BackendError, InputError, check_choice, warn

Backend = Literal["auto", "native", "reference"]
ChosenBackend = Literal["native", "reference"]
BACKENDS = ("auto", "native", "reference")

_reasons_given: set[str] = set()


def choose_backend(backend: Backend, obstacle: str | None) -> ChosenBackend:
    """Settle `backend`, where `obstacle` says why the kernels cannot run, or is None."""
    check_choice("backend", backend, BACKENDS)
    if backend == "reference":
        return "reference"
    if obstacle is None:
        return "native"
    if backend == "native":
        raise BackendError(
            f"The native kernels cannot run: {obstacle}. Pass backend='reference' to do without."
        )
    if obstacle not in _reasons_given:
        _reasons_given.add(obstacle)
        warn(f"Using the slower plain-torch reference, because {obstacle}.")
    return "reference"


def choose_device(device: Any) -> str:
    """A device's name. "auto" is the CPU, as no job has been measured faster on CUDA."""
    name = str(device)
    if name in ("auto", "cpu"):
        return "cpu"
    kind, colon, index = name.partition(":")
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise InputError(f"`device` cannot be {name!r}. Use 'auto', 'cpu', 'cuda' or 'cuda:N'.")

    import torch

    found = torch.cuda.device_count()
    if int(index or 0) >= found:
        raise InputError(
            f"`device` is {name!r}, but torch sees {found} CUDA devices. Use device='cpu'."
        )
    return f"cuda:{int(index) if index else torch.cuda.current_device()}"
