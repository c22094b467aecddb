"""Fits an attention model to families' counts, until it has converged."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..._core.errors import InputError
from ..._core.progress import ProgressBar, progress_bar
from ..._core.run import Run
from ...data.discrete.counts import Counts
from ...inference.mechanisms import Family
from ...models.attention.network import AttentionNCM
from ...models.attention.training import Trainer
from ..config import AttentionConfig
from .family_rows import FamilyRows, Observed

_ADAM = (0.9, 0.95, 1e-8)
_FLOPS_PER_CALL = 5e9  # short enough to answer Ctrl-C within a second
_WELL_OBSERVED = 30
POOR_FIT = 0.02  # the error in a probability, beyond chance, that earns a warning
_MOST_ROWS, _MOST_ROWS_IN_SEARCH = 2**19, 2**13
_WARM_UP = 0.1  # the share of a cycle in which the rate rises


@dataclass(frozen=True)
class Misfit:
    """How far each family's probabilities lie from the data's frequencies, as root mean squares."""

    where_well_observed: np.ndarray
    beyond_chance: np.ndarray  # what sampling noise cannot explain, by a wide margin


class AttentionFit:
    def __init__(
        self, counts: Counts, variables: Iterable[str], config: AttentionConfig, run: Run
    ) -> None:
        self.config, self.run = config, run
        self.layout = FamilyRows(counts, variables)
        sizes = ("width", "blocks", "heads", "hidden", "noise_size", "noise_width")
        arguments = {name: getattr(config, name) for name in sizes}
        network = AttentionNCM(self.layout.sizes, **arguments, seed=run.seed)
        self.trainer = Trainer(network, run.backend, run.device)
        # Every state's token is computed in every step, so a smaller batch would save little.
        self._batch_rows = max(config.batch_rows, 3 * sum(self.layout.sizes))
        self.losses: list[float] = []
        self._rng = np.random.default_rng([run.seed, 1])
        self.table_noise = table_noise(len(self.layout.sizes), config, run.seed)

    def converge(self, families: Sequence[Family]) -> Misfit:
        """Train in ever longer cycles, until the fit is close or has stopped improving."""
        config, observed = self.config, self.layout.observed(families, _MOST_ROWS)
        stretch = min(max(len(observed.totals) / self._batch_rows, 1), 9) ** 0.5
        steps, done, best = min(round(config.steps * stretch), config.most_steps), 0, math.inf
        with progress_bar("Training", steps, self.run.progress) as bar:
            while True:
                self._train(observed, config.learning_rate * _one_cycle(steps), bar)
                misfit = self._misfit(observed, len(families))
                unexplained = misfit.beyond_chance.max()
                error = max(misfit.where_well_observed.max(), unexplained)
                # A poor fit that has stalled may be on a plateau, so it gets all its steps.
                has_stalled = error > 0.8 * best and unexplained <= POOR_FIT
                done, steps, best = done + steps, 2 * steps, min(best, error)
                if error <= config.tolerance or has_stalled or done + steps > config.most_steps:
                    return misfit
                bar.total = done + steps

    def continue_on(self, families: Sequence[Family], share_done: float) -> None:
        """A few steps of one long cycle, of which `share_done` lies behind."""
        config = self.config
        cycle = config.learning_rate * _one_cycle(
            config.policy_iterations * config.steps_per_iteration
        )
        first = round(share_done * len(cycle))
        self._train(
            self.layout.observed(families, _MOST_ROWS_IN_SEARCH),
            cycle[first:][: config.steps_per_iteration],
            None,
        )

    def excess_losses(self, families: Sequence[Family]) -> list[float]:
        """Each family's negative log-likelihood for a row of data, above that of its counts."""
        observed = self.layout.observed(families, _MOST_ROWS_IN_SEARCH)
        targets = observed.targets
        predicted, _ = self._predicted(observed, self.table_noise[:, :1].copy())
        terms = targets.frequencies * np.log(targets.frequencies / np.maximum(predicted, 1e-30))
        by_row = np.add.reduceat(terms, targets.offsets[:-1]) * observed.totals * observed.scales
        return (np.bincount(observed.families, by_row) / self.layout.counts.total).tolist()

    def _train(self, observed: Observed, rates: np.ndarray, bar: ProgressBar | None) -> None:
        config, totals = self.config, observed.totals
        weights = (
            totals if config.count_ceiling is None else np.minimum(totals, config.count_ceiling)
        )
        weights = weights * observed.scales
        batches = _Batches(weights / weights.sum(), self._batch_rows)
        noise_shape = (len(self.layout.sizes), config.noise_draws, config.noise_size)
        tokens = len(batches.weights) * config.noise_draws + sum(self.layout.sizes)
        flops = 6 * tokens * config.blocks * config.width * (4 * config.width + 2 * config.hidden)
        chunk = max(1, min(100, int(_FLOPS_PER_CALL / flops)))
        for start in range(0, len(rates), chunk):
            own = rates[start : start + chunk]
            losses = self.trainer.run(
                observed.rows,
                observed.targets,
                batches.draw(len(own), self._rng),
                batches.weights,
                self._rng.random((len(own), *noise_shape), np.float32),
                (*_ADAM, config.weight_decay),
                own,
            )
            if not np.isfinite(losses).all():
                raise InputError(
                    f"Training diverged with learning_rate={config.learning_rate:g}. Lower it."
                )
            self.losses += losses.tolist()
            if bar is not None:
                bar.update(len(own))

    def _predicted(self, observed: Observed, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probability of each observed cell, and each row's sum of squared probabilities."""
        rows, targets = observed.rows, observed.targets
        probabilities = self.trainer.probabilities(rows, noise)
        sizes = np.array(self.layout.sizes)[rows.variables]
        starts = np.cumsum(sizes) - sizes
        cells = np.repeat(starts, np.diff(targets.offsets)) + targets.states
        return probabilities[cells], np.add.reduceat(probabilities**2, starts)

    def _misfit(self, observed: Observed, families: int) -> Misfit:
        targets, n = observed.targets, observed.totals
        predicted, own_squares = self._predicted(observed, self.table_noise)
        frequencies = targets.frequencies.astype(float)

        def by_row(cells: np.ndarray) -> np.ndarray:
            return np.add.reduceat(cells, targets.offsets[:-1])

        def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
            total = np.bincount(observed.families, weights, families)
            return np.bincount(observed.families, values * weights, families) / np.maximum(
                total, 1e-300
            )

        # Halved, so that for two states it is the squared error of either probability.
        squares = (own_squares + by_row(frequencies * (frequencies - 2 * predicted))) / 2
        chance = (1 - own_squares) / (2 * n)
        weights = np.minimum(n, 1000)
        share = weights / np.bincount(observed.families, weights)[observed.families]
        spread = np.sqrt(mean(2 * chance**2 * share, weights))
        return Misfit(
            np.sqrt(np.maximum(mean(squares, weights * (n >= _WELL_OBSERVED)), 0)),
            np.sqrt(np.maximum(mean(squares - chance, weights) - 4 * spread, 0)),
        )


def table_noise(variables: int, config: AttentionConfig, seed: int) -> np.ndarray:
    """The draws that every conditional table averages over: a Latin hypercube for each variable."""
    draws = config.table_draws
    strata = (
        np.random.default_rng([seed, 2]).random((variables, draws, config.noise_size)).argsort(1)
    )
    return ((strata + 0.5) / draws).astype(np.float32)


class _Batches:
    """Unbiased batches: the heaviest rows are in every one, and the rest are drawn by weight."""

    def __init__(self, weights: np.ndarray, size: int) -> None:
        self.always = np.flatnonzero(weights * size >= 1 if len(weights) > size else weights)
        rest = weights.copy()
        rest[self.always] = 0
        self.drawn = max(1, size - len(self.always)) if rest.any() else 0
        self.cumulative = np.cumsum(rest)
        each = np.full(self.drawn, self.cumulative[-1] / max(self.drawn, 1))
        self.weights = np.concatenate([weights[self.always], each], dtype=np.float32)

    def draw(self, steps: int, rng: np.random.Generator) -> np.ndarray:
        if not self.drawn:
            return self.always
        # One draw from each equal slice of the weight, which covers the families evenly.
        points = (np.arange(self.drawn) + rng.random((steps, self.drawn))) / self.drawn
        drawn = np.searchsorted(self.cumulative, points * self.cumulative[-1])
        return np.hstack([np.broadcast_to(self.always, (steps, len(self.always))), drawn])


def _one_cycle(steps: int) -> np.ndarray:
    share = (np.arange(steps) + 0.5) / steps
    falling = np.maximum(share - _WARM_UP, 0) / (1 - _WARM_UP)
    return np.minimum(share / _WARM_UP, (1 + np.cos(np.pi * falling)) / 2)
