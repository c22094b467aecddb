"""Linear NOTEARS, with SciPy's matrix exponential and then with `acyclicity_and_gradient`.

The method is that of "DAGs with NO TEARS: Continuous Optimization for Structure Learning".
"""

import numpy as np
import scipy.linalg
import scipy.optimize
from linear_search import compare, least_squares

from maskedncm_fast import ops

SPARSITY = 0.1


def by_scipy(m):
    exponential = scipy.linalg.expm(m)
    return np.trace(exponential) - len(m), exponential.T


def notears(covariance, penalty):
    """An augmented Lagrangian. Each weight is the difference of two parts of 0 or more."""
    n = len(covariance)
    bounds = scipy.optimize.Bounds(0, np.tile(np.where(np.eye(n), 0, np.inf).ravel(), 2))

    def weights_of(parts):
        return np.subtract(*parts.reshape(2, n, n))

    def objective(parts, stiffness, multiplier):
        weights = weights_of(parts)
        loss, slope = least_squares(weights, covariance)
        cycles, gradient = penalty(weights * weights)
        slope += (stiffness * cycles + multiplier) * 2 * weights * gradient
        loss += (stiffness / 2 * cycles + multiplier) * cycles + SPARSITY * parts.sum()
        return loss, np.concatenate([SPARSITY + slope, SPARSITY - slope], axis=None)

    parts, stiffness, multiplier, cycles, steps = np.zeros(2 * n * n), 1.0, 0.0, np.inf, 0
    while cycles > 1e-8 and stiffness < 1e16:
        fit = scipy.optimize.minimize(
            objective, parts, (stiffness, multiplier), "L-BFGS-B", jac=True, bounds=bounds
        )
        steps += fit.nfev
        remaining, _ = penalty(weights_of(fit.x) ** 2)
        if remaining > cycles / 4:
            stiffness *= 10
        else:
            parts, cycles, multiplier = fit.x, remaining, multiplier + stiffness * remaining
    return weights_of(parts), steps


if __name__ == "__main__":
    compare(notears, {"SciPy": by_scipy, "maskedncm_fast": ops.acyclicity_and_gradient}, __doc__)
