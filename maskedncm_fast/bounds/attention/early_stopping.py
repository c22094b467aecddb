"""Training on sparse counts, where matching the counts would learn their noise.

Some rarely seen parent values are held out. They say when to stop, how strongly to decay the
weights, and how many observations of a row the network's guess is worth. Whole rows are held out,
so that a repeated or weighted observation cannot be on both sides.
"""

import math

import numpy as np

from ...kernels.attention_inputs import FlatNetwork
from ...models.attention.initial_weights import initial_weights
from .batches import WeightedBatches
from .family_rows import Observed
from .fit import AttentionFit
from .residuals import WELL_OBSERVED
from .together import Task

_FEWEST_RARE, _MOST_HELD_OUT = 64, 2048  # rows
_LEAST_GAIN = 0.1  # from doubling the steps, as a share of all that training has gained
_MOST_DECAY = 3.0  # the weight decay when nothing that is learned carries over to held-out rows
_AVERAGING = 4  # the larger, the more the running average favours recent steps
_WARM_UP_STEPS = 12
# Random weights give unseen parent values random answers, so these start smaller than usual.
_START_SCALES = {
    "value_embedding": 0.1,
    "noise_out_bias": 0.2,
    "out_weight": 0.3,
    "down_weight": 0.3,
}


def watched_rows(observed: Observed, share: float, seed: int) -> np.ndarray:
    """[2, count] of rare rows: those to hold out, and others to compare with. It may be empty."""
    rare = np.flatnonzero(observed.totals < WELL_OBSERVED)
    count = min(int(share * len(rare)), _MOST_HELD_OUT) if len(rare) >= _FEWEST_RARE else 0
    if not count:
        return np.empty((2, 0), np.int64)
    return np.sort(np.random.default_rng([seed, 4]).choice(rare, (2, count), replace=False))


def stop_early(
    fit: AttentionFit, observed: Observed, rows: np.ndarray
) -> Task[tuple[np.ndarray, np.ndarray]]:
    """Trains on all but the first of the watched `rows`, and then on those too.

    Returns each family's misfit and its prior count.
    """
    config, size = fit.config, fit.batch_rows(per_state=1.5)  # averaging allows smaller batches
    batches = fit.batches(observed, size, left_out=rows[0])
    fit.network = network = _start(fit)  # a search may have trained on the held-out rows
    watched, is_held_out = observed.take(rows.ravel()), np.arange(rows.size) < rows.shape[1]
    # The running average must span a few passes over the rows, or it would add noise of its own.
    passes = math.ceil(2 * len(observed.totals) / size)
    first = min(max(config.steps // 10, passes), config.steps)
    most = math.ceil(0.75 * config.most_steps)

    start = yield from fit.residuals(watched, fit.median_noise)
    best_gain, decay, done = -math.inf, 0.0, 0
    while done < most:
        yield from _train(fit, observed, batches, min(max(done, first), most - done), decay)
        residuals = yield from fit.residuals(watched, fit.median_noise)
        gain, missed = residuals.gain_since(start, is_held_out)
        decay = (decay + _MOST_DECAY * missed) / 2 if done else _MOST_DECAY * missed
        done, latest = network.steps_done, gain - best_gain
        if latest > 0:
            best_gain, best = gain, (done, network.state.copy(), residuals)
        if done >= 4 * first and latest < max(_LEAST_GAIN * gain, config.tolerance**2):
            break

    network.steps_done, network.state, residuals = best
    steps = min(max(network.steps_done, 2 * first) // 3, config.most_steps - done)
    yield from _train(fit, observed, fit.batches(observed, size), steps, decay)
    final = yield from fit.residuals(observed, fit.median_noise)
    # Rows that were trained on flatter the network, but they also speak for the common rows.
    prior_counts = np.minimum(residuals.prior_counts(is_held_out), final.prior_counts())
    return final.beyond_chance(prior_counts), prior_counts


def _start(fit: AttentionFit) -> FlatNetwork:
    """A network that gives each variable its marginal distribution, whatever its parents are."""
    weights = initial_weights(fit.architecture, fit.run.seed)
    weights |= {name: scale * weights[name] for name, scale in _START_SCALES.items()}
    layout = fit.layout
    marginals = [layout.counts.dense([name], fit.run.backend) + 0.5 for name in layout.variables]
    weights["head_bias"] = np.log(np.concatenate([own / own.max() for own in marginals]))
    return FlatNetwork(fit.architecture, weights)


def _train(
    fit: AttentionFit, observed: Observed, batches: WeightedBatches, steps: int, decay: float
) -> Task[None]:
    """At a steady rate. The running average has none of the steps' jitter, whenever they stop."""
    numbers = fit.network.steps_done + np.arange(1, steps + 1)
    rates, shares = (
        np.minimum(numbers / _WARM_UP_STEPS, 1),
        (_AVERAGING + 1) / (_AVERAGING + numbers),
    )
    yield from fit.train(observed, batches, rates, shares, decay)
