"""The heavy linear algebra, on SciPy's BLAS or, for a GPU, on torch.

NumPy has a BLAS of its own, whose idle threads would spin against SciPy's and halve its speed. So
every large product comes through here.
"""

from typing import Any

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky, lapack

_THIN = 4  # rows or columns


def product(a: np.ndarray, b: np.ndarray, device: str) -> np.ndarray:
    if not (a.size and b.size):
        return a @ b
    if device != "cpu":
        return (_on(device, a) @ _on(device, b)).cpu().numpy()
    # A thin product would only wake BLAS's threads, which then spin against the kernels'.
    if b.shape[1] <= _THIN:
        return np.einsum("ik,jk->ij", a, np.ascontiguousarray(b.T))
    if len(a) <= _THIN:
        return np.einsum("ik,kj->ij", a, b)
    # BLAS reads by columns, so this is the transpose of b'a', and nothing needs copying.
    (left, turn_left), (right, turn_right) = (
        (matrix, True) if matrix.flags.f_contiguous else (matrix.T, False) for matrix in (b, a)
    )
    return blas.dgemm(1.0, left, right, trans_a=turn_left, trans_b=turn_right).T


def gram(a: np.ndarray, device: str) -> np.ndarray:
    """a'a."""
    if device != "cpu" or not a.size:
        return product(a.T, a, device)
    return _mirrored(blas.dsyrk(1.0, a.T))


class Cholesky:
    """The factor of a symmetric, positive definite matrix."""

    def __init__(self, matrix: np.ndarray, device: str) -> None:
        self._device = device
        if device == "cpu":
            self._factor = cholesky(matrix.T, check_finite=False)
        else:
            import torch

            self._factor = torch.linalg.cholesky(_on(device, matrix))

    def log_determinant(self) -> float:
        diagonal = self._factor.diagonal()
        return 2 * float(
            np.log(diagonal if self._device == "cpu" else diagonal.cpu().numpy()).sum()
        )

    def solve(self, b: np.ndarray) -> np.ndarray:
        if self._device == "cpu":
            return cho_solve((self._factor, False), b, check_finite=False)
        columns = _on(self._device, b.reshape(len(b), -1))
        return columns.cholesky_solve(self._factor).cpu().numpy().reshape(b.shape)

    def inverse(self) -> np.ndarray:
        if self._device == "cpu":
            # dpotri's threads wait for each other so often that it crawls on a busy machine.
            return _mirrored(blas.dsyrk(1.0, lapack.dtrtri(self._factor)[0]))
        return self._factor.cholesky_inverse().cpu().numpy()


def _mirrored(triangle: np.ndarray) -> np.ndarray:
    whole = np.add(triangle.T, triangle, order="C")
    np.fill_diagonal(whole, triangle.diagonal())
    return whole


def _on(device: str, values: np.ndarray) -> Any:
    import torch

    return torch.as_tensor(np.ascontiguousarray(values), dtype=torch.float64, device=device)
