"""Trains an attention model for as long as its counts warrant."""

import math
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from ...inference.mechanisms import Family
from .early_stopping import stop_early, watched_rows
from .family_rows import Observed
from .fit import AttentionFit, one_cycle
from .residuals import POOR_FIT
from .together import Task
from .trained import TrainedNetwork

_MOST_ROWS = 2**19


def converge(fit: AttentionFit, families: Sequence[Family]) -> Task[TrainedNetwork]:
    observed, prior_counts = fit.layout.observed(families, _MOST_ROWS), {}
    watched = watched_rows(observed, fit.config.held_out, fit.run.seed)
    if watched.size:
        misfits, worth = yield from stop_early(fit, observed, watched)
        prior_counts = dict(zip(families, worth.tolist(), strict=True))
    else:
        misfits = yield from _match_counts(fit, observed)
    return TrainedNetwork(
        asdict(fit.architecture),
        fit.network.weights(),
        fit.layout.variables,
        fit.table_noise,
        dict(zip(families, misfits.tolist(), strict=True)),
        fit.losses,
        prior_counts,
    )


def _match_counts(fit: AttentionFit, observed: Observed) -> Task[np.ndarray]:
    """Trains in ever longer cycles, until the fit is close or has stopped improving.

    Returns each family's misfit.
    """
    config, batches = fit.config, fit.batches(observed, fit.batch_rows())
    stretch = min(max(len(observed.totals) / fit.batch_rows(), 1), 9) ** 0.5
    steps, done, best = min(round(config.steps * stretch), config.most_steps), 0, math.inf
    while True:
        yield from fit.train(observed, batches, one_cycle(steps))
        residuals = yield from fit.residuals(observed, fit.table_noise)
        misfits = residuals.beyond_chance()
        error = max(residuals.where_well_observed().max(), misfits.max())
        # A poor fit that has stalled may be on a plateau, so it gets all its steps.
        has_stalled = error > 0.8 * best and misfits.max() <= POOR_FIT
        done, steps, best = done + steps, 2 * steps, min(best, error)
        if error <= config.tolerance or has_stalled or done + steps > config.most_steps:
            return misfits
