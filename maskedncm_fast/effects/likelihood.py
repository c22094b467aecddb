"""The marginal likelihood of the outcome model's Gaussian process, and its gradient.

The same lines run on torch tensors or, for the native backend, on arrays with SciPy's BLAS. The
optimiser that calls this keeps that library's threads spinning, which halves the speed of any
other pool of threads, such as torch's or NumPy's.
"""

from typing import Any

import numpy as np
import torch
from scipy.linalg import blas, cho_solve, cholesky, lapack
from torch import Tensor

from .basis import Basis, Engine
from .study import Rows

Matrix = Any  # a tensor or an array


class Likelihood:
    """Between the rows of arms a and b, the covariance is

        columns diag(variances[a, b]) columns' + heights[a, b] kernel(x exp(log_scale))

    and each row adds its arm's `noise`. Only the lower triangle is ever read.
    """

    def __init__(self, rows: Rows, basis: Basis, engine: Engine) -> None:
        rows, controls = rows.take(rows.treated.argsort(kind="stable")), int((~rows.treated).sum())
        self._engine, self._on_arrays = engine, engine.backend == "native"
        self._columns = self._own(basis.expand(rows.x, engine))
        self._x, self._y, self._arm = (
            self._own(engine.tensor(part)) for part in (rows.x, rows.y, rows.treated.astype(int))
        )
        self._arms = slice(controls), slice(controls, None)
        self._covariance = self._own(engine.tensor(np.zeros((len(rows.y), len(rows.y)))))

    def backward(
        self, variances: Tensor, heights: Tensor, log_scale: Tensor, noise: Tensor
    ) -> float:
        """The negative log marginal likelihood. Its gradient is sent back through the arguments."""
        parts = variances, heights, log_scale, noise
        value, gradients = self._evaluate(*(self._own(part.detach()) for part in parts))
        # Passing the gradients to `backward` itself would import a second's worth of torch.
        terms = [(p * self._engine.tensor(g)).sum() for p, g in zip(parts, gradients, strict=True)]
        torch.stack(terms).sum().backward()
        return value

    def _own(self, values: Tensor) -> Matrix:
        return values.numpy() if self._on_arrays else values

    def _evaluate(self, *parts: Matrix) -> tuple[float, list[Matrix]]:
        library: Any = np if self._on_arrays else torch
        variances, heights, log_scale, noise = parts
        columns, covariance, z = self._columns, self._covariance, self._x * library.exp(log_scale)
        squares, bumps = z * z, {}
        halves = squares.sum(1) / 2
        blocks = {(i, j): (self._arms[i], self._arms[j]) for i, j in ((0, 0), (1, 0), (1, 1))}
        for arms, (a, b) in blocks.items():
            powers = _product(z[a], z[b].T)
            powers -= halves[a, None]
            powers -= halves[b]
            bumps[arms] = library.exp(library.clip(powers, None, 0, out=powers), out=powers)
            library.multiply(bumps[arms], heights[arms], out=covariance[a, b])
            covariance[a, b] += _product(columns[a] * variances[arms], columns[b].T)
        diagonal = covariance.reshape(-1)[:: len(covariance) + 1]
        diagonal += 1e-10 * diagonal + noise[self._arm]

        value, slope = _value_and_slope(covariance, self._y)
        gradients = by_variances, by_heights, by_scale, by_noise = [*map(library.zeros_like, parts)]
        for arms, (a, b) in blocks.items():
            by_variances[arms] = (_product(slope[a, b], columns[b]) * columns[a]).sum(0)
            pulls = library.multiply(bumps[arms], slope[a, b], out=bumps[arms])
            on_rows, on_columns = pulls.sum(1)[:, None], pulls.sum(0)[:, None]
            by_heights[arms] = on_rows.sum()
            own = 2 * _product(pulls, z[b]) * z[a] - on_rows * squares[a]
            by_scale += heights[arms] * (own.sum(0) - (on_columns * squares[b]).sum(0))
        for arm, a in enumerate(self._arms):
            by_noise[arm] = slope.diagonal()[a].sum()
        return value, gradients


def _product(a: Matrix, b: Matrix) -> Matrix:
    if isinstance(a, Tensor) or not (a.size and b.size):
        return a @ b
    return blas.dgemm(1.0, b.T, a.T).T


def _value_and_slope(covariance: Matrix, y: Matrix) -> tuple[float, Matrix]:
    """The slope is by the lower triangle of `covariance`, which it may overwrite."""
    if isinstance(covariance, Tensor):
        factor = torch.linalg.cholesky(covariance)
        slope = torch.cholesky_inverse(factor)
        solved, log_root = slope @ y, factor.diagonal().log().sum()
        slope.addr_(solved, solved, alpha=-1).tril_().diagonal().div_(2)
    else:
        factor = cholesky(covariance.T, overwrite_a=True, check_finite=False)
        solved = cho_solve((factor, False), y, check_finite=False)
        log_root = np.log(factor.diagonal()).sum()
        inverse, _ = lapack.dpotri(factor, overwrite_c=True)
        slope = blas.dsyr(-1.0, solved, a=inverse, overwrite_a=True).T
        np.fill_diagonal(slope, slope.diagonal() / 2)
    return float((solved * y).sum() / 2 + log_root), slope
