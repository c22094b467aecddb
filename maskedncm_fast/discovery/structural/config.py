"""The settings of the structural method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ..._core.config import Config
from ..._core.errors import InputError, check_real, check_whole


@dataclass(frozen=True)
class StructuralConfig(Config):
    """Settings of `discover(method="structural")`. Gains are log-likelihood per row."""

    basis_functions: int = 8  # for each continuous column; 1 makes every effect linear
    epochs: int = 1500  # before the order is known
    ordered_epochs: int = 600
    learning_rate: float = 0.03
    kl_annealing: float = 0.1  # the share of epochs over which the KL weight rises to 1
    causal_annealing: float = 0.3  # the share of epochs before the causal loss turns on
    directed_sparsity: float = 0.2  # training keeps no arc with an effect much under this
    bidirected_sparsity: float = 0.02
    cycle: float = 100.0
    bow: float = 0.2
    asymmetry: float = 0.05
    entropy: float = 0.001
    order_search: bool = True
    refine: bool = True
    least_gain: float = 0.003  # of an arc, beyond what chance would give it
    least_dependence: float = 0.003  # of a confounded pair's residuals, as a squared correlation
    false_edge_rate: float = 0.02

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "sensitive": {"directed_sparsity": 0.1, "least_gain": 0.0, "least_dependence": 0.0},
        "strict": {"least_gain": 0.02, "least_dependence": 0.03, "false_edge_rate": 0.001},
    }

    def __post_init__(self) -> None:
        if check_whole("basis_functions", self.basis_functions, 1) > 32:
            raise InputError(f"`basis_functions` must be 32 or fewer, not {self.basis_functions}.")
        for name in ("epochs", "ordered_epochs"):
            if check_whole(name, getattr(self, name), 1) > 10**7:
                raise InputError(f"`{name}` must be 10**7 or fewer, not {getattr(self, name)}.")
        for name in ("kl_annealing", "causal_annealing", "least_dependence"):
            check_real(name, getattr(self, name), 0, 1)
        check_real("false_edge_rate", self.false_edge_rate, 1e-12, 0.5)
        check_real("learning_rate", self.learning_rate, 1e-12)
        prices = ("directed_sparsity", "bidirected_sparsity", "cycle", "bow", "asymmetry")
        for name in (*prices, "entropy", "least_gain"):
            check_real(name, getattr(self, name))
        for name in ("order_search", "refine"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"`{name}` must be True or False, not {getattr(self, name)!r}.")
