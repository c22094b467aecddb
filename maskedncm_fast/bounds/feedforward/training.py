"""Fits a network's weights. They follow the fit to the data, and never the query."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..._core.progress import ProgressBar, progress_bar
from ..._core.run import Run
from ...inference.mechanisms import Dag, Family
from ...kernels.cuda_graphs import ReplayedStep, optimiser_state
from ...kernels.feedforward_steps import feedforward_steps
from ...models.schedules import cosine_decay
from ..evidence import Evidence
from .config import NetworkConfig
from .losses import LikelihoodLoss, MmdLoss
from .network import NamedNetwork
from .packed_network import PackedNetwork

STEPS_BETWEEN_READS = 10  # on a GPU, each read waits for the device
_SECONDS_A_CALL = 0.1  # between two chances for Ctrl-C and the progress bar

PossibleParents = Mapping[str, Collection[str]]


@contextmanager
def training(label: str, steps: int, run: Run) -> Iterator[ProgressBar]:
    """Gradients on and a progress bar, even inside a caller's `no_grad` or `inference_mode`."""
    bar = progress_bar(label, steps, run.progress)
    with bar, torch.inference_mode(False), torch.enable_grad():
        yield bar


def new_trainer(
    parents: PossibleParents,
    evidence: Evidence,
    config: NetworkConfig,
    run: Run,
    stream: int,
    bar: ProgressBar,
) -> "FeedForwardTrainer":
    """A new network over these variables. Each `stream` gives an independent one."""
    is_fused = config.loss == "likelihood" and run.device == "cpu"
    kind = FusedFeedForwardTrainer if is_fused else TorchFeedForwardTrainer
    return kind(parents, evidence, config, run, stream, bar)


class FeedForwardTrainer(ABC):
    """One network, and the AdamW steps on its weights."""

    def __init__(
        self,
        parents: PossibleParents,
        evidence: Evidence,
        config: NetworkConfig,
        run: Run,
        stream: int,
        bar: ProgressBar,
    ) -> None:
        self.evidence, self.config, self.run, self.bar = evidence, config, run, bar
        first_seed, second_seed = np.random.SeedSequence([run.seed, stream]).generate_state(2)
        sizes = {
            name: evidence.sizes[name] for name in sorted(set(parents).union(*parents.values()))
        }
        self.named = NamedNetwork.untrained(sizes, config, run, int(first_seed))
        self.generator = torch.Generator(run.device).manual_seed(int(second_seed))
        self.families: list[Family] = []  # those whose likelihood the steps follow
        self._prepare(parents)

    @abstractmethod
    def _prepare(self, parents: PossibleParents) -> None: ...

    @abstractmethod
    def _follow_families(self) -> None: ...

    @abstractmethod
    def take_steps(self, rates: Sequence[float]) -> None:
        """One step for each learning rate."""

    @abstractmethod
    def losses(self, first: int = 0) -> list[float]:
        """The loss before each step, from that one on."""

    @contextmanager
    def weights_held(self) -> Iterator[None]:
        """For steps on the masks, which need the latest weights but not their gradients."""
        self.named.module.requires_grad_(False)
        yield
        self.named.module.requires_grad_(True)

    def follow_likelihood(self, dags: Iterable[Dag]) -> None:
        """From now on, fit the count tables of these DAGs."""
        families = sorted({family for dag in dags for family in dag.items()})
        if families != self.families:
            self.families = families
            self._follow_families()

    def refine(self, dags: Sequence[Dag], steps: int) -> None:
        """Fit the weights under hard masks, with a falling learning rate."""
        self.follow_likelihood(dags)
        rates = self._falling_rates(steps)
        rows = max(len(self.evidence.family_counts(family).counts) for family in self.families)
        if rows > self.config.batch_size:  # the loss of a draw says little about convergence
            self.take_steps(rates)
            return
        for first in range(0, steps, STEPS_BETWEEN_READS):
            self.take_steps(rates[first : first + STEPS_BETWEEN_READS])
            # Several steps in a row, since Adam can pass through the minimum at speed.
            if np.max(self.losses(-STEPS_BETWEEN_READS)) <= self.config.tolerance:
                self.bar.update(len(rates[first + STEPS_BETWEEN_READS :]))
                return

    def _falling_rates(self, steps: int) -> list[float]:
        initial = self.config.learning_rate
        return [cosine_decay(step, initial=initial, decay_steps=steps) for step in range(steps)]


class FusedFeedForwardTrainer(FeedForwardTrainer):
    """The likelihood on the CPU, by a kernel on packed weights. `refine` updates the module."""

    def _prepare(self, parents: PossibleParents) -> None:
        self.packed = PackedNetwork(self.named, self.evidence, parents)
        self._losses: list[float] = []
        self._steps_a_call = 1

    def _follow_families(self) -> None:
        self._tables = self.packed.tables(self.families, self.config.batch_size)

    def take_steps(self, rates: Sequence[float]) -> None:
        state, seed = self.packed.state, self.generator.initial_seed()
        while rates:
            now, rates = rates[: self._steps_a_call], rates[self._steps_a_call :]
            done, started = len(self._losses), time.perf_counter()
            losses = feedforward_steps(self._tables, state, now, done, seed, self.run.backend)
            self._losses += losses.tolist()
            # This only sets how often Python gets a turn. It does not change the result.
            seconds_a_step = max(time.perf_counter() - started, 1e-6) / len(now)
            self._steps_a_call = max(int(_SECONDS_A_CALL / seconds_a_step), 1)
            self.bar.update(len(now))

    @contextmanager
    def weights_held(self) -> Iterator[None]:
        if self.run.backend == "native":  # whose mask step reads the packed weights
            yield
            return
        self.packed.update_module()
        with super().weights_held():
            yield

    def refine(self, dags: Sequence[Dag], steps: int) -> None:
        super().refine(dags, steps)
        self.packed.update_module()

    def losses(self, first: int = 0) -> list[float]:
        return self._losses[first:]


class TorchFeedForwardTrainer(FeedForwardTrainer):
    """Steps through autograd, for the MMD and for a GPU, where they replay as a CUDA graph."""

    def _prepare(self, parents: PossibleParents) -> None:
        self._rate = self.named.tensor(self.config.learning_rate, torch.float32)
        self._loss = torch.zeros_like(self._rate)
        self._losses: list[Tensor] = []
        self._optimiser = torch.optim.AdamW(
            self.named.module.parameters(), self._rate, fused=True, capturable=self._rate.is_cuda
        )

    def _follow_families(self) -> None:
        size = self.config.batch_size
        self.follow(LikelihoodLoss(self.named, self.evidence, self.families, size, self.generator))

    def follow(self, loss: Callable[[], Tensor]) -> None:
        """From now on, the steps lower this loss."""
        optimiser, last_loss = self._optimiser, self._loss

        def step() -> None:
            value = loss()
            value.backward()
            last_loss.copy_(value.detach())
            optimiser.step()
            optimiser.zero_grad()

        def state() -> list[Tensor]:
            return [last_loss, *optimiser_state(optimiser)]

        self._step = ReplayedStep(step, state, last_loss.device, self.generator)

    def take_steps(self, rates: Sequence[float]) -> None:
        for rate in rates:
            self._rate.fill_(rate)
            self._step()
            self._losses.append(self._loss.clone())
            self.bar.update()

    def losses(self, first: int = 0) -> list[float]:
        return torch.stack(self._losses[first:]).tolist() if self._losses else []

    def mmd_loss(self, support: Tensor, depth: int | None = None) -> MmdLoss:
        size = self.config.batch_size
        return MmdLoss(self.named, self.evidence, support, depth, size, self.generator)

    def refine(self, dags: Sequence[Dag], steps: int) -> None:
        if self.config.loss == "likelihood":
            super().refine(dags, steps)
            return
        (dag,) = dags  # the MMD takes only one
        mask = self.named.tensor(self.named.adjacency(dag.items()))
        # A soft output can match the data by sitting at its mean, which rounds to one state.
        self.follow(partial(self.mmd_loss(mask), mask, rounded=True))
        self.take_steps(self._falling_rates(steps))
