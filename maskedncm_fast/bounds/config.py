"""The settings of the "exact" and "attention" methods."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from .._core.config import Config
from .._core.errors import InputError, check_choice, check_real, check_whole

_PAPER_POLICY = {"orders": "any", "finalists": 0, "policy_iterations": 150}


@dataclass(frozen=True)
class SearchConfig(Config):
    """How the class is searched. Section C.3 of the masked-NCM paper names the policy's terms."""

    most_parent_sets: int = 1024  # search="auto" enumerates up to this many
    samples: int = 200_000  # draws for a value whose elimination would not fit in memory
    # "members" draws only members of the class. "any" draws any order, and penalises new colliders.
    orders: Literal["members", "any"] = "members"
    policy_iterations: int = 40
    orders_per_iteration: int = 6  # for each of the two bounds
    policy_learning_rate: float = 0.2
    baseline_decay: float = 0.9
    entropy_weight: float = 0.02  # at the start; it falls to zero
    query_weight: float = 1.0
    fit_weight: float = 1.0
    fit_allowance: float = (
        0.05  # the negative log-likelihood, above the counts', that costs nothing
    )
    collider_weight: float = 1.0
    finalists: int = 8  # the best members seen that are refined beside each policy's likeliest

    def __post_init__(self) -> None:
        check_choice("orders", self.orders, ("members", "any"))
        self._check_wholes(
            1, "most_parent_sets", "samples", "policy_iterations", "orders_per_iteration"
        )
        self._check_wholes(0, "finalists")
        self._check_reals("policy_learning_rate", "entropy_weight", "query_weight", "fit_weight")
        self._check_reals("fit_allowance", "collider_weight")
        check_real("baseline_decay", self.baseline_decay, 0, 1)

    def _check_wholes(self, least: int, *names: str) -> None:
        for name in names:
            check_whole(name, getattr(self, name), least)

    def _check_reals(self, *names: str) -> None:
        for name in names:
            check_real(name, getattr(self, name))


@dataclass(frozen=True)
class ExactConfig(SearchConfig):
    """Settings for `method="exact"`."""

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": _PAPER_POLICY}


@dataclass(frozen=True)
class AttentionConfig(SearchConfig):
    """Settings for `method="attention"` and `"auto"`. `AttentionNCM` explains the sizes."""

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            **_PAPER_POLICY,
            "heads": 1,
            "noise_size": 32,
            "noise_width": 32,
            "noise_draws": 4,
            "count_ceiling": None,
            "held_out": 0.0,
        }
    }

    width: int = 32
    blocks: int = 2
    heads: int = 4
    hidden: int = 64
    noise_size: int = 2
    noise_width: int = 4
    noise_draws: int = 1  # averaged in each step's likelihood
    table_draws: int = 4  # averaged in the final conditional tables
    steps: int = 300  # of the first cycle, or more with mini-batches; each further one doubles
    most_steps: int = 10_000
    steps_per_iteration: int = 5  # taken under each iteration's DAGs in the policy search
    # Distinct (variable, parent values) rows in a step. Large models take three for each state.
    batch_rows: int = 512
    learning_rate: float = 0.01
    weight_decay: float = 0.0
    # No row of a conditional table weighs more than this many observations, since an intervention
    # can make a rare row matter as much as a common one. None gives the plain likelihood.
    count_ceiling: float | None = 100.0
    tolerance: float = 0.002  # the error in well-observed probabilities at which training stops
    # The share of rarely seen parent values that is held out, to say when training stops and how
    # far counts are shrunk towards the network. With 0, the network is trained to match the counts.
    held_out: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_wholes(1, "width", "blocks", "heads", "hidden", "noise_size", "noise_width")
        self._check_wholes(1, "noise_draws", "table_draws", "steps", "most_steps")
        self._check_wholes(1, "steps_per_iteration", "batch_rows")
        self._check_reals("learning_rate", "weight_decay", "tolerance")
        check_real("held_out", self.held_out, 0, 0.5)
        if self.count_ceiling is not None:
            check_real("count_ceiling", self.count_ceiling, 1)
        for name in (
            "width",
            "blocks",
            "hidden",
            "noise_size",
            "noise_width",
            "noise_draws",
            "table_draws",
        ):
            check_real(name, getattr(self, name), 1, 4096)
        if self.width % 16 or self.hidden % 16 or self.width % self.heads:
            raise InputError(
                "`width` and `hidden` must be multiples of 16, and `heads` must divide `width`, "
                f"but they are {self.width}, {self.hidden} and {self.heads}."
            )
