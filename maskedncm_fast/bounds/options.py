"""The keywords of `bound`, checked once for any number of queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from .._core.backend import Backend
from .._core.config import Config
from .._core.errors import InputError, suggestion
from .._core.run import Run
from .._core.tasks import check_executor
from ..data.options import Missing, TableOptions
from ..discovery.cpdag.config import CpdagConfig
from ..graphs.draft import Names
from ..graphs.job_input import settled_names
from ..graphs.knowledge import Knowledge, as_knowledge
from ..kernels.choice import choose_run
from .intervals.plan import ResamplingPlan
from .methods import Solver
from .response_types.assumptions import Assumptions
from .study import Search


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundOptions:
    """`bound` explains each keyword. The fields after them are worked out from them."""

    method: str = "auto"
    search: Search = "auto"
    config: Config | str | None = None
    knowledge: Any = None
    learning: CpdagConfig | str | None = None
    columns: Sequence[Any] | None = None
    confidence: float | None = None
    resamples: int | None = None
    relearn: bool = False
    retrain: bool = False
    sampling_weights: Any = None
    cluster: Any = None
    names: Names = None
    convention: str | None = None
    weights: Any = None
    missing: Missing = "error"
    na_values: Any = None
    bins: Any = None
    vectors: Mapping[str, Sequence[str]] | None = None
    experiments: Sequence[tuple[Mapping[str, Any], Any]] | None = None
    monotone: Any = None
    confounding: float | None = None
    executor: Any = None
    backend: Backend = "auto"
    device: Any = "auto"
    seed: int = 0
    progress: bool | None = None

    solver: Solver = field(init=False)
    run: Run = field(init=False)
    reading: TableOptions = field(init=False)
    resampling: ResamplingPlan | None = field(init=False)
    known: Knowledge | None = field(init=False)
    assumptions: Assumptions = field(init=False)
    learning_config: CpdagConfig = field(init=False)

    def __post_init__(self) -> None:
        solver = Solver.of(self.method, self.search, self.config)
        solver.check_experiments(self.experiments)
        check_executor(self.executor)
        names = settled_names(self.names)
        vars(self).update(  # as the class is frozen
            solver=solver,
            run=choose_run(
                self.backend, self.device, self.seed, self.progress, solver.cuda_kernels
            ),
            names=names,
            reading=TableOptions(
                names=names,
                weights=self.weights,
                missing=self.missing,
                na_values=self.na_values,
                bins=self.bins,
                sampling_weights=self.sampling_weights,
                cluster=self.cluster,
            ),
            resampling=ResamplingPlan.of(
                self.confidence, self.resamples, self.relearn, self.retrain, self.cluster
            ),
            known=as_knowledge(self.knowledge),
            assumptions=Assumptions.of(self.monotone, self.confounding),
            learning_config=CpdagConfig.resolve(self.learning),
        )
        if self.experiments is not None and self.resampling:
            raise InputError("`confidence` resamples one table. Leave it or `experiments` out.")
        if self.retrain and not solver.trains_network:
            raise InputError(f"method={solver.method!r} trains no network. Leave `retrain` out.")

    @classmethod
    def given_to(cls, job: str, **keywords: Any) -> "BoundOptions":
        """For a job that takes any of `bound`'s keywords."""
        known = [option.name for option in fields(cls) if option.init]
        if unknown := sorted(keywords.keys() - known):
            hint = suggestion(unknown[0], known)
            raise InputError(f"`{job}` has no option {unknown[0]!r}. {hint}")
        return cls(**keywords)
