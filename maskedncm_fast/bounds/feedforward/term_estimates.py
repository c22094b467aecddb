"""One term of a query under each soft mask, by Monte Carlo, with a gradient for the masks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...inference.coded_query import CodedTerm
from ...kernels.query_slopes import LinearForms, query_slopes
from .network import NamedNetwork
from .packed_network import PackedNetwork


class _Form(NamedTuple):
    """The worth of a variable's state, as values[columns] @ worths + constant."""

    variable: int
    columns: slice
    worths: Tensor
    constant: float


class TermEstimate:
    """Through autograd, on any device. The value is in units of the range of the term's payoff."""

    def __init__(
        self, term: CodedTerm, named: NamedNetwork, support: Tensor, depth: int, is_ratio: bool
    ) -> None:
        self.module, self.do = named.module, named.numbered(term.do)
        wanted = [named.index[name] for name in term.observed]
        # A network that is fitted by the MMD has learnt under the paper's full number of rounds.
        self.plan = self.module.plan(
            support, depth=depth, intervened=self.do, wanted=wanted, settle=self.module.gumbel
        )

        def form(name: str, worths: np.ndarray) -> _Form:
            worths, constant, columns = worths.astype(np.float32), 0.0, named.columns_of(name)
            if len(worths) == 2:
                worths, constant = np.diff(worths) / 2, float(worths.mean())
            span = slice(columns.start, columns.stop)
            return _Form(named.index[name], span, named.tensor(worths), constant)

        low, high = term.payoff_range
        payoff = term.sign * (term.payoff - low) / (high - low or 1)
        if is_ratio:  # which a shift would change
            payoff = term.payoff / (max(-low, high) or 1)
        self.outcomes = [form(*own) for own in [(term.outcome, payoff), *term.also.items()]]
        self.conditions = [form(*condition) for condition in term.given.items()]

    def __call__(self, masks: Tensor, samples: int, generator: torch.Generator) -> Tensor:
        module = self.module
        values = module(
            masks, samples, plan=self.plan, do=self.do, rounded=module.gumbel, generator=generator
        )

        def product(forms: list[_Form]) -> Tensor:
            result = torch.ones_like(values[..., 0])
            for form in forms:
                result = result * (values[..., form.columns] @ form.worths + form.constant)
            return result

        given = product(self.conditions)
        return (product(self.outcomes) * given).sum(-1) / given.sum(-1).clamp(min=1)


class FusedTermEstimate:
    """The same estimate from the same draws, by a kernel that reads the packed weights."""

    def __init__(self, term: TermEstimate, packed: PackedNetwork) -> None:
        self._module, self._packed, self._rows = term.module, packed, term.plan.rows
        self._schedule = [table.numpy() for table in term.plan.schedule]
        columns = term.module.columns
        self._fixed = np.zeros(columns[-1], np.float32)
        for variable, value in term.module._fixed_values(term.do).items():
            self._fixed[columns[variable] : columns[variable + 1]] = value.numpy()
        self._joint = self._stacked([*term.outcomes, *term.conditions])
        self._given = self._stacked(term.conditions) if term.conditions else None

    def _stacked(self, forms: Sequence[_Form]) -> LinearForms:
        worths = np.zeros((len(forms), len(self._fixed)), np.float32)
        for row, form in zip(worths, forms, strict=True):
            row[form.columns] = form.worths.numpy()
        constants = np.array([form.constant for form in forms], np.float32)
        return LinearForms(np.array([form.variable for form in forms]), worths, constants)

    def __call__(self, masks: Tensor, samples: int, generator: torch.Generator) -> Tensor:
        packed, here = self._packed, masks.detach()
        network = self._schedule, self._rows, packed.state[0], packed.units, packed.layers
        noise = self._module._logit_noise(samples, generator).numpy()
        step = masks - here  # zero, but it carries the gradient

        def total(forms: LinearForms) -> Tensor:
            sums, slopes = query_slopes(*network, here.numpy(), noise, self._fixed, forms)
            return torch.from_numpy(sums) + (step * torch.from_numpy(slopes)).sum((1, 2))

        rows = samples if self._given is None else total(self._given).clamp(min=1)
        return total(self._joint) / rows
