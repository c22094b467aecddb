"""The outcome model: the tuned Gaussian process as a Bayesian regression, fitted to many rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .basis import Basis, Engine, Whitening, choose_landmarks
from .study import Rows
from .tuning import Prior

# In a larger arm, no row sways its own fit enough to be worth a second pass.
_MOST_ROWS_LEFT_OUT = 10_000


@dataclass(frozen=True, eq=False)
class OutcomeSurfaces:
    """Each arm's mean outcome, standardised, as a function of the inputs."""

    basis: Basis
    weights: np.ndarray  # [columns, 2]: control, then treated

    def predict(self, x: np.ndarray, engine: Engine) -> np.ndarray:
        return self.basis.combine(x, self.weights, engine)


class OutcomeFit:
    """The posterior over both arms' surfaces."""

    def __init__(
        self,
        rows: Rows,
        basis: Basis,
        prior: Prior,
        most_landmarks: int,
        engine: Engine,
        random: np.random.Generator,
        advance: Callable[[], object],
    ) -> None:
        self._engine, self._noise = engine, prior.noise
        scale = prior.scale.cpu().numpy()
        signal_to_noise = float((prior.loadings[-1].square().sum(1) / prior.noise).max())
        tolerance = min(1e-3, 1 / len(rows.y)) / signal_to_noise
        landmarks = choose_landmarks(rows.x * scale, most_landmarks, tolerance, random)
        self.basis = replace(basis, scale=scale, landmarks=landmarks)
        self._white = Whitening.of(self.basis, prior.sds)
        self._loadings = prior.column_loadings(self.basis.sizes)

        size = sum(self.basis.sizes)
        precision, evidence = prior.sds.new_zeros(2 * size, 2 * size), prior.sds.new_zeros(2 * size)
        for arm in (0, 1):
            gram, moment = self._moments(rows.take(rows.treated == arm), size)
            loadings = self._loadings[arm].flatten()
            precision += gram.repeat(2, 2).mul_(loadings).mul_(loadings[:, None] / prior.noise[arm])
            evidence += moment.repeat(2) * loadings / prior.noise[arm]
            advance()
        precision.diagonal().mul_(1 + 1e-12).add_(1)
        self._factor = torch.linalg.cholesky(precision)
        self.weights = self._basis_weights(self._solve(evidence))

    def correction(self, imbalance: np.ndarray) -> tuple[np.ndarray, float]:
        """What the fit adds to a contrast whose weighted rows fall short of it by `imbalance`.

        `imbalance` is [2 arms, columns]. Returns basis weights [columns, 2] that give each fitted
        row's extra weight in the contrast, and the variance of the bias left, under the prior.
        """
        white = self._white.columns(self._engine.tensor(imbalance))
        solved = self._solve((self._loadings * white[:, None]).sum(0).flatten())
        return self._basis_weights(solved) / self._noise.cpu().numpy(), float(solved @ solved)

    def leverages(self, x: np.ndarray, arm: int) -> np.ndarray:
        """The share of each of an arm's fitted values that comes from the row's own outcome."""
        found = np.zeros(len(x))
        for rows, block in (
            self.basis.blocks(x, self._engine) if len(x) <= _MOST_ROWS_LEFT_OUT else ()
        ):
            columns = (self._white.columns(block)[:, None] * self._loadings[arm]).flatten(1)
            solved = torch.linalg.solve_triangular(self._factor, columns.T, upper=False)
            found[rows] = (solved.square().sum(0) / self._noise[arm]).cpu().numpy()
        return found

    def _moments(self, rows: Rows, size: int) -> tuple[Tensor, Tensor]:
        y = self._engine.tensor(rows.y)
        gram, moment = y.new_zeros(size, size), y.new_zeros(size)
        for own, block in self.basis.blocks(rows.x, self._engine):
            columns = self._white.columns(block)
            gram.addmm_(columns.T, columns)
            moment.addmv_(columns.T, y[own])
        return gram, moment

    def _solve(self, vector: Tensor) -> Tensor:
        return torch.cholesky_solve(vector[:, None], self._factor)[:, 0]

    def _basis_weights(self, deviates: Tensor) -> np.ndarray:
        by_arm = (self._loadings * deviates.view(2, -1)).sum(1)
        return np.ascontiguousarray(self._white.basis_weights(by_arm).T)
