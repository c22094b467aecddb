"""The acyclicity penalties on NumPy arrays. This module does not import torch."""

import math
import numbers
from typing import Any, Literal

import numpy as np

from .. import _native
from .._core.backend import Backend
from .._core.errors import InputError, check_choice

Kind = Literal["exp", "logdet"]


def acyclicity_and_gradient(
    m: Any, kind: Kind = "exp", s: float = 1.0, *, backend: Backend = "auto"
) -> tuple[Any, np.ndarray]:
    """The value of `ops.acyclicity` and its gradient with respect to m, for SciPy's optimisers.

    Args:
        m: An array of shape [..., n, n]. float32 stays float32, and the rest becomes float64.
            For `m = W * W`, the gradient with respect to W is `2 * W * gradient`.
        kind: "exp" for tr(exp(m)) - n, or "logdet" for n log s - log det(sI - m).
        s: The bound on the spectral radius under "logdet".
        backend: "native" runs the kernel or raises. "reference" is plain torch, and imports it.
    """
    s = check_penalty(kind, s)
    matrices = _as_matrices(m)
    if _native.resolve_backend(backend) == "native":
        value, gradient = on_arrays(matrices, kind, s, with_gradient=True, quick=True)
    else:
        value, gradient = _by_reference(matrices, kind, s)
    return value[()], gradient


def check_penalty(kind: Kind, s: Any) -> float:
    check_choice("kind", kind, ("exp", "logdet"))
    is_number = type(s) is float or (isinstance(s, numbers.Real) and not isinstance(s, bool))
    if not (is_number and 0 < s < math.inf):
        raise InputError(f"`s` must be a finite number above 0, not {s!r}.")
    if not 1e-30 <= float(s) <= 1e30:  # float32 would hold it as zero or infinity
        raise InputError(f"`s` must lie between 1e-30 and 1e30, not {s!r}. Rescale `m` and `s`.")
    if kind == "exp" and s != 1:
        raise InputError("`s` has no meaning for kind='exp'. Leave it out, or pass kind='logdet'.")
    return float(s)


def check_square(shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise InputError(
            f"`m` has shape {tuple(shape)}, but it must be a square matrix or a batch of them: "
            "[..., n, n]."
        )


def refuse_negative(m: Any) -> None:
    if (m < 0).any():
        raise InputError(
            f"`m` holds {m[m < 0].min().item():.9g}, but kind='logdet' needs entries of 0 or more. "
            "For signed weights W, pass `W * W`."
        )


def on_arrays(
    m: np.ndarray, kind: Kind, s: float, with_gradient: bool, quick: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Runs the CPU kernel. `quick` gives up the digits of the gradient's faintest entries."""
    value = np.empty(m.shape[:-2], m.dtype)
    gradient = np.empty(m.shape if with_gradient else 0, m.dtype)
    if kind == "exp":
        kernel = "quick_acyclicity" if quick and m.itemsize == 8 else "acyclicity"
        _native.call(kernel, m, m.shape[-1], value, gradient)
    else:
        refuse_negative(m)
        _native.call("log_det_acyclicity", m, m.shape[-1], s, value, gradient)
    return value, gradient


def _as_matrices(m: Any) -> np.ndarray:
    try:
        array = np.asarray(m)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"`m` cannot be read as an array ({error}). For a tensor, use `ops.acyclicity`."
        ) from None
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"`m` must be a dense array of real numbers, not {type(m).__name__} of {array.dtype}. "
            "Convert it with `.astype(float)`, or with `.toarray()` if it is sparse."
        )
    check_square(array.shape)
    array = np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64)
    return array if array.flags.aligned else array.copy()


def _by_reference(m: np.ndarray, kind: Kind, s: float) -> tuple[np.ndarray, np.ndarray]:
    import torch

    from ..reference.operators.acyclicity import acyclicity

    if kind == "logdet":
        refuse_negative(m)
    with torch.inference_mode(False), torch.enable_grad():
        leaf = torch.from_numpy(m.copy()).requires_grad_()
        value = acyclicity(leaf, kind, s)
        return value.detach().numpy(), torch.autograd.grad(value.sum(), leaf)[0].numpy()
