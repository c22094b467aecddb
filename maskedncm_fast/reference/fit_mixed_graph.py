"""The Gaussian likelihood of a fixed mixed graph, by iterative conditional fitting."""

import torch
from torch import Tensor

_SPOUSE_RIDGE = 1e-4


def fit_mixed_graph(
    gram: Tensor,
    targets: Tensor,
    ridge: Tensor,
    linked: Tensor,
    sweeps: int,
    tolerance: float,
    residuals: Tensor,
    noise: Tensor,
) -> float:
    """Update `residuals` and `noise`. csrc/cpu/fit_mixed_graph.cpp describes the arguments."""
    unit = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    equations = torch.arange(len(targets), device=gram.device)

    def loss() -> float:
        scatter = residuals @ gram @ residuals.T + torch.diag((ridge * residuals.square()).sum(1))
        return float(torch.linalg.solve(noise, scatter).trace() + noise.logdet()) / 2

    def refit(j: int, target: int) -> None:
        others, used = equations[equations != j], ridge[j] > 0
        spouses = linked[j, others]
        precision = noise[others][:, others].inverse()[spouses]
        # Each spouse adds a regressor: its row of the others' precision, applied to them.
        regressors = torch.cat([unit[used], precision @ residuals[others]])
        moments = regressors @ gram
        normal, count = moments @ regressors.T, int(used.sum())
        normal += torch.diag(torch.cat([ridge[j, used], _SPOUSE_RIDGE * normal.diagonal()[count:]]))
        solution = torch.linalg.solve(normal, moments[:, target])
        weights, covariances = solution[:count], solution[count:]
        residuals[j] = unit[target] - weights @ regressors[:count]
        noise[j, others[spouses]] = noise[others[spouses], j] = covariances
        unexplained = gram[target, target] - solution @ moments[:, target]
        noise[j, j] = unexplained + covariances @ precision[:, spouses] @ covariances

    latest = loss()
    for sweep in range(sweeps):
        for j, target in enumerate(targets.tolist()):
            refit(j, target)
        before, latest = latest, loss()
        if sweep > 0 and not before - latest >= tolerance:
            break
    return latest
