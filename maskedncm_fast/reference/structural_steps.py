"""The loss of the structural form of G-ADMG-CL, and Adam steps on it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .operators.acyclicity import acyclicity

_NOISE_FLOOR, _SMOOTHING, _TINY = 0.02, 1e-6, 1e-12
_MOMENTUM, _MEMORY, _EPSILON = 0.9, 0.99, 1e-8


def structural_steps(
    gram: Tensor,
    first: Tensor,
    outputs: Tensor,
    allowed: Tensor,
    sparsity: Tensor,
    prices: Tensor,
    schedule: Tensor,
    done: int,
    state: Tensor,
    history: Tensor,
    penalty: Callable[[Tensor], Tensor] = acyclicity,
    replayed: Callable[..., Callable[[], None]] = lambda step, written: step,
) -> None:
    """Advance `state` and fill `history`. The kernel's file describes the arguments.

    `replayed` may wrap a step, which reads all that varies from tensors, in a CUDA graph.
    """
    with torch.inference_mode(False), torch.enable_grad():
        loss = StructuralLoss(gram, first, outputs, allowed, sparsity, prices.tolist(), penalty)
        value, mean, square = state.clone()
        for part in (value, mean, square):
            part[: len(gram)] *= loss.mask
        numbers = torch.arange(len(schedule), dtype=schedule.dtype, device=state.device) + done + 1
        strides, memories = schedule[:, 0] / (1 - _MOMENTUM**numbers), 1 - _MEMORY**numbers
        factors = torch.stack([strides, memories, schedule[:, 1]], 1).to(state.dtype)
        current, losses = factors.new_zeros(3), history.new_zeros(history.shape[1])

        def step(causal: float) -> None:
            stride, memory, beta = current
            parameters = value.clone().requires_grad_()
            terms = loss(parameters, beta, causal)
            (gradient,) = torch.autograd.grad(terms.sum(), parameters)
            losses[0], losses[1:] = terms.detach().sum(), terms.detach()
            mean.lerp_(gradient, 1 - _MOMENTUM)
            square.lerp_(gradient.square(), 1 - _MEMORY)
            value.sub_(stride * mean / ((square / memory).sqrt() + _EPSILON))

        causals, written = schedule[:, 2].tolist(), [value, mean, square, losses]
        steps = {own: replayed(partial(step, own), lambda: written) for own in set(causals)}
        for index, causal in enumerate(causals):
            current.copy_(factors[index])
            steps[causal]()
            history[index] = losses
        state.copy_(torch.stack([value, mean, square]))


class StructuralLoss:
    """x_j = sum_i features(x_i) W_ij + sum_i L_ji z_{i,j} + sqrt(psi_j) z_j, with all z normal.

    The best Gaussian posterior over z has a closed form, so the ELBO needs only the Gram matrix.
    """

    def __init__(
        self,
        gram: Tensor,
        first: Tensor,
        outputs: Tensor,
        allowed: Tensor,
        sparsity: Tensor,
        prices: list[float],
        penalty: Callable[[Tensor], Tensor] = acyclicity,
    ) -> None:
        self.gram, self.sparsity, self.prices, self.penalty = gram, sparsity, prices, penalty
        self.allowed = allowed.to(gram.dtype)
        variables = torch.eye(len(outputs), dtype=gram.dtype, device=gram.device)
        # One-hot rows: the variable that each feature, and each output, belongs to.
        self.of_feature = variables.repeat_interleave(first.diff(), dim=0)
        self.of_output = variables.repeat_interleave(outputs, dim=0)
        leading = [
            start + k
            for start, count in zip(first.tolist(), outputs.tolist(), strict=False)
            for k in range(count)
        ]
        self.selector = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)[:, leading]
        self.mask = self.of_feature @ self.allowed @ self.of_output.T
        self.other_variables, self.other_outputs = 1 - variables, 1 - self.selector[leading]

    def __call__(self, parameters: Tensor, beta: float | Tensor, causal: float) -> Tensor:
        """The negative ELBO, and the prices of edges, cycles, bows, opposite arcs and entropy."""
        weights = parameters[: len(self.gram)] * self.mask
        loadings = parameters[len(self.gram) : -1] * self.other_outputs
        psi = _NOISE_FLOOR + parameters[-1].exp()

        residual, shared = self.selector - weights, loadings * loadings.T
        scatter = residual.T @ self.gram @ residual
        noise = shared + torch.diag(loadings.square().sum(1) + beta * psi)
        deviance = torch.linalg.solve_ex(noise, scatter).result.trace() + noise.logdet()
        elbo = beta / 2 * deviance + (1 - beta) / 2 * psi.log().sum()

        squares = self.of_feature.T @ weights.square() @ self.of_output
        arcs = (squares + _SMOOTHING).sqrt() * self.allowed
        hidden = self.of_output.T @ shared.abs() @ self.of_output * self.other_variables
        confounding, cycle, bow, asymmetry, entropy = self.prices
        sparsity = (self.sparsity * arcs).sum() + confounding / 2 * hidden.sum()
        if not causal:
            return torch.cat([torch.stack([elbo, sparsity]), elbo.new_zeros(4)])
        structure = [
            cycle * self.penalty(arcs.square()) if cycle else elbo.new_zeros(()),
            bow * (arcs * hidden).sum(),
            asymmetry * (arcs * arcs.T).sum(),
            entropy * (_entropy(arcs) + _entropy(hidden)),
        ]
        return torch.cat([torch.stack([elbo, sparsity]), causal * torch.stack(structure)])


def _entropy(strengths: Tensor) -> Tensor:
    shares = strengths / (strengths.sum() + _TINY)
    return -(shares * (shares + _TINY).log()).sum()
