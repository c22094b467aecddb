"""Trains a `DualLatentVAE`. Both backends see the same batches, noise and dropout masks."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._core.backend import ChosenBackend
from ..._core.errors import InputError, WarningLog
from ..._core.progress import progress_bar
from ..._core.run import Run
from ..._core.torch_modes import plain_torch
from ...kernels.cuda_graphs import ReplayedStep, optimiser_state
from ...kernels.dual_latent_steps import AdamSteps, dual_latent_steps
from ...reference.random import random_uniforms
from .config import PaperConfig
from .loss import LOSS_TERMS, dual_latent_loss
from .network import HIDDEN_WIDTHS, DualLatentVAE

# The rows, and the cube of the latent size times the steps, between returns to Python.
_ROWS_PER_CALL = 8192
_EXPONENTIAL_WORK_PER_CALL = 2**28


@dataclass(eq=False)
class VaeTrainer:
    """Takes Adam steps on `model`, over float32 standardised `data` held on the CPU."""

    model: DualLatentVAE
    data: Tensor
    config: PaperConfig
    seed: int

    def __post_init__(self) -> None:
        self.steps = 0
        self._random = np.random.default_rng(self.seed)
        self._generator = torch.Generator().manual_seed(int(self._random.integers(2**63)))

    def epoch(self, number: int, advance: Callable[[int], object]) -> dict[str, float]:
        """One pass over the rows. Returns the mean of each loss term, and the schedules' values."""
        config, latent = self.config, self.model.latent_size
        kl_weight, causal_weight = config.kl_weight_at(number), config.causal_weight_at(number)
        steps_per_call = min(
            _ROWS_PER_CALL // config.batch_size, _EXPONENTIAL_WORK_PER_CALL // latent**3
        )
        order = torch.from_numpy(self._random.permutation(len(self.data)))
        sums = np.zeros(len(LOSS_TERMS))
        for rows in order.split(min(config.batch_size * max(steps_per_call, 1), len(order))):
            steps = math.ceil(len(rows) / config.batch_size)
            rates = [config.learning_rate_at(self.steps + step) for step in range(steps)]
            shape = (len(rows), 2 * latent)
            noise = torch.randn(shape, generator=self._generator, dtype=torch.float32, device="cpu")
            sums += self.take_steps(AdamSteps(rows, noise, rates, kl_weight, causal_weight))
            self.steps += steps
            advance(steps)
        return {
            **dict(zip(LOSS_TERMS, (sums / len(order)).tolist(), strict=True)),
            "kl_weight": kl_weight,
            "causal_weight": causal_weight,
            "learning_rate": rates[-1],
        }

    def take_steps(self, steps: AdamSteps) -> np.ndarray:
        """Returns each loss term, summed over the rows."""
        raise NotImplementedError

    def update_model(self) -> None:
        """Bring `model` up to date with the steps taken."""


@dataclass(eq=False)
class TorchVaeTrainer(VaeTrainer):
    """The reference, and the way to train on a GPU, where its steps replay as CUDA graphs."""

    backend: ChosenBackend

    def __post_init__(self) -> None:
        super().__post_init__()
        like = self.model.directed.detach()
        self._rate, self._kl_weight, self._causal_weight = (like.new_zeros(()) for _ in range(3))
        self._sums = like.new_zeros(len(LOSS_TERMS), dtype=torch.float64)
        self._optimiser = torch.optim.Adam(
            self.model.parameters(), self._rate, fused=True, capturable=like.is_cuda
        )
        # A graph has one shape and one loss, so each kind of step has its own, with its own input.
        self._kinds: dict[tuple[int, bool], tuple[Tensor, ReplayedStep]] = {}

    @torch.enable_grad()
    def take_steps(self, steps: AdamSteps) -> np.ndarray:
        rows, noise, rates, kl_weight, causal_weight = steps
        size = min(self.config.batch_size, len(rows))
        counts = list(enumerate(map(len, rows.split(size)), self.steps))
        masks = [
            torch.cat([self._kept(step, layer, n) for step, n in counts]) for layer in range(4)
        ]
        # Everything goes to the device before the first step, so that no step waits for the host.
        inputs = torch.cat([self.data[rows], noise, *masks], 1).to(self._sums.device)
        self._sums.zero_()
        self._kl_weight.fill_(kl_weight)
        self._causal_weight.fill_(causal_weight)
        for rate, batch in zip(rates, inputs.split(size), strict=True):
            kind = len(batch), bool(causal_weight)
            if kind not in self._kinds:
                self._kinds[kind] = self._new_kind(torch.empty_like(batch), bool(causal_weight))
            place, replayed = self._kinds[kind]
            place.copy_(batch)
            self._rate.fill_(rate)
            replayed()
        return self._sums.cpu().numpy().copy()

    def _new_kind(self, place: Tensor, is_causal: bool) -> tuple[Tensor, ReplayedStep]:
        # In a cycle of references, a graph could be freed during another's capture, and break it.
        own = weakref.proxy(self)
        step = ReplayedStep(lambda: own._step(place, is_causal), lambda: own._state(), place.device)
        return place, step

    def _step(self, inputs: Tensor, is_causal: bool) -> None:
        model = self.model
        x, draws, *kept = inputs.split([model.variables, 2 * model.latent_size, *HIDDEN_WIDTHS], 1)
        terms = dual_latent_loss(
            model,
            x,
            model(x, noise=draws, kept=kept),
            kl_weight=self._kl_weight,
            causal_weight=0,
            weights=self.config.graph_weights(),
            backend=self.backend,
        )
        if is_causal:
            terms["loss"] = terms["loss"] + self._causal_weight * terms["causal"]
        terms["loss"].backward()
        self._optimiser.step()
        self._optimiser.zero_grad()
        self._sums += len(x) * torch.stack([terms[name].detach() for name in LOSS_TERMS])

    def _state(self) -> list[Tensor]:
        return [self._sums, *optimiser_state(self._optimiser)]

    def _kept(self, step: int, layer: int, rows: int) -> Tensor:
        counters = np.arange(rows * HIDDEN_WIDTHS[layer], dtype=np.uint32)
        uniforms = random_uniforms(self.seed, 4 * step + layer, counters)
        return torch.from_numpy(uniforms >= np.float32(self.model.dropout)).view(rows, -1)


class NativeVaeTrainer(VaeTrainer):
    """Whole steps in one kernel, on a flat copy of the parameters."""

    def __post_init__(self) -> None:
        super().__post_init__()
        model = self.model
        layers = [*model.encoder.parameters(), *model.decoder.parameters()]
        self._parts = [part.detach() for part in (*layers, model.directed.T, model.bidirected.T)]
        self._flat = torch.cat([part.flatten() for part in self._parts])
        self._moments = self._flat.new_zeros(2, len(self._flat))
        self._graph_weights = np.array(astuple(self.config.graph_weights()), dtype=float)

    def take_steps(self, steps: AdamSteps) -> np.ndarray:
        sums = np.zeros(len(LOSS_TERMS))
        dual_latent_steps(
            self.data,
            steps,
            visible=self.model.visible,
            latent_size=self.model.latent_size,
            batch_size=self.config.batch_size,
            dropout=self.model.dropout,
            graph_weights=self._graph_weights,
            seed=self.seed,
            steps_done=self.steps,
            parameters=self._flat,
            moments=self._moments,
            sums=sums,
        )
        return sums

    def update_model(self) -> None:
        pieces = self._flat.split([part.numel() for part in self._parts])
        for part, piece in zip(self._parts, pieces, strict=True):
            part.copy_(piece.view(part.shape))


def build_vae(
    variables: int,
    config: PaperConfig,
    run: Run,
    warnings: WarningLog,
    withheld: Sequence[int] = (),
) -> DualLatentVAE:
    if config.causal_weight_at(config.epochs) == 0:
        warnings.add(
            f"Training ends at epoch {config.epochs}, so the causal loss never applies. Lower "
            f"`transition_epoch` from {config.transition_epoch}, or raise `epochs`."
        )
    latent_size = config.latent_size or max(24, variables)
    with plain_torch(run.device):
        model = DualLatentVAE(
            variables, latent_size, dropout=config.dropout, withheld=withheld, seed=run.seed
        )
        return model.to(run.device, torch.float32)


def train_vae(
    model: DualLatentVAE,
    data: Tensor,
    config: PaperConfig,
    run: Run,
    after_epoch: Callable[[int, dict[str, float]], object] | None = None,
) -> pd.DataFrame:
    """Train `model` on its own device and leave it in evaluation mode. Returns the history."""
    trainer: VaeTrainer
    if run.backend == "native" and model.directed.is_cpu:
        trainer = NativeVaeTrainer(model, data, config, run.seed)
    else:
        with plain_torch(model.directed.device):
            trainer = TorchVaeTrainer(model, data, config, run.seed, run.backend)
    steps = config.epochs * math.ceil(len(data) / config.batch_size)
    history = []
    with progress_bar("Training the VAE", steps, run.progress) as bar:
        for number in range(1, config.epochs + 1):
            with plain_torch(model.directed.device):
                history.append(trainer.epoch(number, bar.update))
            if not math.isfinite(history[-1]["loss"]):
                raise _diverged(number, config)
            if after_epoch:
                trainer.update_model()
                after_epoch(number, dict(history[-1]))
    trainer.update_model()
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise _diverged(config.epochs, config)
    model.eval()
    table = pd.DataFrame(history)
    table.insert(0, "epoch", np.arange(1, len(table) + 1))
    return table


def _diverged(epoch: int, config: PaperConfig) -> InputError:
    return InputError(
        f"Training diverged in epoch {epoch}. Lower `learning_rate` from {config.learning_rate:g}, "
        "transform any column with extreme outliers, or use the default method."
    )
