"""Algorithm 1 of "Neural Causal Models Under Markov Equivalence": the search over soft masks."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ...inference.mechanisms import Dag
from ...kernels.cuda_graphs import ReplayedStep, optimiser_state
from ..study import Problem
from .config import FeedForwardConfig
from .soft_masks import SoftMasks
from .term_estimates import FusedTermEstimate, TermEstimate
from .training import (
    STEPS_BETWEEN_READS,
    FeedForwardTrainer,
    FusedFeedForwardTrainer,
    TorchFeedForwardTrainer,
)


class MaskSearch:
    """The alternating phases, for a batch of masks. A sign of 1 asks for the largest value."""

    def __init__(
        self,
        trainer: FeedForwardTrainer,
        config: FeedForwardConfig,
        problem: Problem,
        signs: Sequence[int],
    ) -> None:
        self._trainer, self._config, self._class = trainer, config, problem.study.dag_class
        named = trainer.named
        self._masks = SoftMasks(named, self._class.pdag, len(signs), trainer.generator)
        self._signs = named.tensor(signs, torch.float32)
        self._support, self._depth = self._masks.support(), self._masks.longest_path()
        self._is_ratio = problem.query.is_ratio
        self._terms: list[TermEstimate | FusedTermEstimate] = []
        for term in problem.coded:
            estimate = TermEstimate(term, named, self._support, self._depth, self._is_ratio)
            if isinstance(trainer, FusedFeedForwardTrainer) and trainer.run.backend == "native":
                self._terms.append(FusedTermEstimate(estimate, trainer.packed))
            else:
                self._terms.append(estimate)
        logits = self._masks.logits
        self._optimiser = torch.optim.Adam(
            [logits],
            config.mask_learning_rate,
            betas=(0.8, 0.9),
            fused=True,
            capturable=logits.is_cuda,
        )
        self._query_weight = logits.new_zeros(())
        self._pull = torch.zeros_like(self._masks.logits)  # the query's gradients, added up

    def rounded(self, leanings: Tensor | None = None) -> list[Dag]:
        leanings = self._masks.logits if leanings is None else leanings
        return [self._class.named(parents) for parents in self._masks.members(leanings)]

    def members(self) -> list[Dag]:
        """Search, and return the members that were reached, newest last."""
        trainer = self._trainer
        if self._config.loss == "mmd" and isinstance(trainer, TorchFeedForwardTrainer):
            return self._by_mmd(trainer)
        return self._by_likelihood()

    def _by_mmd(self, trainer: TorchFeedForwardTrainer) -> list[Dag]:
        """As published: the network fits its one soft mask, whose last member is the answer."""
        mmd, soft_masks = trainer.mmd_loss(self._support, self._depth), self._masks
        trainer.follow(lambda: mmd(soft_masks.masks(soft_masks.shares())[0].detach()))
        for _ in self._alternate(lambda masks: mmd(masks[0])):
            pass
        return self.rounded()

    def _by_likelihood(self) -> list[Dag]:
        """The network fits every member that a mask has rounded to.

        All members fit equally well, so the masks have no fit term to follow.
        """
        visited = self.rounded()
        self._trainer.follow_likelihood(visited)
        for step in self._alternate(None):
            if step % STEPS_BETWEEN_READS == 0 or step == self._config.steps:
                # The penalties can outvote an edge that the query wants, so it picks first too.
                visited += self.rounded(self._pull + 1e-6 * self._masks.logits) + self.rounded()
                self._pull.zero_()
                self._trainer.follow_likelihood(visited)
        return visited

    def _alternate(self, fit: Callable[[Tensor], Tensor] | None) -> Iterator[int]:
        """Warm up, then yield the count of steps after each pair of a weight and a mask step."""
        config, trainer = self._config, self._trainer
        move_masks = ReplayedStep(
            lambda: self._move_masks(fit),
            lambda: [self._pull, *optimiser_state(self._optimiser)],
            self._pull.device,
            trainer.generator,
        )
        trainer.take_steps([config.learning_rate] * config.warm_up_steps)
        for step, weight in enumerate(np.geomspace(*config.query_weights, config.steps), 1):
            trainer.take_steps([config.learning_rate])
            if self._masks.edges:
                self._query_weight.fill_(float(weight))
                with trainer.weights_held():
                    move_masks()
            yield step

    def _move_masks(self, fit: Callable[[Tensor], Tensor] | None) -> None:
        config, shares = self._config, self._masks.shares()
        masks = self._masks.masks(shares)
        samples, generator = config.query_samples, self._trainer.generator
        terms = torch.stack([term(masks, samples, generator) for term in self._terms])
        values = _along_ratio(*terms) if self._is_ratio else terms.sum(0)
        logits = self._masks.logits
        (pull,) = torch.autograd.grad(values, logits, self._signs, retain_graph=True)
        penalties = config.acyclicity_weight * self._masks.cycles(shares)
        penalty = penalties.add(self._masks.colliders(shares), alpha=config.collider_weight).sum()
        (slope,) = torch.autograd.grad(penalty + fit(masks) if fit else penalty, logits)
        logits.grad = slope - self._query_weight * pull
        self._pull += pull
        self._optimiser.step()
        self._masks.keep_in_range()


def _along_ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """Its gradient points as that of top / bottom does, and stays finite where bottom is zero."""
    size = (top.abs() + bottom.abs()).detach().clamp(min=1e-6)
    return (top * bottom.detach() - bottom * top.detach()) / size
