"""The outcome model: the tuned Gaussian process as a Bayesian regression, fitted to many rows."""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from ..._core.errors import DataError
from ..._core.run import Run
from ..cohort import Cohort
from .algebra import Cholesky, gram, product
from .basis import Basis, Whitening, choose_landmarks
from .likelihood import Prior

# Among more than these, no row or cluster sways its own fit enough to be worth a second pass.
_MOST_ROWS_LEFT_OUT, _MOST_CLUSTERS_LEFT_OUT = 10_000, 2000
_MOST_BUMP_WEIGHTS, _MOST_WEIGHTS = 4096, 12_000  # over all arms


@dataclass(frozen=True, eq=False)
class OutcomeSurfaces:
    """The mean outcome at two levels of the treatment, standardised, as functions of the inputs."""

    basis: Basis
    weights: np.ndarray  # [columns, 2]: control, then treated
    doses: tuple[float, ...] = ()  # the two levels of a dose, which is the basis's last input

    def predict(self, x: np.ndarray, labels: np.ndarray, run: Run) -> np.ndarray:
        if not self.doses:
            return self.basis.combine(x, labels, self.weights, run)
        return np.hstack(
            [
                self.basis.combine(at_dose(x, dose), labels, self.weights[:, [level]], run)
                for level, dose in enumerate(self.doses)
            ]
        )


def at_dose(x: np.ndarray, dose: float) -> np.ndarray:
    return np.column_stack([x, np.full(len(x), dose)])


class OutcomeFit:
    """The posterior over every arm's surface.

    A priori the surfaces are sums of `loadings` times standard normal deviates, with as many
    deviates for each column as there are arms.
    """

    def __init__(
        self,
        cohort: Cohort,
        basis: Basis,
        prior: Prior,
        most_landmarks: int,
        run: Run,
        random: np.random.Generator,
    ) -> None:
        self.cohort, self.noise, self._run = cohort, prior.noise, run
        self._inputs = cohort.inputs
        self._row_precision = cohort.fitting_weight / prior.noise[cohort.arm]
        signal_to_noise = float((prior.amplitudes[-1] ** 2 / prior.noise).max())
        tolerance = min(1e-3, 1 / len(cohort)) / signal_to_noise
        most = min(most_landmarks, _MOST_BUMP_WEIGHTS // cohort.arms)
        landmarks = choose_landmarks(self._inputs * prior.scale, most, tolerance, random)
        self.basis = replace(basis, scale=prior.scale, landmarks=landmarks)
        self._white = Whitening.of(self.basis, prior.sds, run.device)
        # [arms, deviates, columns]
        self._loadings = np.linalg.cholesky(prior.covariances)[self.basis.parts].transpose(1, 2, 0)

        arms, _, size = self._loadings.shape
        if arms * size > _MOST_WEIGHTS:
            raise DataError(
                f"{arms} levels of treatment and these covariates need {arms * size:,} weights, "
                f"and the limit is {_MOST_WEIGHTS:,}. Merge levels, or choose fewer covariates."
            )
        precision, evidence = np.zeros((arms, size, arms, size)), np.zeros((arms, size))
        for arm, loadings in enumerate(self._loadings):
            squares, moment = self._moments(np.flatnonzero(cohort.arm == arm))
            for j, k in np.ndindex(arm + 1, arm + 1):  # the later loadings are zero
                precision[j, :, k] += loadings[j, :, None] * squares * loadings[k]
            evidence += loadings * moment
        self._precision = precision.reshape(arms * size, -1)
        np.fill_diagonal(self._precision, self._precision.diagonal() * (1 + 1e-12) + 1)
        self._factor = Cholesky(self._precision, run.device)
        deviates = self._factor.solve(evidence.ravel()).reshape(arms, size)
        self.weights = self._white.basis_weights((self._loadings * deviates).sum(1)).T

    def correction(self, imbalance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the fit adds to means whose weighted rows fall short of them by `imbalance`.

        `imbalance` is [means, arms, columns]. Returns each fitted row's extra weight in each mean,
        and the covariance of the biases that are left, under the prior.
        """
        count, arms, size = imbalance.shape
        white = self._white.columns(imbalance.reshape(-1, size)).reshape(imbalance.shape)
        pulls = np.einsum("akc,mac->kcm", self._loadings, white)
        solved = self._factor.solve(pulls.reshape(-1, count))
        extra = np.empty((len(self.cohort), count))
        for arm, loadings in enumerate(self._loadings):
            own = np.einsum("kc,kcm->mc", loadings, solved.reshape(arms, size, count))
            rows, weights = self.cohort.arm == arm, self._white.basis_weights(own).T
            extra[rows] = self.basis.combine(
                self._inputs[rows], self.cohort.labels[rows], weights, self._run
            )
        return extra * self._row_precision[:, None], gram(solved, self._run.device)

    def left_out(self, residuals: np.ndarray) -> np.ndarray:
        """Each fitted row's residual, had the fit not seen the row, or any of its cluster."""
        cluster, counts = self.cohort.cluster, np.bincount(self.cohort.arm)
        if cluster is not None and cluster.max() < _MOST_CLUSTERS_LEFT_OUT:
            return self._clusters_left_out(residuals, cluster)
        leverages = np.zeros(len(residuals))
        small = np.flatnonzero(counts <= _MOST_ROWS_LEFT_OUT)
        if len(small):
            covariance = self._factor.inverse().reshape(2 * self._loadings.shape[1:])
        for arm in small:
            loadings, rows = self._loadings[arm], np.flatnonzero(self.cohort.arm == arm)
            own = np.zeros(covariance.shape[1::2])
            for j, k in np.ndindex(arm + 1, arm + 1):
                own += loadings[j, :, None] * covariance[j, :, k] * loadings[k]
            for part in self.basis.slices(len(rows)):
                columns = self._columns(rows[part])
                leverages[rows[part]] = (product(columns, own, self._run.device) * columns).sum(1)
        return residuals / (1 - leverages).clip(1e-3)

    def _clusters_left_out(self, residuals: np.ndarray, cluster: np.ndarray) -> np.ndarray:
        device, covariance = self._run.device, self._factor.inverse()
        roots, order = np.sqrt(self._row_precision), cluster.argsort(kind="stable")
        scaled = residuals * roots
        ends = np.append(np.flatnonzero(np.diff(cluster[order])) + 1, len(order))
        # Small clusters share one product.
        for _, batch in groupby(zip([0, *ends], ends, strict=False), lambda span: span[0] // 512):
            spans = list(batch)
            first, rows = spans[0][0], order[spans[0][0] : spans[-1][1]]
            loadings = self._loadings[self.cohort.arm[rows]]
            design = (self._columns(rows)[:, None] * loadings).reshape(len(rows), -1)
            spread = product(design, covariance, device)
            for start, end in spans:
                own, members = slice(start - first, end - first), order[start:end]
                z = design[own]
                if len(z) <= len(covariance):
                    rest = (1 + 1e-6) * np.eye(len(z)) - product(spread[own], z.T, device)
                    scaled[members] = lu_solve(lu_factor(rest), scaled[members])
                else:
                    without = Cholesky(self._precision - gram(z, device), device)
                    scaled[members] += z @ without.solve(scaled[members] @ z)
        return scaled / roots

    def _columns(self, rows: np.ndarray) -> np.ndarray:
        """White columns, scaled so that each row's noise has unit variance."""
        block = self.basis.expand(self._inputs[rows], self.cohort.labels[rows], self._run)
        columns = self._white.columns(block)
        columns *= np.sqrt(self._row_precision[rows])[:, None]
        return columns

    def _moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size, device = sum(self.basis.sizes), self._run.device
        squares, moment = np.zeros((size, size)), np.zeros(size)
        y = self.cohort.y * np.sqrt(self._row_precision)
        for part in self.basis.slices(len(rows)):
            columns = self._columns(rows[part])
            squares += gram(columns, device)
            moment += product(y[None, rows[part]], columns, device)[0]
        return squares, moment
