"""The settings of G-ADMG-CL as published."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ..._core.config import Config
from ..._core.errors import InputError, check_choice, check_real, check_whole
from .. import schedules
from .loss import MIXED_GRAPH_TERMS, MixedGraphWeights

_ER_12_50_10 = {
    "epochs": 2000,
    "decay_steps": 64,
    "decay_rate": 0.98,
    "kl_end_epoch": 800,
    "latent_size": 36,
    "cycle": 5.0,
    "directed_entropy": 0.001,
    "bidirected_entropy": 0.001,
    "symmetry": 1.75,
    "bidirected_sparsity": 0.001,
    "transition_epoch": 1000,
}


@dataclass(frozen=True)
class PaperConfig(Config):
    """The defaults are Table 9's for FC, on Appendix G's short schedule of 150 epochs.

    The presets "fc", "er_4_6_4" and "er_12_50_10" are Table 9, "ihdp" is section 5.3,
    "linear_annealing" is Appendix F, and "sachs" is Appendix G.
    """

    epochs: int = 150
    batch_size: int = 128
    latent_size: int | None = None  # of each space; None is 24, or the number of columns if more
    dropout: float = 0.1

    learning_rate: float = 0.001
    decay: str = "exponential"  # or "cosine"
    decay_steps: int = 1000
    decay_rate: float = 0.9  # exponential decay only
    minimum_learning_rate: float = 1e-5  # cosine decay only

    kl_weight: float = 1.5
    kl_end_epoch: int = 50
    annealing: str = "hard"  # or "linear"
    transition_epoch: int = 50
    linear_start_epoch: int = 0

    # The weights of Equation 6. Inheriting them would move every positional argument.
    cycle: float = MixedGraphWeights.cycle
    bow: float = MixedGraphWeights.bow
    directed_entropy: float = MixedGraphWeights.directed_entropy
    bidirected_entropy: float = MixedGraphWeights.bidirected_entropy
    asymmetry: float = MixedGraphWeights.asymmetry
    symmetry: float = MixedGraphWeights.symmetry
    directed_sparsity: float = MixedGraphWeights.directed_sparsity
    bidirected_sparsity: float = MixedGraphWeights.bidirected_sparsity

    # Algorithm 4's η and τ, or one fixed cut for both matrices in its place.
    spread_threshold: float = 3.0
    threshold_scale: float = 0.3
    threshold: float | None = None

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "fc": {"epochs": 5000, "transition_epoch": 150},
        "er_4_6_4": {
            "epochs": 3000,
            "decay": "cosine",
            "kl_end_epoch": 100,
            "cycle": 7.0,
            "directed_entropy": 0.001,
            "symmetry": 1.5,
            "bidirected_sparsity": 0.001,
            "transition_epoch": 150,
        },
        "er_12_50_10": _ER_12_50_10,
        "linear_annealing": {
            **_ER_12_50_10,
            "annealing": "linear",
            "linear_start_epoch": 500,
            "transition_epoch": 1500,
        },
        "ihdp": {
            "epochs": 5000,
            "kl_end_epoch": 20,
            "latent_size": 50,
            "directed_entropy": 0.01,
            "bidirected_entropy": 0.001,
            "symmetry": 4.75,
            "directed_sparsity": 0.0,
            "bidirected_sparsity": 0.0,
            "transition_epoch": 1000,
        },
        "sachs": {"bidirected_sparsity": 0.1},
    }

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "decay_steps"):
            check_whole(name, getattr(self, name), 1)
        for name in ("kl_end_epoch", "transition_epoch", "linear_start_epoch"):
            check_whole(name, getattr(self, name))
        for name in ("learning_rate", "minimum_learning_rate", "kl_weight", "spread_threshold"):
            check_real(name, getattr(self, name))
        for name in ("decay_rate", "threshold_scale"):
            check_real(name, getattr(self, name), 0, 1)
        check_real("dropout", self.dropout, 0, 0.99)
        if self.latent_size is not None and check_whole("latent_size", self.latent_size, 1) > 4096:
            raise InputError(f"`latent_size` must be 4,096 or less, not {self.latent_size:,}.")
        if self.threshold is not None:
            check_real("threshold", self.threshold)
        check_choice("decay", self.decay, ("exponential", "cosine"))
        check_choice("annealing", self.annealing, ("hard", "linear"))
        self.graph_weights()
        self.causal_weight_at(1)

    def graph_weights(self) -> MixedGraphWeights:
        return MixedGraphWeights(**{name: getattr(self, name) for name in MIXED_GRAPH_TERMS})

    def kl_weight_at(self, epoch: int) -> float:
        return schedules.kl_annealing(epoch, end=self.kl_end_epoch, final=self.kl_weight)

    def causal_weight_at(self, epoch: int) -> float:
        return schedules.causal_annealing(
            epoch,
            transition=self.transition_epoch,
            mode=self.annealing,
            start=self.linear_start_epoch,
        )

    def learning_rate_at(self, step: int) -> float:
        initial, steps = self.learning_rate, self.decay_steps
        if self.decay == "cosine":
            minimum = self.minimum_learning_rate
            return schedules.cosine_decay(step, initial=initial, decay_steps=steps, minimum=minimum)
        rate = self.decay_rate
        return schedules.exponential_decay(
            step, initial=initial, decay_steps=steps, decay_rate=rate
        )
