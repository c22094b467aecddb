"""The bounding methods, by name. Each has a module with `solve(problem, config, search)`."""

import importlib
from dataclasses import asdict, dataclass
from typing import Any

from .._core.config import Config
from .._core.errors import InputError, check_choice
from ..inference.members import DagClass
from ..inference.query import Query
from .conclusion import conclude
from .config import AttentionConfig, ExactConfig
from .feedforward.config import FeedForwardConfig, SampledDagsConfig
from .result import Bounds
from .study import SEARCHES, Problem, Search, Solution


@dataclass(frozen=True)
class Method:
    module: str  # which has its `solve`
    config_class: type[Config]
    searches: bool = True  # whether it takes `search`
    takes_experiments: bool = False
    models_targets: bool = False  # whether it fits the causes of the intervened variables too
    cuda_kernels: tuple[str, ...] = ()  # what it may run on a GPU
    trains_network: bool = True
    # The module with its `with_interval(result, problem, solver, resampler, executor)`.
    interval_module: str = ".intervals.resampling"


_FEEDFORWARD: dict[str, Any] = {
    "searches": False,
    "takes_experiments": True,
    "models_targets": True,
    "cuda_kernels": ("synchronous_valuation", "mmd", "acyclicity"),
}
METHODS = {
    "auto": Method(".auto", AttentionConfig, cuda_kernels=("masked_attention",)),
    "exact": Method(".counted.method", ExactConfig, trains_network=False),
    "attention": Method(".attention.method", AttentionConfig, cuda_kernels=("masked_attention",)),
    "feedforward": Method(".feedforward.method", FeedForwardConfig, **_FEEDFORWARD),
    "sampled_dags": Method(".feedforward.sampled_dags", SampledDagsConfig, **_FEEDFORWARD),
}


@dataclass(frozen=True)
class Solver:
    """A method with its settings, checked."""

    method: str
    search: Search
    config: Any

    @staticmethod
    def of(method: str, search: Search, config: Any) -> "Solver":
        check_choice("method", method, METHODS)
        check_choice("search", search, SEARCHES)
        if search != "auto" and not METHODS[method].searches:
            raise InputError(f"method={method!r} has a search of its own. Leave `search` out.")
        if method == "auto" and isinstance(config, ExactConfig):
            config = AttentionConfig(**asdict(config))
        return Solver(method, search, METHODS[method].config_class.resolve(config))

    @property
    def leaves_the_class(self) -> bool:
        """Whether it asks for counts of families that no member has."""
        return getattr(self.config, "orders", None) == "any"

    @property
    def cuda_kernels(self) -> tuple[str, ...]:
        return METHODS[self.method].cuda_kernels

    @property
    def trains_network(self) -> bool:
        return METHODS[self.method].trains_network

    def needed_variables(self, dag_class: DagClass, query: Query) -> set[str]:
        if METHODS[self.method].models_targets:
            return set(dag_class.pdag.names_of(dag_class.scope(query)))
        return dag_class.needed_variables(query)

    def check_experiments(self, experiments: Any) -> None:
        if experiments is not None and not METHODS[self.method].takes_experiments:
            raise InputError(
                f"method={self.method!r} reads observational rows only. Pass method='feedforward' "
                "to use `experiments`."
            )

    def solve(self, problem: Problem) -> Solution:
        # Imported on use, since the neural methods bring in torch.
        solve = importlib.import_module(METHODS[self.method].module, __package__).solve
        solution: Solution = solve(problem, self.config, self.search)
        return solution

    def bound(self, problem: Problem) -> Bounds:
        return conclude(problem, self.solve(problem), self.config)

    def with_interval(self, result: Bounds, problem: Problem, executor: Any) -> Bounds:
        """The interval is that of the method that ran, which "auto" has chosen by now."""
        module = importlib.import_module(METHODS[result.method].interval_module, __package__)
        resampler = problem.study.resampler
        finished: Bounds = module.with_interval(result, problem, self, resampler, executor)
        return finished
