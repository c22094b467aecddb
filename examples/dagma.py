"""Linear DAGMA, with LAPACK's inverse and then with `acyclicity_and_gradient`.

The method is that of "DAGMA: Learning DAGs via M-matrices and a Log-Determinant Acyclicity
Characterization".
"""

from functools import partial

import numpy as np
from linear_search import compare, least_squares
from scipy.linalg import lapack

from maskedncm_fast import ops

SPARSITY, STEPS = 0.03, 4000
STAGES = [(1, 1.0), (0.1, 0.9), (0.01, 0.8), (0.001, 0.7)]  # the weight of the fit, and s


def by_lapack(m, s):
    """One factorisation gives both. Outside the domain, the inverse has a negative entry."""
    factors, pivots, _ = lapack.dgetrf(s * np.eye(len(m)) - m)
    inverse, is_singular = lapack.dgetri(factors, pivots, lwork=64 * len(m))
    if is_singular or inverse.min() < -1e-9:
        return np.inf, inverse.T
    return len(m) * np.log(s) - np.log(np.abs(factors.diagonal())).sum(), inverse.T


def dagma(covariance, penalty):
    """Adam along the central path. A step that leaves the domain is taken back, and halved."""
    weights = np.zeros_like(covariance)
    for share, s in STAGES:
        mean, square, rate = np.zeros_like(weights), np.zeros_like(weights), 2e-3
        inside = np.zeros_like(weights)
        for step in range(1, STEPS + 1):
            cycles, gradient = penalty(weights * weights, s=s)
            if cycles == np.inf:
                weights, rate = (inside + weights) / 2, rate / 2
                continue
            slope = least_squares(weights, covariance)[1] + SPARSITY * np.sign(weights)
            slope = share * slope + 2 * weights * gradient
            np.fill_diagonal(slope, 0)
            mean += 0.01 * (slope - mean)
            square += 0.001 * (slope * slope - square)
            size = rate * (1 - 0.999**step) ** 0.5 / (1 - 0.99**step)
            inside, weights = weights, weights - size * mean / (np.sqrt(square) + 1e-8)
    return weights, STEPS * len(STAGES)


if __name__ == "__main__":
    ours = partial(ops.acyclicity_and_gradient, kind="logdet")
    compare(dagma, {"LAPACK": by_lapack, "maskedncm_fast": ours}, __doc__)
