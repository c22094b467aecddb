"""The bounding methods, by name. Each has a module with `solve(problem, config, search)`."""

import importlib
from dataclasses import asdict, dataclass
from typing import Any

from .._core.config import Config
from .._core.errors import GraphError, InputError, check_choice
from ..inference.members import DagClass
from ..inference.query import Query
from .conclusion import conclude
from .config import AttentionConfig, ExactConfig
from .feedforward.config import FeedForwardConfig, SampledDagsConfig
from .response_types.config import ResponseTypesConfig
from .result import Bounds
from .study import SEARCHES, Problem, Search, Solution

_MOST_GUESSED = 1e-3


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
    "auto": Method(
        ".auto", AttentionConfig, takes_experiments=True, cuda_kernels=("attention_steps",)
    ),
    "exact": Method(".counted.method", ExactConfig, trains_network=False),
    "attention": Method(".attention.method", AttentionConfig, cuda_kernels=("attention_steps",)),
    "feedforward": Method(".feedforward.method", FeedForwardConfig, **_FEEDFORWARD),
    "sampled_dags": Method(".feedforward.sampled_dags", SampledDagsConfig, **_FEEDFORWARD),
    "response_types": Method(
        ".response_types.method",
        ResponseTypesConfig,
        searches=False,
        takes_experiments=True,
        trains_network=False,
        interval_module=".response_types.interval",
    ),
}


@dataclass(frozen=True)
class Solver:
    """A method with its settings, checked."""

    method: str
    search: Search
    config: Any
    gives_way: bool = False  # whether response types take over the queries that need them

    @staticmethod
    def of(method: str, search: Search, config: Any) -> "Solver":
        check_choice("method", method, METHODS)
        check_choice("search", search, SEARCHES)
        if method == "auto" and isinstance(config, ResponseTypesConfig):
            method = "response_types"
        if search != "auto" and not METHODS[method].searches:
            raise InputError(f"method={method!r} has a search of its own. Leave `search` out.")
        if method == "auto" and isinstance(config, ExactConfig):
            config = AttentionConfig(**asdict(config))
        return Solver(
            method, search, METHODS[method].config_class.resolve(config), method == "auto"
        )

    def for_problem(self, problem: Problem) -> "Solver":
        """This one, or that of response types where a class of DAGs cannot answer the query."""
        study = problem.study
        if study.premises is None or self.method == "response_types":
            return self
        need = study.premises.need_for_types(problem.query)
        if not need and not study.premises.has_hidden_causes:
            return self
        given = {
            "search": self.search == "policy",
            "config": self.config != type(self.config)(),
            "retrain": study.resampler and study.resampler.plan.retrain,
        }
        unused = [option for option, is_given in given.items() if is_given]
        if not need and (unused or self.method != "auto" or not _would_guess(problem)):
            return self
        if not self.gives_way:
            raise GraphError(
                f"method={self.method!r} bounds interventions over DAGs alone, but {need}. Leave "
                "`method` out, or pass method='response_types'."
            )
        if unused:
            raise InputError(
                f"This needs method='response_types', because {need}, and `{unused[0]}` is meant "
                "for another method. Leave it out."
            )
        return Solver.of("response_types", "auto", None)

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
                f"method={self.method!r} reads observational rows only. Pass method='auto' or "
                "method='feedforward' to use `experiments`."
            )

    def solve(self, problem: Problem) -> Solution:
        # Imported on use, since the neural methods bring in torch.
        solve = importlib.import_module(METHODS[self.method].module, __package__).solve
        solution: Solution = solve(problem, self.config, self.search)
        return solution

    def bound(self, problem: Problem) -> Bounds:
        found = self.solve(problem)
        # A member's range under hidden causes is no single value, so that method concludes itself.
        return found if isinstance(found, Bounds) else conclude(problem, found, self.config)

    def with_interval(self, result: Bounds, problem: Problem, executor: Any) -> Bounds:
        """The interval is that of the method that ran, which "auto" has chosen by now."""
        module = importlib.import_module(METHODS[result.method].interval_module, __package__)
        resampler = problem.study.resampler
        finished: Bounds = module.with_interval(result, problem, self, resampler, executor)
        return finished


def _would_guess(problem: Problem) -> bool:
    """Whether a class of DAGs would fill in unseen rows, which response types allow for instead.

    Whoever draws hidden causes expects a guaranteed range, whether or not they matter here.
    """
    study, query = problem.study, problem.query
    assert study.premises
    if not study.premises.mixed.needed_variables(query, ()) <= study.counts.states.keys():
        return False
    members = problem.members("auto", ExactConfig.most_parent_sets) or ()
    return any(problem.counted(member).unsupported_mass > _MOST_GUESSED for member in members)
