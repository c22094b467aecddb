"""Algorithm 1 of "Neural Causal Models Under Markov Equivalence", and the fit to a known DAG."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..._core.progress import ProgressBar, progress_bar
from ..._core.run import Run
from ...inference.coded_query import CodedTerm
from ...inference.mechanisms import Dag
from ...models.schedules import cosine_decay
from ..evidence import Evidence
from ..study import Problem
from .config import FeedForwardConfig, NetworkConfig
from .losses import LikelihoodLoss, MmdLoss
from .network import NamedNetwork
from .soft_masks import SoftMasks

_STEPS_BETWEEN_READS = 10  # each one waits for the device


@contextmanager
def training(label: str, steps: int, run: Run) -> Iterator[ProgressBar]:
    """Gradients on and a progress bar, even inside a caller's `no_grad` or `inference_mode`."""
    bar = progress_bar(label, steps, run.progress)
    with bar, torch.inference_mode(False), torch.enable_grad():
        yield bar


class Trainer:
    """One network's weights. They follow the fit to the data, and never the query."""

    def __init__(
        self,
        variables: Iterable[str],
        evidence: Evidence,
        config: NetworkConfig,
        run: Run,
        stream: int,
        bar: ProgressBar,
    ) -> None:
        """Trainers with different values of `stream` are independent."""
        self.evidence, self.config, self.bar = evidence, config, bar
        first_seed, second_seed = np.random.SeedSequence([run.seed, stream]).generate_state(2)
        sizes = {name: evidence.sizes[name] for name in sorted(variables)}
        self.named = NamedNetwork.untrained(sizes, config, run, int(first_seed))
        self.generator = torch.Generator(run.device).manual_seed(int(second_seed))
        parameters = self.named.module.parameters()
        self._optimiser = torch.optim.AdamW(parameters, config.learning_rate, fused=True)
        self._losses: list[Tensor] = []

    @property
    def losses(self) -> list[float]:
        return torch.stack(self._losses).tolist() if self._losses else []

    def step(self, loss: Callable[[], Tensor]) -> None:
        self._optimiser.zero_grad()
        value = loss()
        value.backward()
        self._losses.append(value.detach())
        self._optimiser.step()
        self.bar.update()

    def likelihood_loss(self, dags: Iterable[Dag]) -> LikelihoodLoss:
        families = (family for dag in dags for family in dag.items())
        size = self.config.batch_size
        return LikelihoodLoss(self.named, self.evidence, families, size, self.generator)

    def mmd_loss(self, support: Tensor, depth: int | None = None) -> MmdLoss:
        size = self.config.batch_size
        return MmdLoss(self.named, self.evidence, support, depth, size, self.generator)

    def refine(self, dags: Sequence[Dag], steps: int) -> None:
        """Fit the weights under hard masks. The MMD takes one DAG, and the likelihood many."""
        loss: Callable[[], Tensor]
        if self.config.loss == "likelihood":
            loss = self.likelihood_loss(dags)
            is_exact = loss.is_exact
        else:
            (dag,) = dags
            mask = self.named.tensor(self.named.adjacency(dag.items()))
            # A soft output can match the data by sitting at its mean, which rounds to one state.
            loss, is_exact = partial(self.mmd_loss(mask), mask, rounded=True), False
        for step in range(steps):
            rate = cosine_decay(step, initial=self.config.learning_rate, decay_steps=steps)
            self._optimiser.param_groups[0]["lr"] = rate
            self.step(loss)
            if is_exact and step % _STEPS_BETWEEN_READS == 0 and self._has_converged():
                self.bar.update(steps - step - 1)
                break
        self._optimiser.zero_grad()

    def _has_converged(self) -> bool:
        # Several steps in a row, since Adam can pass through the minimum at speed.
        recent = self._losses[-_STEPS_BETWEEN_READS:]
        return torch.stack(recent).max().item() <= self.config.tolerance


class MaskSearch:
    """The alternating phases, for a batch of masks. A sign of 1 asks for the largest value."""

    def __init__(
        self,
        trainer: Trainer,
        config: FeedForwardConfig,
        problem: Problem,
        signs: Sequence[int],
    ) -> None:
        self._trainer, self._config, self._class = trainer, config, problem.study.dag_class
        named = trainer.named
        self._masks = SoftMasks(named, self._class.pdag, len(signs), trainer.generator)
        self._signs = named.tensor(signs)
        self._support, self._depth = self._masks.support(), self._masks.longest_path()
        self._is_ratio = problem.query.is_ratio
        self._terms = [
            _TermEstimate(term, named, self._support, self._depth, self._is_ratio)
            for term in problem.coded
        ]
        self._optimiser = torch.optim.Adam(
            [self._masks.logits], config.mask_learning_rate, betas=(0.8, 0.9)
        )
        self._pull = torch.zeros_like(self._masks.logits)  # the query's gradients, added up

    def rounded(self, leanings: Tensor | None = None) -> list[Dag]:
        leanings = self._masks.logits if leanings is None else leanings
        return [self._class.named(parents) for parents in self._masks.members(leanings)]

    def by_mmd(self) -> list[Dag]:
        """As published: the network fits its one soft mask. Returns that mask's member."""
        mmd = self._trainer.mmd_loss(self._support, self._depth)

        def fit() -> Tensor:
            return mmd(self._masks.masks()[0].detach())

        for _ in range(self._config.warm_up_steps):
            self._trainer.step(fit)
        for weight in self._query_weights():
            self._trainer.step(fit)
            self._move_masks(weight, lambda masks: mmd(masks[0]))
        return self.rounded()

    def by_likelihood(self) -> list[Dag]:
        """The network fits every member that a mask has rounded to. Returns those, newest last.

        All members fit equally well, so the masks have no fit term to follow.
        """
        visited = self.rounded()
        fit = self._trainer.likelihood_loss(visited)
        for _ in range(self._config.warm_up_steps):
            self._trainer.step(fit)
        for step, weight in enumerate(self._query_weights(), 1):
            self._trainer.step(fit)
            self._move_masks(weight, None)
            if step % _STEPS_BETWEEN_READS == 0 or step == self._config.steps:
                # The penalties can outvote an edge that the query wants, so it picks first too.
                visited += self.rounded(self._pull + 1e-6 * self._masks.logits) + self.rounded()
                self._pull.zero_()
                if not {f for dag in visited for f in dag.items()}.issubset(fit.families):
                    fit = self._trainer.likelihood_loss(visited)
        return visited

    def _query_weights(self) -> list[float]:
        return np.geomspace(*self._config.query_weights, self._config.steps).tolist()

    def _move_masks(self, query_weight: float, fit: Callable[[Tensor], Tensor] | None) -> None:
        if not self._masks.edges:
            return
        config, module = self._config, self._trainer.named.module
        module.requires_grad_(False)
        masks = self._masks.masks()
        samples, generator = config.query_samples, self._trainer.generator
        terms = torch.stack([term(masks, samples, generator) for term in self._terms])
        values = _along_ratio(*terms) if self._is_ratio else terms.sum(0)
        logits = self._masks.logits
        (pull,) = torch.autograd.grad((self._signs * values).sum(), logits, retain_graph=True)
        penalties = (
            config.acyclicity_weight * self._masks.cycles(masks)
            + config.collider_weight * self._masks.colliders()
        )
        (slope,) = torch.autograd.grad(penalties.sum() + (fit(masks) if fit else 0), logits)
        logits.grad = slope - query_weight * pull
        self._pull += pull
        self._optimiser.step()
        self._masks.keep_in_range()
        module.requires_grad_(True)


def _along_ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """Its gradient points as that of top / bottom does, and stays finite where bottom is zero."""
    size = (top.abs() + bottom.abs()).detach().clamp(min=1e-6)
    return (top * bottom.detach() - bottom * top.detach()) / size


class _TermEstimate:
    """A term of the query under each soft mask, by Monte Carlo, in units of its payoff's range."""

    def __init__(
        self, term: CodedTerm, named: NamedNetwork, support: Tensor, depth: int, is_ratio: bool
    ) -> None:
        self._module, self._do = named.module, named.numbered(term.do)
        wanted = [named.index[name] for name in term.observed]
        self._plan = self._module.plan(support, depth=depth, intervened=self._do, wanted=wanted)

        def linear_form(name: str, worth: np.ndarray) -> tuple[int, Tensor, float]:
            """The worth of a variable's state, as values[column:] @ slopes + constant."""
            worth, constant = worth.astype(np.float32), 0.0
            if len(worth) == 2:
                worth, constant = np.diff(worth) / 2, float(worth.mean())
            return self._module.columns[named.index[name]], named.tensor(worth), constant

        low, high = term.payoff_range
        payoff = term.sign * (term.payoff - low) / (high - low or 1)
        if is_ratio:  # which a shift would change
            payoff = term.payoff / (max(-low, high) or 1)
        self._outcomes = [linear_form(*o) for o in [(term.outcome, payoff), *term.also.items()]]
        self._conditions = [linear_form(*condition) for condition in term.given.items()]

    def __call__(self, masks: Tensor, samples: int, generator: torch.Generator) -> Tensor:
        module = self._module
        values = module(
            masks, samples, plan=self._plan, do=self._do, rounded=module.gumbel, generator=generator
        )

        def product(forms: list[tuple[int, Tensor, float]]) -> Tensor:
            result = torch.ones_like(values[..., 0])
            for column, slopes, constant in forms:
                result = result * (values[..., column : column + len(slopes)] @ slopes + constant)
            return result

        given = product(self._conditions)
        return (product(self._outcomes) * given).sum(-1) / given.sum(-1).clamp(min=1)
