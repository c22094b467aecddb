"""Trains the weights of arcs and confounders on a Gram matrix."""

import time
from collections.abc import Iterator

import numpy as np

from ..._core.errors import InputError
from ..._core.run import Run
from ...kernels.structural_steps import structural_steps
from .basis import Blocks
from .config import StructuralConfig
from .constraints import Constraints

TERMS = ("loss", "elbo", "sparsity", "cycle", "bow", "asymmetry", "entropy")
_NOISE_FLOOR = 0.02
_SECONDS_A_CALL = 0.1
_STEPS_A_GRAPH = 500  # on a GPU each call captures a CUDA graph, which many steps must pay for


def schedule(config: StructuralConfig, epochs: int) -> np.ndarray:
    """[epochs, 3]: the learning rate, the KL weight and the causal weight."""
    done = np.arange(epochs) / max(epochs, 1)
    rate = config.learning_rate * np.minimum(1, 5 * (1 - done) + 0.02)
    beta = np.minimum(1, 0.1 + 0.9 * done / config.kl_annealing) if config.kl_annealing else 1.0
    return np.column_stack(np.broadcast_arrays(rate, beta, done >= config.causal_annealing))


class Model:
    """The parameters and Adam's moments. Matrices over variables are [cause, effect]."""

    def __init__(
        self,
        blocks: Blocks,
        allowed: np.ndarray,
        constraints: Constraints,
        config: StructuralConfig,
        random: np.random.Generator,
    ) -> None:
        self._blocks, self._config = blocks, config
        self._allowed = np.ascontiguousarray(allowed)
        self._sparsity = np.ascontiguousarray(
            config.directed_sparsity * ~constraints.required, np.float32
        )
        features, outputs = len(blocks.gram), int(blocks.outputs.sum())
        self._state = np.zeros((3, features + outputs + 1, outputs), dtype=np.float32)
        self._weights, self._loadings = self._state[0, :features], self._state[0, features:-1]
        self._weights[:] = random.normal(0, 0.01, self._weights.shape)
        # A pair whose two loadings are zero gets no gradient, and so no hidden cause.
        owner = blocks.owner[blocks.targets]
        same = (owner[:, None] == owner) & ~np.eye(outputs, dtype=bool)
        free = constraints.linkable[owner][:, owner] | same
        self._loadings[:] = random.normal(0, 0.1, free.shape) * free

    def train(self, run: Run, epochs: int, *, acyclic: bool, singly: bool) -> Iterator[np.ndarray]:
        """Yields the losses of a few epochs at a time. `acyclic`: no allowed arcs form a cycle."""
        config, blocks = self._config, self._blocks
        cycle = 0.0 if acyclic else config.cycle
        prices = [config.bidirected_sparsity, cycle, config.bow, config.asymmetry, config.entropy]
        problem = (blocks.gram.astype(np.float32), blocks.first, blocks.outputs, self._allowed)
        fixed = (*problem, self._sparsity, np.array(prices, dtype=float))
        plan, done = schedule(config, epochs), 0
        batch = 1 if singly or run.device == "cpu" else _STEPS_A_GRAPH
        while done < epochs:
            steps = plan[done : done + batch]
            losses, started = np.empty((len(steps), len(TERMS))), time.perf_counter()
            structural_steps(*fixed, steps, done, self._state, losses, run)
            if not (np.isfinite(losses).all() and np.isfinite(self._state).all()):
                raise InputError(
                    f"Training diverged by epoch {done + len(steps):,}, so there is no graph. "
                    f"Lower `learning_rate` from {config.learning_rate:g}, or the loss weights."
                )
            done += len(steps)
            # The batch only sets how often Python gets a turn: it does not change the result.
            if not singly and time.perf_counter() - started < _SECONDS_A_CALL / 4:
                batch *= 4
            yield losses

    def directed(self) -> np.ndarray:
        return self._blocks.arc_norms(self._weights.astype(float))

    def bidirected(self) -> np.ndarray:
        """The correlation that hidden causes give each pair's residuals."""
        loadings = self._loadings.astype(float)
        scale = np.sqrt((loadings**2).sum(axis=1) + _NOISE_FLOOR + np.exp(self._state[0, -1]))
        return self._blocks.pair_norms(loadings * loadings.T / np.outer(scale, scale))
