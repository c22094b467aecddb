"""Descent on a latent-class model whose contraction is a flat list of multiply-adds."""

from typing import NamedTuple

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend


class Circuit(NamedTuple):
    """Slots 0 and 1 hold those numbers, and the model's probabilities follow them."""

    rows: np.ndarray  # offsets of the distributions among the probabilities
    steps: np.ndarray  # [steps, (to, a, b)] of int32: slot[to] += slot[a] * slot[b]
    stages: np.ndarray  # where `steps` can be cut so that no part reads what it writes
    slots: int
    outputs: np.ndarray


class Descent(NamedTuple):
    loss: float
    roots: np.ndarray  # each probability is its root's square, over the sum of its row's squares
    gradient: np.ndarray
    values: np.ndarray  # of the outputs


def fit_latent_classes(
    circuit: Circuit,
    terms: np.ndarray,
    roots: np.ndarray,
    iterations: int,
    tolerance: float,
    backend: ChosenBackend,
) -> Descent:
    """L-BFGS from `roots`, on the loss that `terms` gives: (linear, stiffness, target, weight)."""
    if backend == "reference":
        return _by_autograd(circuit, terms, roots, iterations, tolerance)
    found = roots.copy(), np.empty(len(roots)), np.empty(len(circuit.outputs))
    model = circuit.rows, circuit.steps, circuit.slots, circuit.outputs, terms
    return Descent(
        _native.call("fit_latent_classes", *model, iterations, tolerance, *found), *found
    )


def _by_autograd(
    circuit: Circuit, terms: np.ndarray, start: np.ndarray, iterations: int, tolerance: float
) -> Descent:
    import torch

    from ..reference.latent_class_loss import latent_class_loss

    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        roots, lengths = torch.tensor(start, requires_grad=True), np.diff(circuit.rows)
        row_of = torch.tensor(np.arange(len(lengths)).repeat(lengths))
        stages = [torch.tensor(own.T).long() for own in np.split(circuit.steps, circuit.stages)]
        model = row_of, stages, circuit.slots, torch.tensor(circuit.outputs), torch.tensor(terms)

        def evaluate() -> tuple[torch.Tensor, torch.Tensor]:
            loss, values = latent_class_loss(roots, *model)
            (roots.grad,) = torch.autograd.grad(loss, roots)
            return loss.detach(), values.detach()

        if iterations:
            settings: dict = {
                "tolerance_grad": 0,
                "tolerance_change": tolerance,
                "history_size": 12,
            }
            search = torch.optim.LBFGS(
                [roots], max_iter=iterations, line_search_fn="strong_wolfe", **settings
            )
            search.step(lambda: evaluate()[0])
        loss, values = evaluate()
    assert roots.grad is not None
    return Descent(float(loss), roots.detach().numpy(), roots.grad.numpy(), values.numpy())
