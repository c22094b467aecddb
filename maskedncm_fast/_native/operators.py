"""Registers kernels as `torch.ops.maskedncm_fast.*`, for autograd and `torch.compile`.

This module imports torch, so `_native/__init__.py` leaves it out. An operator's first output is
its result, and the only one with a gradient. Any others are kept for the backward pass:

    def _allocate(m):                     # also the fake kernel, so it reads shapes and no values
        return m.new_empty(m.shape[:-2]), m.new_empty(m.shape)

    def _cpu(m):                          # tensors arrive contiguous
        h, exponential = _allocate(m)
        _native.call("acyclicity", m, h, exponential, m.shape[-1])
        return h, exponential

    def _gradients(upstream, inputs, kept, needed):      # one entry for each input
        return [upstream[..., None, None] * kept[0].mT]

    operator = define_operator(
        "acyclicity(Tensor m) -> (Tensor, Tensor)",
        cpu=_cpu, fake=_allocate, gradients=_gradients, reference=reference.acyclicity,
    )

`torch.compile` traces `gradients`, so it may call only torch's operators and ours. Define a
backward kernel as a second operator, without `gradients`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

# (upstream, the inputs, the outputs after the first, which inputs need one) -> their gradients.
# None asks for the reference's, as when a call that was exported without gradients kept too little.
Gradients = Callable[
    [Tensor, Sequence[Any], Sequence[Tensor], Sequence[bool]], Sequence[Tensor | None] | None
]

_NAMESPACE = "maskedncm_fast"
_library = torch.library.Library(_NAMESPACE, "FRAGMENT")
cuda_kernels: dict[str, Callable[..., Any]] = {}  # by operator, for the tests' emulator


def define_operator(
    schema: str,
    *,
    cpu: Callable[..., Any],
    fake: Callable[..., Any],
    cuda: Callable[..., Any] | None = None,
    gradients: Gradients | None = None,
    reference: Callable[..., Tensor] | None = None,
    tags: Sequence[torch.Tag] = (),
) -> Callable[..., Any]:
    """Register an operator whose arguments are tensors, optional tensors and plain values.

    `reference` takes the same arguments and returns the result. It is differentiated in place of
    `gradients` when the gradient must itself be differentiable.
    """
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    _library.impl(name, on_contiguous(cpu), "CPU")
    if cuda:
        cuda_kernels[name] = on_contiguous(cuda)
        _library.impl(name, cuda_kernels[name], "CUDA")
    torch.library.register_fake(f"{_NAMESPACE}::{name}", fake, lib=_library)
    if gradients:
        if reference is None:
            raise TypeError("an operator with `gradients` needs a `reference`")
        torch.library.register_autograd(
            f"{_NAMESPACE}::{name}", _backward(gradients, reference), setup_context=_keep
        )
    return getattr(getattr(torch.ops, _NAMESPACE), name).default


def without_dispatcher(
    cpu: Callable[..., Any], gradients: Gradients, reference: Callable[..., Tensor]
) -> Callable[..., Any]:
    """An operator's CPU form for plain eager code, where the dispatcher can cost more than it."""

    class Direct(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            result = cpu(*inputs)
            _keep(ctx, inputs, result)
            return result

        backward = staticmethod(_backward(gradients, reference))

    # `Function.apply` only adds the handling of torch.func, which the caller has ruled out.
    return on_contiguous(super(torch.autograd.Function, Direct).apply)  # type: ignore[misc]


def is_transformed() -> bool:
    """Whether forward-mode AD or a `torch.func` transform is running.

    Under those, an operator of ours would give zero derivatives without complaint.
    """
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def on_contiguous(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        return kernel(*[a.contiguous() if isinstance(a, Tensor) else a for a in arguments])

    return run


def _keep(ctx: Any, inputs: Sequence[Any], output: Tensor | Sequence[Tensor]) -> None:
    kept = () if isinstance(output, Tensor) else output[1:]
    ctx.mark_non_differentiable(*kept)
    ctx.set_materialize_grads(False)
    ctx.plain = [None if isinstance(value, Tensor) else value for value in inputs]
    ctx.save_for_backward(*[v if isinstance(v, Tensor) else None for v in inputs], *kept)


def _backward(gradients: Gradients, reference: Callable[..., Tensor]) -> Callable[..., Any]:
    def backward(ctx: Any, upstream: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad
        if upstream is None:
            return (None,) * len(needed)
        saved = ctx.saved_tensors
        inputs = [p if t is None else t for p, t in zip(ctx.plain, saved, strict=False)]
        found = None
        if not torch.is_grad_enabled() and forward_ad._current_level < 0:
            found = gradients(upstream, inputs, saved[len(inputs) :], needed)
        if found is None:
            found = _reference_gradients(reference, upstream, inputs, needed)
        return tuple(g if need else None for g, need in zip(found, needed, strict=False))

    return backward


def _reference_gradients(
    reference: Callable[..., Tensor], upstream: Tensor, inputs: list[Any], needed: Sequence[bool]
) -> Sequence[Tensor | None]:
    keep_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(upstream.device.type, enabled=False):
        # A view of its own keeps each derivative partial when one tensor is passed twice.
        views = {i: inputs[i].view_as(inputs[i]) for i, need in enumerate(needed) if need}
        result = reference(*[views.get(i, value) for i, value in enumerate(inputs)])
        found = torch.autograd.grad(
            result, list(views.values()), upstream, create_graph=keep_graph, allow_unused=True
        )
    by_position = dict(zip(views, found, strict=True))
    return [by_position.get(i) for i in range(len(needed))]
