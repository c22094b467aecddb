"""Checks a valuation's arguments and gives them one batch dimension, for either backend."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.errors import InputError, check_choice
from .plan import ValuationPlan, broadcast_batches, check_mask_shape, check_variable

ACTIVATIONS = ("relu", "tanh")


class ValuationInputs(NamedTuple):
    """B entries of S samples, over n variables that own C columns."""

    noise: Tensor  # [B, S, n, K]
    mask: Tensor  # [B, n, n]
    start: Tensor | None  # [B, S, C], like the next two
    fixed: Tensor | None
    logit_noise: Tensor | None
    worlds: Tensor  # [B], int32: which of the plan's masks each entry has


def prepare(
    noise: Tensor,
    mask: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    plan: ValuationPlan | None,
    depth: int | None,
    do: Mapping[int, Any] | None,
    start: Tensor | None,
    logit_noise: Tensor | None,
    activation: str,
) -> tuple[ValuationPlan, ValuationInputs, tuple[int, ...]]:
    """The plan, the batch, and the shape of the result. With a plan, no values are read."""
    check_choice("activation", activation, ACTIVATIONS)
    do = {} if do is None else do
    plan = _settle_plan(mask, plan, depth, do)
    n, columns = len(plan.widths), plan.columns[-1]
    if noise.dim() < 3 or noise.shape[-2] != n:
        raise InputError(
            f"`noise` has shape {tuple(noise.shape)}, but it must be [..., samples, {n}, K]: K "
            f"numbers for each of the mask's {n} variables."
        )
    samples = noise.shape[-3]
    _check_layers(weights, biases, n, columns, noise.shape[-1])
    per_column = {
        "start": start,
        "do": _fixed_values(do, plan, noise) if do else None,
        "logit_noise": logit_noise,
    }
    for name, tensor in per_column.items():
        if tensor is not None:
            _check_rows(name, tensor, samples, columns)
    shape = broadcast_batches(
        noise=noise.shape[:-3],
        mask=mask.shape[:-2],
        plan=plan.batch_shape,
        **{name: t.shape[:-2] for name, t in per_column.items() if t is not None},
    )

    def flat(tensor: Tensor, *tail: int) -> Tensor:
        return tensor.expand((*shape, *tail)).reshape(math.prod(shape), *tail)

    start, fixed, logit_noise = (
        None if t is None else flat(t, samples, columns) for t in per_column.values()
    )
    worlds = torch.arange(math.prod(plan.batch_shape), dtype=torch.int32, device=noise.device)
    batch = ValuationInputs(
        flat(noise, *noise.shape[-3:]),
        flat(mask.to(noise.dtype), n, n),
        start,
        fixed,
        logit_noise,
        flat(worlds.view(plan.batch_shape)),
    )
    return plan, batch, (*shape, samples, columns)


def _settle_plan(mask: Tensor, plan: Any, depth: int | None, do: Any) -> ValuationPlan:
    check_mask_shape(mask)
    if not isinstance(do, Mapping):
        raise InputError(
            f"`do` must map variables to values, as in {{0: 1.0}}, not be a {type(do).__name__}."
        )
    targets = sorted([check_variable("do", variable, mask.shape[-1]) for variable in do])
    if plan is None:
        return ValuationPlan(mask, depth=depth, intervened=targets)
    if not isinstance(plan, ValuationPlan):
        raise InputError(f"`plan` must be a ValuationPlan, not a {type(plan).__name__}.")
    if depth is not None and depth != plan.depth:
        raise InputError(
            f"`depth` is {depth!r}, but `plan` was made for {plan.depth}. Give it to the plan only."
        )
    if len(plan.widths) != mask.shape[-1]:
        raise InputError(
            f"`plan` is for {len(plan.widths)} variables, but `mask` has {mask.shape[-1]}. "
            "Make the plan from this mask."
        )
    if plan.support.device != mask.device:
        raise InputError(
            f"`plan` is on {plan.support.device} but `mask` is on {mask.device}. "
            "Make the plan from this mask."
        )
    if tuple(targets) != plan.intervened_variables:
        raise InputError(
            f"`do` sets the variables {targets}, but `plan` was made for "
            f"{list(plan.intervened_variables)}. Make one with `intervened={targets}`."
        )
    return plan


def _check_layers(
    weights: Sequence[Tensor], biases: Sequence[Tensor], n: int, columns: int, noise_width: int
) -> None:
    if len(weights) < 2 or len(weights) != len(biases):
        raise InputError(
            f"There are {len(weights)} `weights` and {len(biases)} `biases`. Give one of each for "
            "every layer: one hidden layer or more, then the output."
        )
    inputs, reason = columns + noise_width, f"{columns} columns and {noise_width} of noise"
    for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        units = max(weight.shape[1], 1) if weight.dim() == 3 else "units"
        outputs = (columns,) if index == len(weights) - 1 else (n, units)
        for name, tensor, shape in (
            ("weights", weight, (*outputs, inputs)),
            ("biases", bias, outputs),
        ):
            if tuple(tensor.shape) != shape:
                raise InputError(
                    f"`{name}[{index}]` has shape {tuple(tensor.shape)}, but it must be {shape}, "
                    f"for {n} variables whose layer reads {reason}."
                )
        inputs, reason = weight.shape[1], "the one before"


def _check_rows(name: str, tensor: Tensor, samples: int, width: int) -> None:
    rows = tensor.shape[-2] if tensor.dim() > 1 else 1
    if tensor.shape[-1:] != (width,) or rows not in (1, samples):
        raise InputError(
            f"`{name}` has shape {tuple(tensor.shape)}, but it must be [{width}], "
            f"[..., 1, {width}] or [..., {samples}, {width}]."
        )


def _fixed_values(do: Mapping[int, Any], plan: ValuationPlan, noise: Tensor) -> Tensor:
    """[..., 1 or S, C], with each intervened value in its own columns."""
    blocks = {}
    for variable, value in do.items():
        name, width = f"do[{variable}]", plan.widths[variable]
        if isinstance(value, numbers.Real) and width == 1 and abs(float(value)) < math.inf:
            value = noise.new_full((1,), float(value))
        if not isinstance(value, Tensor) or value.device != noise.device:
            raise InputError(
                f"`{name}` is {value!r}, but it must be a tensor [..., {width}] on {noise.device}"
                + (", or a finite number." if width == 1 else ", such as a one-hot state.")
            )
        value = value if value.dim() else value[None]
        _check_rows(name, value, noise.shape[-3], width)
        padding = (plan.columns[variable], plan.columns[-1] - plan.columns[variable + 1])
        blocks[name] = torch.nn.functional.pad(value.to(noise.dtype), padding)
    broadcast_batches(**{name: block.shape[:-2] for name, block in blocks.items()})
    first, *others = blocks.values()
    return sum(others, first)
