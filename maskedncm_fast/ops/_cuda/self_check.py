"""Before an operator first runs on a device, compares it there with the reference on the CPU."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import ops
from ..._native import cuda

# The largest error allowed, as a share of a result's largest entry.
TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-10}

# Kernels that are not operators bring a check of their own, which gives a device's first fault.
KERNEL_CHECKS: dict[str, Callable[[str], str | None]] = {}

_verdicts: dict[tuple[str, str], str | None] = {}


class Case(NamedTuple):
    """`run(*inputs, backend=...)` gives a tensor. Floating-point inputs are differentiated."""

    run: Callable[..., Tensor]
    inputs: list[Tensor]


def obstacle(name: str, device: str) -> str | None:
    """Why the operator's kernels may not be used on this CUDA device, or None when they may."""
    if (name, device) in _verdicts:
        return _verdicts[name, device]
    if is_running():
        return None
    if reason := cuda.obstacle():
        return reason
    if torch.cuda.is_current_stream_capturing():
        return (
            f"`{name}` cannot check itself on {device} while a CUDA graph is being captured (call "
            "it once before capturing)"
        )
    checker = _Checker(name, device)
    checker.start()
    fault = checker.outcome.result()
    _verdicts[name, device] = fault and f"`{name}` failed its self-check on {device}: {fault}"
    return _verdicts[name, device]


def is_running() -> bool:
    """Whether the caller is itself part of a self-check."""
    return isinstance(threading.current_thread(), _Checker)


class _Checker(threading.Thread):
    """A new thread is outside the caller's no_grad, autocast, tracing and stream."""

    def __init__(self, operator: str, device: str) -> None:
        super().__init__(daemon=True)
        self.check = partial(first_fault, operator, device)
        self.outcome: Future[str | None] = Future()

    def run(self) -> None:
        try:
            # The caller may be autograd's own thread for the device, which is now waiting.
            with torch.autograd.set_multithreading_enabled(False):
                self.outcome.set_result(self.check())
        except BaseException as error:
            self.outcome.set_exception(error)


def first_fault(name: str, device: str) -> str | None:
    try:
        if name in KERNEL_CHECKS:
            return KERNEL_CHECKS[name](device)
        for case in _CASES[name](torch.Generator().manual_seed(0)):
            for dtype in TOLERANCES:
                if fault := mismatch(case, device, dtype):
                    return fault
    except torch.OutOfMemoryError:
        raise  # which says nothing about the kernels, so the next call checks again
    except RuntimeError as error:
        return str(error).partition("\n")[0].rstrip(".")
    return None


def mismatch(case: Case, device: str, dtype: torch.dtype) -> str | None:
    """How the native result or a gradient differs from the reference's in float64, if it does."""
    found = outcomes(case, device, dtype, "native")
    expected = outcomes(case, "cpu", torch.float64, "reference")
    for index, (got, want) in enumerate(zip(found, expected, strict=True)):
        if got.shape != want.shape:
            return f"a shape is {tuple(got.shape)} where the reference has {tuple(want.shape)}"
        if want.numel() and not (got - want).abs().max() <= TOLERANCES[dtype] * want.abs().max():
            return (
                f"in {dtype}, {f'gradient {index}' if index else 'the result'} is off by "
                f"{(got - want).abs().max():.3g} where the reference reaches {want.abs().max():.3g}"
            )
    return None


def outcomes(case: Case, device: str, dtype: torch.dtype, backend: str) -> list[Tensor]:
    """The result and its gradients, in float64 on the CPU."""
    inputs = [
        x.to(device, dtype, copy=True).requires_grad_() if x.is_floating_point() else x.to(device)
        for x in case.inputs
    ]
    result = case.run(*inputs, backend=backend)
    upstream = _normal(torch.Generator().manual_seed(1), *result.shape).to(result)
    leaves = [x for x in inputs if x.requires_grad]
    gradients = torch.autograd.grad(result, leaves, upstream, materialize_grads=True)
    return [x.detach().cpu().double() for x in (result, *gradients)]


def _normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


def _attention_cases(generator: torch.Generator) -> Iterator[Case]:
    normal = partial(_normal, generator)
    for width in (32, 6):
        bias = normal(2, 9, 35).masked_fill(normal(9, 35) < 0.8, -torch.inf)
        inputs = [normal(2, 2, rows, width) for rows in (9, 35, 35)]
        yield Case(ops.masked_attention, [*inputs, bias])


def _acyclicity_cases(generator: torch.Generator) -> Iterator[Case]:
    for shape in [(2, 5, 5), (20, 20), (48, 48), (50, 50), (65, 65)]:
        yield Case(ops.acyclicity, [_normal(generator, *shape).square() / shape[-1]])


def _log_det_cases(generator: torch.Generator) -> Iterator[Case]:
    for shape in [(2, 5, 5), (20, 20), (40, 40), (64, 64), (70, 70)]:
        m = _normal(generator, *shape).sigmoid() / shape[-1]  # so the spectral radius is under 1
        yield Case(partial(ops.acyclicity, kind="logdet", s=1.25), [m])


def _mmd_cases(generator: torch.Generator) -> Iterator[Case]:
    inputs = [_normal(generator, 70, 18), _normal(generator, 9, 18) + 1]
    yield Case(partial(ops.mmd, bandwidth=4.0), inputs)


def _valuation_cases(generator: torch.Generator) -> Iterator[Case]:
    def run(noise: Tensor, mask: Tensor, held: Tensor, *layers: Tensor, backend: Any) -> Tensor:
        outputs = ["sigmoid", "softmax", "tanh"]
        plan = ops.ValuationPlan(mask, depth=2, widths=[1, 2, 1], output=outputs, intervened=[2])
        options: dict[str, Any] = {"plan": plan, "do": {2: held}, "activation": "tanh"}
        return ops.synchronous_valuation(
            noise, mask, layers[:3], layers[3:], backend=backend, **options
        )

    normal = partial(_normal, generator)
    shapes = [(3, 40, 6), (3, 40, 40), (4, 40), (3, 40), (3, 40), (4,)]
    layers = [normal(*shape) / 4 for shape in shapes]
    yield Case(run, [normal(35, 3, 2), normal(3, 3).sigmoid(), normal(1), *layers])


_CASES = {
    "masked_attention": _attention_cases,
    "acyclicity": _acyclicity_cases,
    "log_det_acyclicity": _log_det_cases,
    "mmd": _mmd_cases,
    "synchronous_valuation": _valuation_cases,
}
