"""The settings of the two methods that train feed-forward networks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ..._core.config import Config
from ..._core.errors import InputError, check_choice, check_real, check_whole

# Table 1 of "Neural Causal Models Under Markov Equivalence". Its 50 epochs of refinement are 500
# batches of its 10,000 rows, or 5,000 batches of its 100,000.
_PAPER_NETWORK = {
    "loss": "mmd",
    "hidden_width": 128,
    "noise_width": 1,
    "batch_size": 1000,
    "learning_rate": 4e-3,
}
_PAPER_SEARCH = {
    **_PAPER_NETWORK,
    "warm_up_steps": 0,
    "steps": 1000,
    "refinement_steps": 500,
    "restarts": 1,
    "query_samples": 1000,
    "query_weights": (1e-2, 1e-4),
}


@dataclass(frozen=True)
class NetworkConfig(Config):
    """How the networks are built and fitted.

    With the "likelihood" loss, a network gives each variable's distribution and is fitted to family
    counts. With "mmd" it is the paper's function of `noise_width` uniform inputs.
    """

    loss: str = "likelihood"
    hidden_width: int = 32
    hidden_layers: int = 2
    noise_width: int = 1
    batch_size: int = 256
    learning_rate: float = 0.01
    # The likelihood's last fit stops at this KL divergence, a typical error of 0.002 at most.
    tolerance: float = 1e-5

    def __post_init__(self) -> None:
        check_choice("loss", self.loss, ("likelihood", "mmd"))
        for name in ("hidden_width", "hidden_layers", "noise_width"):
            check_whole(name, getattr(self, name), 1)
        check_whole("batch_size", self.batch_size, 2)
        check_real("learning_rate", self.learning_rate, 0, 1)
        check_real("tolerance", self.tolerance)


@dataclass(frozen=True)
class FeedForwardConfig(NetworkConfig):
    """Algorithm 1. The presets "paper" and "paper_8d" are the two columns of its Table 1."""

    warm_up_steps: int = 60  # of the weights alone, before the masks move
    steps: int = 60  # each of one weight phase and one mask phase
    refinement_steps: int = 500
    restarts: int = 4  # soft masks for each bound
    query_samples: int = 128
    mask_learning_rate: float = 0.1
    query_weights: tuple[float, float] = (10.0, 0.1)  # at the first step and the last
    acyclicity_weight: float = 0.1
    collider_weight: float = 0.1

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": _PAPER_SEARCH,
        "paper_8d": {**_PAPER_SEARCH, "noise_width": 8, "refinement_steps": 5000},
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("warm_up_steps", "steps", "refinement_steps"):
            check_whole(name, getattr(self, name))
        for name in ("restarts", "query_samples"):
            check_whole(name, getattr(self, name), 1)
        for name in ("mask_learning_rate", "acyclicity_weight", "collider_weight"):
            check_real(name, getattr(self, name))
        if not isinstance(self.query_weights, tuple | list) or len(self.query_weights) != 2:
            raise InputError(
                f"`query_weights` must be a pair, for the first step and the last, not "
                f"{self.query_weights!r}."
            )
        weights = tuple(check_real("query_weights", w, 1e-12, 1e12) for w in self.query_weights)
        object.__setattr__(self, "query_weights", weights)


@dataclass(frozen=True)
class SampledDagsConfig(NetworkConfig):
    """The paper's baseline, which draws 3 DAGs for its small graphs and 5 for Barley."""

    dags: int = 5
    steps: int = 400

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**_PAPER_NETWORK, "dags": 3, "steps": 1000},
        "paper_8d": {**_PAPER_NETWORK, "dags": 3, "steps": 1000, "noise_width": 8},
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("dags", self.dags, 1)
        check_whole("steps", self.steps)
