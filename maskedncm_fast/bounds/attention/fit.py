"""An attention model in training on families' counts."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ..._core.errors import InputError
from ..._core.run import Run
from ...data.discrete.counts import Counts
from ...inference.mechanisms import Family
from ...kernels.attention_inputs import FlatNetwork, Prediction, Steps
from ...models.attention.initial_weights import initial_weights
from ...reference.attention_parameters import Architecture
from ..config import AttentionConfig
from .batches import WeightedBatches
from .family_rows import FamilyRows, Observed
from .residuals import Residuals
from .together import Task

_ADAM = (0.9, 0.95, 1e-8)
_FLOPS_PER_CALL = 2e10  # short enough to answer Ctrl-C within a second
_MOST_ROWS_IN_SEARCH = 2**13
_WARM_UP = 0.1  # the share of a cycle in which the rate rises


class AttentionFit:
    def __init__(
        self, counts: Counts, variables: Iterable[str], config: AttentionConfig, run: Run
    ) -> None:
        self.config, self.run = config, run
        self.layout = FamilyRows(counts, sorted(variables))
        sizes = ("width", "blocks", "heads", "hidden", "noise_size", "noise_width")
        arguments = {name: getattr(config, name) for name in sizes}
        self.architecture = Architecture(self.layout.sizes, **arguments)
        self.network = FlatNetwork(self.architecture, initial_weights(self.architecture, run.seed))
        self.losses: list[float] = []
        # Each use has its own stream, so that it does not matter how many steps a call takes.
        self._noise_rng, table_rng, self._batch_rng = (
            np.random.default_rng([run.seed, stream]) for stream in range(1, 4)
        )
        # A Latin hypercube for each variable.
        strata = table_rng.random(self._noise_shape(config.table_draws)).argsort(1)
        self.table_noise = ((strata + 0.5) / config.table_draws).astype(np.float32)
        self.median_noise = np.full(self._noise_shape(1), 0.5, np.float32)

    def continue_on(self, families: Sequence[Family], share_done: float) -> Task[None]:
        """A few steps of one long cycle, of which `share_done` lies behind."""
        config, observed = self.config, self.layout.observed(families, _MOST_ROWS_IN_SEARCH)
        cycle = one_cycle(config.policy_iterations * config.steps_per_iteration)
        rates = cycle[round(share_done * len(cycle)) :][: config.steps_per_iteration]
        yield from self.train(observed, self.batches(observed, self.batch_rows()), rates)

    def excess_losses(self, families: Sequence[Family]) -> Task[list[float]]:
        """Each family's negative log-likelihood for a row of data, above that of its counts."""
        observed = self.layout.observed(families, _MOST_ROWS_IN_SEARCH)
        job = Prediction(self.network, observed.rows, self.median_noise)
        predicted = observed.at_targets((yield job), job.widths)
        frequencies = observed.targets.frequencies
        terms = frequencies * np.log(frequencies / np.maximum(predicted, 1e-30))
        by_row = observed.row_sums(terms) * observed.totals * observed.scales
        return (np.bincount(observed.families, by_row) / self.layout.counts.total).tolist()

    def batch_rows(self, per_state: float = 3) -> int:
        """Every state's token is computed in every step, so a smaller batch would save little."""
        return max(self.config.batch_rows, int(per_state * sum(self.layout.sizes)))

    def batches(
        self, observed: Observed, size: int, left_out: np.ndarray | None = None
    ) -> WeightedBatches:
        weights = np.minimum(observed.totals, self.config.count_ceiling or math.inf)
        weights *= observed.scales
        if left_out is not None:
            weights[left_out] = 0
        return WeightedBatches(weights / weights.sum(), size)

    def train(
        self,
        observed: Observed,
        batches: WeightedBatches,
        rates: np.ndarray,
        average_shares: np.ndarray | None = None,
        extra_decay: float = 0.0,
    ) -> Task[None]:
        """One step for each of `rates`, which are shares of the learning rate."""
        shares = np.ones(len(rates)) if average_shares is None else average_shares
        config = self.config
        tokens = len(batches.weights) * config.noise_draws + sum(self.layout.sizes)
        flops = 6 * tokens * config.blocks * config.width * (4 * config.width + 2 * config.hidden)
        chunk = max(1, min(300, int(_FLOPS_PER_CALL / flops)))
        if self.run.backend == "reference":
            chunk = -(-chunk // 10)
        for start in range(0, len(rates), chunk):
            own = config.learning_rate * rates[start : start + chunk]
            noise_shape = len(own), *self._noise_shape(config.noise_draws)
            losses = yield Steps(
                self.network,
                observed.rows,
                observed.targets,
                batches.draw(len(own), self._batch_rng),
                batches.weights,
                self._noise_rng.random(noise_shape, np.float32),
                (*_ADAM, config.weight_decay + extra_decay),
                own,
                shares[start : start + chunk],
            )
            self._require_finite(losses)
            self.losses += losses.tolist()

    def residuals(self, observed: Observed, noise: np.ndarray) -> Task[Residuals]:
        job = Prediction(self.network, observed.rows, noise)
        probabilities = yield job
        self._require_finite(probabilities)
        return Residuals.of(observed, probabilities, job.widths)

    def _require_finite(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            rate = self.config.learning_rate
            raise InputError(f"Training diverged with learning_rate={rate:g}. Lower it.")

    def _noise_shape(self, draws: int) -> tuple[int, int, int]:
        return len(self.layout.sizes), draws, self.config.noise_size


def one_cycle(steps: int) -> np.ndarray:
    share = (np.arange(steps) + 0.5) / steps
    falling = np.maximum(share - _WARM_UP, 0) / (1 - _WARM_UP)
    return np.minimum(share / _WARM_UP, (1 + np.cos(np.pi * falling)) / 2)
