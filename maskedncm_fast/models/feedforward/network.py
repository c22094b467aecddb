"""The feed-forward masked NCM of "Neural Causal Models Under Markov Equivalence"."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.backend import BACKENDS, Backend
from ..._core.container import Saveable
from ..._core.errors import InputError, check_choice, check_seed, check_whole
from ..._valuation.arguments import ACTIVATIONS
from ..._valuation.plan import check_mask_shape, check_variable
from ...ops._dispatch import should_check_values
from ...ops._synchronous_valuation import ValuationPlan, synchronous_valuation

_SAMPLED_VALUES = 2**22  # drawn at a time, which bounds the memory of `sample`


class FeedForwardNCM(nn.Module, Saveable):
    """One MLP for each variable, reading the others through a mask where [i, j] means i -> j.

    states       Each variable's number of states.
    dimensions   How many columns each variable owns, one by default. A vector is binary.
    noise_width  Uniform inputs of each MLP.
    gumbel       Add Gumbel noise to the logits, so that the rounded output follows their softmax
                 and the model has a likelihood. The paper's model does without.

    *Codes* number the states from 0, with one entry for each column. *Values* are what the MLPs
    read: -1 or 1 for a binary column, and otherwise one-hot, so that none looks like a masked 0.
    """

    owner: Tensor  # for each value column, its variable,
    source: Tensor  # its column among the codes,
    state: Tensor  # and the state that it marks
    binary: Tensor
    slots: Tensor  # [code columns, most states]: each state's value column, or C for none
    sizes: Tensor  # each code column's number of states

    def __init__(
        self,
        states: Sequence[int],
        *,
        dimensions: Sequence[int] | None = None,
        hidden: Sequence[int] = (32, 32),
        noise_width: int = 0,
        gumbel: bool = True,
        activation: str = "relu",
        backend: Backend = "auto",
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.states = _whole_numbers("states", states)
        n = len(self.states)
        self.dimensions = _whole_numbers(
            "dimensions", [1] * n if dimensions is None else dimensions
        )
        self.hidden = _whole_numbers("hidden", hidden)
        self.noise_width = check_whole("noise_width", noise_width, 0 if gumbel else 1)
        check_choice("activation", activation, ACTIVATIONS)
        check_choice("backend", backend, BACKENDS)
        self.gumbel, self.activation, self.backend = bool(gumbel), activation, backend
        pairs = list(zip(self.states, self.dimensions, strict=False))
        if len(self.dimensions) != n or any(k != 2 and size > 1 for k, size in pairs):
            raise InputError(
                f"`dimensions` must have one entry for each of the {n} variables, above 1 only for "
                "binary ones. Number the joint states of any other vector as one variable."
            )
        self.widths = tuple(size if k == 2 else k for k, size in pairs)
        self.output = tuple("tanh" if k == 2 else "softmax" for k in self.states)
        self.columns = (0, *accumulate(self.widths))
        self._lay_out_columns()

        generator = torch.Generator().manual_seed(check_seed(seed))
        sizes = [self.columns[-1] + self.noise_width, *self.hidden]
        shapes = [(n, out, into) for into, out in pairwise(sizes)] + [(self.columns[-1], sizes[-1])]
        # A mask leaves the first layer few inputs, however many it has.
        limits = [0.5, *(size**-0.5 for size in self.hidden)]
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for shape, limit in zip(shapes, limits, strict=True):
            for layers, size in (self.weights, shape), (self.biases, shape[:-1]):
                drawn = torch.rand(size, generator=generator, dtype=torch.float32, device="cpu")
                layers.append(limit * (2 * drawn - 1))

    def _lay_out_columns(self) -> None:
        code_owners = [i for i, size in enumerate(self.dimensions) for _ in range(size)]
        marks = [
            (variable, column, state)
            for column, variable in enumerate(code_owners)
            for state in ([1] if self.states[variable] == 2 else range(self.states[variable]))
        ]
        owner, source, state = torch.tensor(marks, device="cpu").T.contiguous()
        slots = torch.full((len(code_owners), max(self.states)), len(marks), device="cpu")
        slots[source, state] = torch.arange(len(marks), device="cpu")
        binary = torch.tensor([self.states[mark[0]] == 2 for mark in marks], device="cpu")
        sizes = torch.tensor([self.states[variable] for variable in code_owners], device="cpu")
        buffers = {"owner": owner, "source": source, "state": state, "binary": binary}
        for name, tensor in {**buffers, "slots": slots, "sizes": sizes}.items():
            self.register_buffer(name, tensor, persistent=False)

    def arguments(self) -> dict[str, Any]:
        """What the constructor needs to take this model's `state_dict()`."""
        lists = {name: list(getattr(self, name)) for name in ("states", "dimensions", "hidden")}
        others = ("noise_width", "gumbel", "activation", "backend")
        return {**lists, **{name: getattr(self, name) for name in others}}

    def extra_repr(self) -> str:
        return f"{len(self.states)} variables, hidden={self.hidden}, gumbel={self.gumbel}"

    def plan(
        self,
        mask: Tensor,
        *,
        depth: int | None = None,
        intervened: Iterable[int] | Tensor = (),
        wanted: Iterable[int] | Tensor | None = None,
        settle: bool = False,
    ) -> ValuationPlan:
        """A plan for calling the model, to reuse while the mask's zeros stay zero."""
        self._check_mask(mask)
        return ValuationPlan(
            mask,
            depth=depth,
            widths=self.widths,
            output=self.output,
            intervened=intervened,
            wanted=wanted,
            settle=settle,
        )

    def likelihood_plan(
        self, mask: Tensor, *, wanted: Iterable[int] | Tensor | None = None
    ) -> ValuationPlan:
        """A plan for `log_probabilities` and `log_likelihood`."""
        self._check_mask(mask)
        return ValuationPlan(mask, depth=1, widths=self.widths, output="identity", wanted=wanted)

    def forward(
        self,
        mask: Tensor,
        samples: int,
        *,
        plan: ValuationPlan | None = None,
        do: Mapping[int, int | Sequence[int]] | None = None,
        rounded: bool = False,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Values [..., samples, C] under each mask, with gradients for the weights and the mask.

        `do` maps variables to codes. Masks in a batch share their noise. As in torch's own random
        layers, the noise comes from the global generator unless one is given.
        """
        samples = check_whole("samples", samples)
        fixed = self._fixed_values(do)
        plan = plan or self.plan(mask, intervened=fixed)
        if getattr(plan, "output", None) != self.output:
            raise InputError("`plan` is not for this model. Make it with `model.plan(mask)`.")
        logit_noise = self._logit_noise(samples, generator) if self.gumbel else None
        return self._valuation(
            self._uniform(generator, samples, len(self.states), self.noise_width),
            mask,
            plan=plan,
            do=fixed,
            logit_noise=logit_noise,
            rounded=rounded,
        )

    @torch.no_grad()
    def sample(
        self,
        mask: Tensor,
        rows: int,
        *,
        do: Mapping[int, int | Sequence[int]] | None = None,
        seed: int = 0,
    ) -> Tensor:
        """Codes [..., rows, columns], with every variable rounded before its children read it."""
        rows, plan = check_whole("rows", rows), self.plan(mask, intervened=self._fixed_values(do))
        generator = torch.Generator(self.owner.device).manual_seed(check_seed(seed))
        stride = max(_SAMPLED_VALUES // self.slots.numel(), 1)
        counts = [min(stride, rows - first) for first in range(0, max(rows, 1), stride)]
        drawn = (self(mask, n, plan=plan, do=do, rounded=True, generator=generator) for n in counts)
        return torch.cat([self.decode(values) for values in drawn], -2)

    def log_probabilities(
        self,
        codes: Tensor,
        mask: Tensor,
        *,
        plan: ValuationPlan | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """[..., rows, columns, most states]: each column's distribution, given its parents' codes.

        With `noise_width`, it is also given one draw of that noise. Missing states get -inf.
        """
        if not self.gumbel:
            raise InputError("Without `gumbel` the model has no likelihood. Fit it by `ops.mmd`.")
        values = self.encode(codes)
        noise = self._uniform(generator, values.shape[-2], len(self.states), self.noise_width)
        return self.by_state(self.logits(values, mask, plan, noise)).log_softmax(-1)

    def log_likelihood(
        self,
        codes: Tensor,
        mask: Tensor,
        *,
        plan: ValuationPlan | None = None,
        draws: int = 8,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """[..., rows, n]: log P(variable | its parents), averaged over `draws` of any noise inputs.

        Under an acyclic mask, the sum over variables is the log-likelihood of the row.
        """
        plan = plan or self.likelihood_plan(mask)
        draws = check_whole("draws", draws, 1) if self.noise_width else 1
        found = []
        for _ in range(draws):
            every = self.log_probabilities(codes, mask, plan=plan, generator=generator)
            unknown = ~self._is_state(codes)  # which `encode` lets through on a GPU
            states = codes.long().masked_fill(unknown, 0).expand(every.shape[:-1])
            own = every.gather(-1, states[..., None])[..., 0].masked_fill(unknown, torch.nan)
            if len(self.sizes) > len(self.states):
                own = torch.stack([part.sum(-1) for part in own.split(self.dimensions, -1)], -1)
            found.append(own)
        return found[0] if draws == 1 else torch.stack(found).logsumexp(0) - math.log(draws)

    def logits(
        self,
        values: Tensor,
        mask: Tensor,
        plan: ValuationPlan | None = None,
        noise: Tensor | None = None,
    ) -> Tensor:
        """[..., rows, C]: each MLP's logits on reading `values`. A binary logit is the log-odds.

        `noise` is [rows, n, noise_width] in [0, 1], and is needed unless that width is 0.
        """
        plan = plan or self.likelihood_plan(mask)
        if not isinstance(plan, ValuationPlan) or (plan.depth, plan.output[0]) != (1, "identity"):
            raise InputError("`plan` is of the wrong kind. Make it with `likelihood_plan`.")
        if noise is None:
            noise = values.new_empty(values.shape[-2], len(self.states), 0)
        return self._valuation(noise, mask, plan=plan, start=values) * (1 + self.binary)

    def by_state(self, logits: Tensor) -> Tensor:
        """[..., C] logits as [..., columns, most states], ready for a softmax."""
        scores = nn.functional.pad(logits, (0, 1))[..., self.slots]
        states = torch.arange(self.slots.shape[1], device=logits.device)
        return scores.masked_fill(states >= self.sizes[:, None], -torch.inf)

    def encode(self, codes: Tensor) -> Tensor:
        """Codes [..., rows, columns] as values [..., rows, C]."""
        if not isinstance(codes, Tensor) or codes.dim() < 2 or codes.shape[-1] != len(self.sizes):
            raise InputError(f"`codes` must be a tensor of shape [..., rows, {len(self.sizes)}].")
        if codes.device != self.owner.device:
            raise InputError(
                f"`codes` is on {codes.device} but the model is on {self.owner.device}."
            )
        known = self._is_state(codes)
        # Reading a GPU's answer would stall it, so there an unknown state becomes NaN.
        if codes.is_cpu and should_check_values("codes", codes) and not known.all():
            column = int((~known).nonzero()[0, -1])
            raise InputError(
                f"Column {column} of `codes` holds {codes[~known][0].item()}, but its states are "
                f"numbered from 0 to {int(self.sizes[column]) - 1}."
            )
        marked = (codes[..., self.source] == self.state).to(self.weights[0].dtype)
        values = torch.where(self.binary, 2 * marked - 1, marked)
        return values.masked_fill(~known[..., self.source], torch.nan)

    def decode(self, values: Tensor) -> Tensor:
        """The codes nearest to these values."""
        return self.by_state(values).argmax(-1)

    def _logit_noise(self, samples: int, generator: torch.Generator | None) -> Tensor:
        uniform = self._uniform(generator, samples, self.columns[-1]).clamp(min=1e-20)
        # tanh(z) is 2 sigmoid(2z) - 1, so a binary column takes half the logistic noise.
        return torch.where(self.binary, uniform.logit() / 2, -(-uniform.log()).log())

    def _is_state(self, codes: Tensor) -> Tensor:
        return (codes >= 0) & (codes < self.sizes) & (codes == codes.long())

    def _valuation(self, noise: Tensor, mask: Tensor, **options: Any) -> Tensor:
        weights, biases = list(self.weights), list(self.biases)
        return synchronous_valuation(
            4 * noise - 2 if self.noise_width else noise,  # centred, and as wide as the values
            mask,
            weights,
            biases,
            activation=self.activation,
            backend=self.backend,
            **options,
        )

    def _uniform(self, generator: torch.Generator | None, *shape: int) -> Tensor:
        like = self.weights[0]
        if 0 in shape:  # `vmap` refuses even an empty random draw
            return like.new_empty(shape)
        return torch.rand(shape, generator=generator, dtype=like.dtype, device=like.device)

    def _check_mask(self, mask: Tensor) -> None:
        check_mask_shape(mask)
        if mask.shape[-1] != len(self.states):
            raise InputError(
                f"`mask` has shape {tuple(mask.shape)}, but the model has {len(self.states)} "
                "variables. Give it a row and a column for each."
            )

    def _fixed_values(self, do: Mapping[int, Any] | None) -> dict[int, Tensor]:
        if not isinstance(do or {}, Mapping):
            raise InputError(f"`do` must map variables to codes, as in {{0: 1}}, not be {do!r}.")
        fixed = {}
        for variable, given in (do or {}).items():
            index = check_variable("do", variable, len(self.states))
            states, size = self.states[index], self.dimensions[index]
            codes = list(given) if isinstance(given, Sequence) else [given]
            if len(codes) != size or any(code not in range(states) for code in codes):
                raise InputError(
                    f"`do` sets variable {index} to {given!r}, but it takes "
                    f"{'one code' if size == 1 else f'{size} codes'} from 0 to {states - 1}."
                )
            like = self.weights[0]
            if states == 2:
                fixed[index] = torch.cat([like.new_full((1,), 2 * int(code) - 1) for code in codes])
            else:
                fixed[index] = (torch.arange(states, device=like.device) == codes[0]).to(like.dtype)
        return fixed


def _whole_numbers(option: str, given: Any) -> tuple[int, ...]:
    if not isinstance(given, Iterable) or not (items := list(given)):
        raise InputError(f"`{option}` must be a list of one whole number or more, not {given!r}.")
    return tuple(check_whole(option, item, 1) for item in items)
