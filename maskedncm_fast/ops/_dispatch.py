"""What every public operator does around its kernel: checks, precision and the choice of backend.

    def acyclicity(m: Tensor, *, backend: Backend = "auto") -> Tensor:
        dtype = check_floats(m=m)
        ...                                                # the operator's own checks of shape
        return dispatch("acyclicity", backend, _native_result, reference.acyclicity, dtype, m)

`_native_result` takes the reference's arguments, calls the operator made by
`_native.operators.define_operator`, and returns its first output. All of this can be traced by
`torch.compile(fullgraph=True)`, provided that the operator's checks read shapes and no values.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._subclasses.fake_tensor import is_fake

from .. import _native
from .._core.backend import Backend, ChosenBackend, choose_backend
from .._core.errors import BackendError, InputError
from .._native.operators import is_transformed
from ._cuda import self_check

_HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*_HALVES, torch.float32, torch.float64)
_checked: set[tuple[str, torch.Size, torch.device]] = set()


def check_tensors(**tensors: Any) -> None:
    """Each argument that is not None is a dense tensor, and all are on one device."""
    first = None
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        _check_dense(name, tensor)
        first = first or name
        if tensor.device != tensors[first].device:
            raise InputError(
                f"`{first}` is on {tensors[first].device} but `{name}` is on {tensor.device}. "
                f"Move one with `{name}.to({first}.device)`."
            )


def check_floats(**tensors: Any) -> torch.dtype:
    """The arguments are floating-point tensors of one type on one device. Returns that type.

    Under autocast, half and single precision may be mixed, and the type is float32.
    """
    for name, tensor in tensors.items():
        _check_dense(name, tensor)
        if tensor.dtype not in FLOATS:
            raise InputError(
                f"`{name}` holds {tensor.dtype}, but it must be float16, bfloat16, float32 or "
                f"float64. Convert it with `{name}.float()`."
            )
    check_tensors(**tensors)
    (first, leader), *others = tensors.items()
    mixing = autocast_dtype(leader) is not None
    for name, tensor in others:
        if tensor.dtype != leader.dtype and not (mixing and tensor.dtype != torch.float64):
            raise InputError(
                f"`{first}` holds {leader.dtype} but `{name}` holds {tensor.dtype}. "
                f"Convert one with `{name}.to({first}.dtype)`."
            )
    return torch.float32 if mixing else leader.dtype


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """The type that autocast would lower this tensor to, or None where it does not apply."""
    kind = tensor.device.type
    if kind == "meta" or tensor.dtype == torch.float64 or not torch.is_autocast_enabled(kind):
        return None
    return torch.get_autocast_dtype(kind)


def is_plain_cpu(tensor: Any) -> bool:
    """Whether this is an ordinary dense tensor on the CPU."""
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_nested
    )


def is_eager(tensor: Any) -> bool:
    """Whether a kernel may read this tensor directly, as nothing is tracing or transforming it."""
    return (
        not torch.compiler.is_compiling()
        and is_plain_cpu(tensor)
        and not (tensor.is_neg() or is_transformed() or is_functorch_wrapped_tensor(tensor))
        and not (torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())
    )


def should_check_values(name: str, tensor: Tensor) -> bool:
    """Whether to read a tensor's values now, in order to validate them.

    Traced code has none to read. On a GPU reading waits for the device, so only the first tensor
    of each name and shape is checked. Where it is not, a bad value must give NaN.
    """
    if torch.compiler.is_compiling() or is_transformed() or tensor.is_meta or is_fake(tensor):
        return False
    if tensor.is_cpu:
        return True
    key = (name, tensor.shape, tensor.device)
    if key in _checked or self_check.is_running():
        return False
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    _checked.add(key)
    return True


def dispatch(
    name: str,
    backend: Backend,
    native: Callable[..., Tensor],
    reference: Callable[..., Tensor],
    dtype: torch.dtype,
    *arguments: Any,
    cuda_limit: Callable[..., str | None] | None = None,
) -> Tensor:
    """Run one of an operator's two forms on `arguments`, the first of which is a tensor.

    Floating-point tensors reach it as float64 if `dtype` is float64, and as float32 otherwise,
    with autocast off. The result is returned as `dtype`. `cuda_limit(dtype, *arguments)` names
    the limit of the CUDA kernels that these arguments pass, if any.
    """
    leader = arguments[0]
    working = torch.float64 if dtype == torch.float64 else torch.float32
    if backend in ("auto", "native") and is_transformed():
        if backend == "native":
            raise BackendError(
                f"The native `{name}` has no forward-mode derivative and cannot run under "
                "torch.func. Pass backend='auto', which uses the reference there."
            )
        function = reference
    else:
        limit = cuda_limit(working, *arguments) if cuda_limit and leader.is_cuda else None
        chosen = backend_on(backend, str(leader.device), name, limit)
        function = native if chosen == "native" else reference

    converted = [
        a.to(working) if isinstance(a, Tensor) and a.dtype != working and a.dtype in FLOATS else a
        for a in arguments
    ]
    if autocast_dtype(leader) is None:
        result = function(*converted)
    else:
        with torch.autocast(leader.device.type, enabled=False):
            result = function(*converted)
    return result if result.dtype == dtype else result.to(dtype)


def backend_on(backend: Backend, device: str, name: str, limit: str | None = None) -> ChosenBackend:
    """The backend that the operator `name` runs on `device`."""
    if device == "meta" or backend not in ("auto", "native"):
        return choose_backend(backend, None)
    if device.startswith("cuda"):
        return choose_backend(backend, limit or self_check.obstacle(name, device))
    if device == "cpu":
        return choose_backend(backend, _native.obstacle())
    return choose_backend(backend, f"`{name}` has no kernel for {device}")


# torch.compile then calls it once, outside the graph, where it may warn. The public spelling,
# `torch.compiler.assume_constant_result`, sets the same flag but takes a second to import.
backend_on._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _check_dense(name: str, tensor: Any) -> None:
    if not isinstance(tensor, Tensor):
        raise InputError(
            f"`{name}` must be a torch.Tensor, not {type(tensor).__name__}. "
            f"Convert it with `torch.as_tensor({name})`."
        )
    if tensor.is_nested or tensor.layout != torch.strided:
        raise InputError(f"`{name}` is sparse or nested. Pass a dense tensor.")
