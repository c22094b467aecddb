"""The marginal likelihood of the outcome model's Gaussian process, and its derivatives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._core.run import Run
from ..cohort import Cohort
from .algebra import Cholesky, product
from .basis import Basis

_LEAST_EXPONENT = -60  # keeps denormal numbers out of the products


@dataclass(frozen=True, eq=False)
class Prior:
    """In part p, arm a's weight on column c has the sd `sds[c] * amplitudes[p, a]`."""

    sds: np.ndarray  # of the columns before the bumps
    scale: np.ndarray  # the Gaussian kernel's inverse lengths
    amplitudes: np.ndarray  # [parts, arms]
    correlations: np.ndarray  # [parts], between any two arms
    noise: np.ndarray  # each arm's variance

    @property
    def covariances(self) -> np.ndarray:
        """[parts, arms, arms]."""
        alike = np.where(np.eye(len(self.noise), dtype=bool), 1, self.correlations[:, None, None])
        return self.amplitudes[:, :, None] * alike * self.amplitudes[:, None]


class Derivatives(NamedTuple):
    """By each parameter of a `Prior`, with one more leading entry than there are rows.

    With K the covariance, the first entries are those of dK K^-1 y, from which the curvature is
    estimated. The last is the derivative of the negative log likelihood.
    """

    log_sds: np.ndarray
    log_scale: np.ndarray
    covariances: np.ndarray
    log_noise: np.ndarray


class Likelihood:
    """Between rows of arms a and b, the covariance is the sum over parts p of

        covariances[p, a, b] * (the part's columns) diag(sds^2) (the part's columns)'

    where the last part is the Gaussian kernel itself. Each row adds its arm's noise.
    """

    def __init__(self, cohort: Cohort, basis: Basis, run: Run) -> None:
        cohort = cohort.take(cohort.arm.argsort(kind="stable"))
        self._device, self._x, self._y, self._arm = run.device, cohort.inputs, cohort.y, cohort.arm
        self._columns = basis.expand(self._x, cohort.labels, run)
        self._part = basis.parts
        self._in_part = np.eye(len(basis.sizes) - 1)[self._part]
        self._in_arm = np.eye(cohort.arms)[self._arm]
        ends = np.searchsorted(self._arm, np.arange(cohort.arms + 1))
        self._arms = [slice(ends[arm], ends[arm + 1]) for arm in range(cohort.arms)]

    def evaluate(self, prior: Prior) -> tuple[float, Derivatives, np.ndarray]:
        """The negative log likelihood, its derivatives, and the inverse of the covariance."""
        columns, z = self._columns * prior.sds, self._x * prior.scale
        shared, heights = prior.covariances[self._part], prior.covariances[-1]
        bumps = self._gaussian_kernel(z)
        covariance = np.empty_like(bumps)
        for arm, own in enumerate(self._arms):
            others = columns * shared[:, arm].T[self._arm]
            np.multiply(bumps[own], heights[arm, self._arm], out=covariance[own])
            covariance[own] += product(columns[own], others.T, self._device)
        np.fill_diagonal(covariance, covariance.diagonal() * (1 + 1e-10) + prior.noise[self._arm])

        factor = Cholesky(covariance, self._device)
        solved, inverse = factor.solve(self._y), factor.inverse()
        slope = np.multiply(solved[:, None], -solved, out=covariance)
        slope += inverse  # twice the derivative by each entry of the covariance
        by_noise = self._in_arm * prior.noise
        log_noise = np.vstack([by_noise * solved[:, None], slope.diagonal() @ by_noise / 2])
        log_sds, by_parts = self._column_derivatives(columns, shared, solved, slope)
        slope *= bumps
        log_scale, by_heights = self._kernel_derivatives(z, heights, bumps, solved, slope)
        by_covariances = np.concatenate([by_parts, by_heights[:, None]], 1)
        value = float(solved @ self._y + factor.log_determinant()) / 2
        return value, Derivatives(log_sds, log_scale, by_covariances, log_noise), inverse

    def _gaussian_kernel(self, z: np.ndarray) -> np.ndarray:
        halves, ones = -np.square(z).sum(1) / 2, np.ones(len(z))
        left, right = np.column_stack([z, halves, ones]), np.column_stack([z, ones, halves])
        powers = product(left, right.T, self._device)
        return np.exp(powers.clip(_LEAST_EXPONENT, 0, out=powers), out=powers)

    def _by_arm(self, symmetric: np.ndarray, right: np.ndarray) -> np.ndarray:
        """[arms, rows, width]: the product, with each arm's terms summed apart."""
        return np.stack([product(symmetric[b].T, right[b], self._device) for b in self._arms])

    def _column_derivatives(
        self, columns: np.ndarray, shared: np.ndarray, solved: np.ndarray, slope: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        moments = np.stack([(solved[b, None] * columns[b]).sum(0) for b in self._arms])
        pulls = self._by_arm(slope, columns) * columns
        traces = np.stack([pulls[:, a].sum(1) for a in self._arms]) / 2  # [arms, arms, columns]
        on_rows = columns * np.einsum("cab,bc->ac", shared, moments)[self._arm]
        log_sds = 2 * np.vstack([on_rows, np.einsum("cab,abc->c", shared, traces)])
        by_part = (self._in_part[:, :, None] * moments.T[:, None]).reshape(len(self._part), -1)
        on_rows = product(columns, by_part, self._device).reshape(len(solved), -1, 1, len(moments))
        total = np.einsum("abc,cp->pab", traces, self._in_part)
        return log_sds, np.concatenate([on_rows * self._in_arm[:, None, :, None], total[None]])

    def _kernel_derivatives(
        self,
        z: np.ndarray,
        heights: np.ndarray,
        bumps: np.ndarray,
        solved: np.ndarray,
        slope_times_bumps: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        powers = np.column_stack([np.ones(len(z)), z, z * z])

        def distances(sums: np.ndarray) -> np.ndarray:
            """The sums of minus (z[i] - z[k])^2 over k, from those of 1, z[k] and z[k]^2."""
            both = (sums * heights[:, self._arm, None]).sum(0)
            first, second = np.split(both[:, 1:], 2, 1)
            return 2 * z * first - z * z * both[:, :1] - second

        on_rows = self._by_arm(bumps, powers * solved[:, None])
        traces = self._by_arm(slope_times_bumps, powers) / 2
        log_scale = np.vstack([distances(on_rows), distances(traces).sum(0)])
        by_heights = self._in_arm[:, :, None] * on_rows[:, :, 0].T[:, None]
        return log_scale, np.concatenate([by_heights, [self._in_arm.T @ traces[:, :, 0].T]])
