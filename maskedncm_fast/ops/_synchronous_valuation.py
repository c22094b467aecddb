"""The synchronous valuation of a masked neural causal model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import _native
from .._core.backend import Backend
from .._core.errors import InputError
from .._native.operators import define_operator
from .._valuation.arguments import ACTIVATIONS, ValuationInputs, prepare
from .._valuation.plan import (
    OUTPUTS,
    ValuationPlan,
    check_mask_shape,
    check_mask_values,
)
from ..reference.operators.synchronous_valuation import Structure, run_rounds
from ._cuda import synchronous_valuation as cuda
from ._dispatch import check_floats, check_tensors, dispatch, should_check_values

_TILE = 64  # samples in one of the CPU kernel's jobs
_PRODUCTS_PER_CALL = 4e9  # for each thread; Ctrl-C is seen between calls


def synchronous_valuation(
    noise: Tensor,
    mask: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    *,
    plan: ValuationPlan | None = None,
    depth: int | None = None,
    do: Mapping[int, Any] | None = None,
    start: Tensor | None = None,
    logit_noise: Tensor | None = None,
    activation: str = "relu",
    rounded: bool = False,
    backend: Backend = "auto",
) -> Tensor:
    """The values [..., S, C] of n variables after `depth` rounds of updating all of them at once.

        V(0) = start,   V(t)[i] = output(MLP_i(mask[:, i] * V(t - 1), noise[i]) + logit_noise[i])

    noise        [..., S, n, K]: each variable's own noise, for S samples. K may be 0.
    mask         [..., n, n] in [0, 1], or boolean. [i, j] scales what j reads of i.
    weights      The variables' `nn.Linear` weights, stacked: [n, H, C + K], any number of
                 [n, H', H], and last [C, H], where each column has the row that computes it.
    biases       Likewise: [n, H] for each hidden layer, then [C].
    plan         A `ValuationPlan`, which also sets widths and output functions. Without one the
                 mask is planned in each call, with one sigmoid column for each variable.
    do           {variable: value}: a number, or a tensor [..., 1 or S, width]. It holds from
                 round 1.
    start        [..., 1 or S, C], zero by default. So is `logit_noise`.
    activation   "relu" or "tanh", after each hidden layer.
    rounded      Move each value to its nearest state before others read it. The gradient is then
                 that of the soft value (straight through).

    Leading dimensions broadcast, and every floating-point tensor has a gradient.
    """
    if not isinstance(weights, Sequence) or not isinstance(biases, Sequence):
        raise InputError("`weights` and `biases` must be lists, with one tensor for each layer.")
    optional = {"start": start, "logit_noise": logit_noise}
    dtype = check_floats(
        noise=noise,
        **{f"weights[{i}]": weight for i, weight in enumerate(weights)},
        **{f"biases[{i}]": bias for i, bias in enumerate(biases)},
        **{name: tensor for name, tensor in optional.items() if tensor is not None},
    )
    check_mask_shape(mask)
    check_tensors(noise=noise, mask=mask)
    plan, batch, shape = prepare(
        noise, mask, weights, biases, plan, depth, do, start, logit_noise, activation
    )
    settings = (plan, activation, bool(rounded))
    arguments = (*batch, settings, *weights, *biases)
    result = dispatch(
        "synchronous_valuation",
        backend,
        _native_result,
        _reference_result,
        dtype,
        *arguments,
        cuda_limit=_cuda_limit,
    )
    return result.view(shape)


def _unpack(
    arguments: Sequence[Any],
) -> tuple[ValuationInputs, Any, Sequence[Tensor], Sequence[Tensor]]:
    settings, *layers = arguments[len(ValuationInputs._fields) :]
    half = len(layers) // 2
    return (
        ValuationInputs(*arguments[: len(ValuationInputs._fields)]),
        settings,
        layers[:half],
        layers[half:],
    )


def _reference_result(*arguments: Any) -> Tensor:
    batch, (plan, activation, rounded), weights, biases = _unpack(arguments)
    return run_rounds(Structure.of(plan), batch, weights, biases, activation, rounded)


def _native_result(*arguments: Any) -> Tensor:
    batch, (plan, activation, rounded), weights, biases = _unpack(arguments)
    floats = (*batch[:-1], *_stack_layers(weights, biases))
    with_trace = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in floats)
    return _operator(
        *floats,
        *plan.schedule,
        batch.worlds,
        plan.support,
        plan.intervened,
        plan.wanted,
        plan.turns,
        plan.depth,
        plan.rows,
        ACTIVATIONS.index(activation),
        rounded,
        with_trace,
    )[0]


def _cuda_limit(dtype: torch.dtype, *arguments: Any) -> str | None:
    _, (plan, _, _), _, biases = _unpack(arguments)
    return cuda.limit(dtype, plan.widths, [bias.shape[1] for bias in biases[:-1]])


def _stack_layers(weights: Sequence[Tensor], biases: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The kernels' layout. Every hidden layer grows to one multiple of 16 by dead units."""
    units = (max([bias.shape[1] for bias in biases[:-1]]) + 15) // 16 * 16

    def grow(tensor: Tensor, *axes: int) -> Tensor:
        extra = [units - tensor.shape[axis] if axis in axes else 0 for axis in (-1, -2)]
        return pad(tensor, (0, extra[0], 0, extra[1])) if any(extra) else tensor

    def stack(tensors: list[Tensor]) -> Tensor:
        return tensors[0][None] if len(tensors) == 1 else torch.stack(tensors)

    first, squares = grow(weights[0], -2), [grow(weight, -1, -2) for weight in weights[1:-1]]
    hidden = stack(squares) if squares else first.new_empty(0, len(first), units, units)
    return (
        first,
        hidden,
        grow(weights[-1], -1),
        stack([grow(b, -1) for b in biases[:-1]]),
        biases[-1],
    )


class _Call(NamedTuple):
    """The operator's arguments. csrc/cpu/synchronous_valuation.cpp gives their shapes."""

    noise: Tensor
    mask: Tensor
    start: Tensor | None
    fixed: Tensor | None
    logit_noise: Tensor | None
    first: Tensor
    hidden: Tensor
    last: Tensor
    biases: Tensor
    last_bias: Tensor
    columns: Tensor
    outputs: Tensor
    parent_offsets: Tensor
    parents: Tensor
    step_offsets: Tensor
    steps: Tensor
    sources: Tensor
    results: Tensor
    worlds: Tensor
    support: Tensor  # this and the next four let the reference stand in for the schedule
    intervened: Tensor
    wanted: Tensor
    turns: Tensor | None
    depth: int
    rows: int
    activation: int
    rounded: bool
    with_trace: bool


_FLOATS, _INPUTS, _TABLES = slice(0, 10), slice(0, 5), slice(10, 19)
_SCHEMA_TYPES = {Tensor: "Tensor", Tensor | None: "Tensor?", int: "int", bool: "bool"}
_SCHEMA = ", ".join(f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in _Call.__annotations__.items())


def _allocate(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = _Call(*arguments)
    entries, samples = call.noise.shape[:2]
    return (
        call.noise.new_zeros(entries, samples, call.last.shape[0]),
        call.noise.new_empty(entries, call.rows if call.with_trace else 0, samples),
    )


def _allocate_gradients(upstream: Tensor, trace: Tensor, needed: int, *arguments: Any) -> Any:
    """One for each floating-point argument, empty unless its bit of `needed` is set."""
    return tuple(
        [
            upstream.new_zeros(tensor.shape if needed >> i & 1 else 0)
            for i, tensor in enumerate(arguments[_FLOATS])
        ]
    )


def _kernel_arguments(call: _Call) -> Iterator[tuple[Any, ...]]:
    """What both CPU kernels open with, for each of the short calls that make up a pass."""
    entries, samples, _, noise_width = call.noise.shape
    layers, _, units = call.biases.shape
    jobs = entries * -(-samples // _TILE)
    steps = len(call.steps) / max(len(call.results), 1)
    products = 1 + steps * min(samples, _TILE) * units * (layers - 0.75) * max(units, 64)
    stride = _native.thread_count() * max(int(_PRODUCTS_PER_CALL / products), 1)
    sizes = (call.rows, samples, noise_width, units, layers, call.activation, call.rounded)
    arguments: Sequence[Any] = call
    for begin in range(0, jobs, stride):
        yield (*arguments[_TABLES], *arguments[_FLOATS], *sizes, begin, min(begin + stride, jobs))


def _check_against_plan(call: _Call) -> None:
    """On the CPU this costs microseconds and waits for nothing, so it is done in every call."""
    mask = call.mask.detach().numpy()
    if mask.size and not (mask.min() >= 0 and mask.max() <= 1):
        check_mask_values(call.mask)
    unplanned = (mask > 0) & ~call.support.numpy()[call.worlds.numpy()]
    if unplanned.any():
        for _, parent, child in zip(*unplanned.nonzero(), strict=True):
            if parent != child:
                raise InputError(
                    f"`mask` is not zero at [{parent}, {child}], but it was when `plan` was made. "
                    "Make the plan from a mask that has every edge you will use."
                )


def _cpu(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = _Call(*arguments)
    _check_against_plan(call)
    values, trace = _allocate(*arguments)
    for opening in _kernel_arguments(call):
        _native.call("synchronous_valuation", *opening, values, trace)
    return values, trace


def _cpu_backward(upstream: Tensor, trace: Tensor, needed: int, *arguments: Any) -> Any:
    gradients = _allocate_gradients(upstream, trace, needed, *arguments)
    for opening in _kernel_arguments(_Call(*arguments)):
        _native.call("synchronous_valuation_backward", *opening, trace, upstream, *gradients)
    return gradients


def _cuda(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = _Call(*arguments)
    if should_check_values("mask", call.mask):
        copies: dict[str, Any] = {n: getattr(call, n).cpu() for n in ("mask", "support", "worlds")}
        _check_against_plan(call._replace(**copies))
    return cuda.forward(call)


def _cuda_backward(upstream: Tensor, trace: Tensor, needed: int, *arguments: Any) -> Any:
    gradients = _allocate_gradients(upstream, trace, needed, *arguments)
    cuda.backward(_Call(*arguments), upstream, trace, gradients)
    return gradients


def _gradients(
    upstream: Tensor, inputs: Sequence[Any], kept: Sequence[Tensor], needed: Sequence[bool]
) -> list[Tensor | None] | None:
    if not _Call(*inputs).with_trace:
        return None
    # The kernels find all the layers' gradients or none.
    learning = any(needed[_INPUTS.stop : _FLOATS.stop])
    flags = [*needed[_INPUTS], *[learning] * (_FLOATS.stop - _INPUTS.stop)]
    bits = sum([1 << i for i, flag in enumerate(flags) if flag])
    found = _backward_operator(upstream, kept[0], bits, *inputs)
    return [*found, *[None] * (len(inputs) - len(found))]


def _operator_reference(*arguments: Any) -> Tensor:
    call = _Call(*arguments)
    output = [OUTPUTS[kind] for kind in call.outputs.tolist()]
    widths = call.columns.diff().tolist()
    return run_rounds(
        Structure(
            widths, output, call.depth, call.support, call.intervened, call.wanted, call.turns
        ),
        ValuationInputs(
            call.noise, call.mask, call.start, call.fixed, call.logit_noise, call.worlds
        ),
        [call.first, *call.hidden, call.last],
        [*call.biases, call.last_bias],
        ACTIVATIONS[call.activation],
        call.rounded,
    )


# torch.compile's own CUDA graphs would copy other plans into the tensors of the first.
_TAGS = [torch.Tag.cudagraph_unsafe]
_backward_operator = define_operator(
    f"synchronous_valuation_backward(Tensor upstream, Tensor trace, int needed, {_SCHEMA}) "
    f"-> ({', '.join(['Tensor'] * _FLOATS.stop)})",
    cpu=_cpu_backward,
    cuda=_cuda_backward,
    tags=_TAGS,
    fake=_allocate_gradients,
)
_operator = define_operator(
    f"synchronous_valuation({_SCHEMA}) -> (Tensor, Tensor)",
    cpu=_cpu,
    cuda=_cuda,
    tags=_TAGS,
    fake=_allocate,
    gradients=_gradients,
    reference=_operator_reference,
)
