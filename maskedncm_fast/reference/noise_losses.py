"""Negative log-likelihoods per row, of continuous noise and of ordered classes."""

import numpy as np
from scipy.special import expit, logit

GAUSSIAN_ENTROPY = float(np.log(2 * np.pi * np.e) / 2)
RIDGE = 1e-9
_BINS, _REACH = 2048, 7
_ROUNDS, _ENOUGH, _SHRINKAGE, _FAR = 12, 1e-4, 1e-6, 300


def spacing_entropy(noise: np.ndarray, shares: np.ndarray) -> float:
    """The entropy of centred noise, from the spacings of its quantiles at `shares`."""
    scale, width = np.abs(noise).mean() + 1e-12, 2 * _REACH / _BINS
    tamed = np.arcsinh(noise / scale).clip(width / 2 - _REACH, _REACH - width / 2)
    bins, counts = np.unique(((tamed + _REACH) / width).astype(int), return_counts=True)
    ranks, through = shares * len(noise), counts.cumsum()
    at = through.searchsorted(ranks)
    quantiles = width * (bins[at] + 1 - (through[at] - ranks) / counts[at])
    cells = np.arange(len(shares) - 1)
    low, high = np.maximum(cells - 1, 0), np.minimum(cells + 2, len(cells))
    slopes = (quantiles[high] - quantiles[low]) / (shares[high] - shares[low])
    return float(np.diff(shares) @ np.log(slopes) + np.log(np.hypot(noise, scale)).mean())


def ordered_logit_loss(codes: np.ndarray, design: np.ndarray) -> float:
    """P(class <= k) = logistic(threshold[k] - slopes . design), fitted by Newton's method."""
    rows, terms, shares = len(codes), len(design), np.bincount(codes) / len(codes)
    cuts = np.arange(len(shares) - 1)[:, None]
    # Times the parameters, these are the log-odds of a class above a row's own, and below it.
    sides = [
        (np.vstack([design, -1.0 * (codes == cuts)]), codes < len(cuts)),
        (np.vstack([-design, codes == cuts + 1]), codes > 0),
    ]
    gaps = np.diff(np.eye(terms + len(cuts))[terms:], axis=0)
    shrinkage = np.r_[np.full(terms, _SHRINKAGE), np.zeros(len(cuts))]

    def loss_at(at: np.ndarray) -> float:
        if (gaps @ at <= 0).any():
            return np.inf
        surprise = sum(np.logaddexp(0, (at @ x).clip(-_FAR, _FAR)) @ has for x, has in sides)
        width = shares[1:-1] @ np.log(-np.expm1(-gaps @ at))
        return float(surprise / rows - width + shrinkage @ at**2 / 2)

    def newton_step(at: np.ndarray) -> np.ndarray:
        odds = 1 / np.expm1(gaps @ at)
        gradient = shrinkage * at - shares[1:-1] * odds @ gaps
        hessian = gaps.T * (shares[1:-1] * odds * (1 + odds)) @ gaps
        hessian += np.diag(np.maximum(shrinkage, RIDGE))
        for x, has in sides:
            chance = expit(at @ x) * has
            gradient += x @ chance / rows
            hessian += x * (chance * (1 - chance)) @ x.T / rows
        return np.linalg.solve(hessian, gradient)

    now = np.r_[np.zeros(terms), logit(shares.cumsum()[:-1])]
    loss = loss_at(now)
    for _ in range(_ROUNDS if terms else 0):
        step, before = newton_step(now), loss
        tries = (now - step / 2**halvings for halvings in range(7))
        now = next((at for at in tries if loss_at(at) < before), now)
        if before - (loss := loss_at(now)) < _ENOUGH:
            break
    return loss
