"""Discrete data sets, with the true bounds of a query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from .._core.backend import ChosenBackend
from .._core.errors import InputError, WarningLog
from .._core.progress import progress_bar
from ..graphs.graph import Graph
from ..graphs.network import Network
from ..inference.causal_model import CausalModel
from ..inference.coded_query import CodedQuery, code_query
from ..inference.elimination import marginal
from ..inference.evaluation import estimate
from ..inference.mechanisms import Dag, Family, TableMechanisms, normalised
from ..inference.members import DagClass, Member
from ..inference.query import Query
from ..inference.sampling import ancestral_order
from .regional import regional_tables
from .result import Truth
from .weighting import weighted_values, weighted_variables

_MOST_PARENT_SETS = 4096
_LEAST_SUPPORT = 0.02
LEAST_GAP = 1e-9  # a narrower one is rounding, which must not decide between draws


@dataclass(frozen=True)
class Scenario:
    """A class, the member that generates the data, and the query whose bounds are wanted."""

    most_draws: ClassVar[int] = 1000
    dag_class: DagClass
    dag: Dag
    query: Query | None

    @staticmethod
    def of(graph: Graph, query: Query | None) -> "Scenario":
        """A DAG is hidden in its equivalence class. Any other graph is the class itself."""
        drawn = DagClass(graph)
        dag_class = drawn if graph.undirected else DagClass(graph.cpdag())
        if query:
            dag_class.check(query)
        return Scenario(dag_class, drawn.one_member, query)

    @property
    def graph(self) -> Graph:
        """The one that a method is given."""
        return self.dag_class.graph

    @property
    def hidden(self) -> set[str]:
        return set()

    def members(self) -> list[Member]:
        assert self.query
        if (members := self.dag_class.members(self.query, _MOST_PARENT_SETS)) is None:
            raise InputError(
                f"The true bounds of {self.query} need over {_MOST_PARENT_SETS:,} parent sets. "
                "Leave `query` out, or ask about a variable with fewer undirected edges."
            )
        return members

    def model(
        self,
        tables: Mapping[Family, np.ndarray],
        states: Mapping[str, pd.Index],
        backend: ChosenBackend,
    ) -> CausalModel:
        mechanisms = ImpliedMechanisms(tables, self.dag, backend)
        return CausalModel(self.dag_class.graph.nodes, self.dag, states, mechanisms, {})

    def truth(self, model: CausalModel, seed: int, warnings: WarningLog) -> Truth:
        arcs = [(parent, child) for child, parents in self.dag.items() for parent in parents]
        truth = Truth(Graph(model.nodes, arcs))
        if not self.query:
            return truth
        coded = code_query(self.query, model.states)
        lower, upper = self.true_range(coded, model, seed)
        value = estimate(coded, self.dag, model.mechanisms, seed).value
        return replace(truth, query=str(self.query), lower=lower, upper=upper, value=value)

    def true_range(self, coded: CodedQuery, model: CausalModel, seed: int) -> tuple[float, float]:
        values = [estimate(coded, m.dag, model.mechanisms, seed).value for m in self.members()]
        return min(values), max(values)

    def merit(self, model: CausalModel, seed: int) -> tuple[bool, float]:
        """Whether the model's data would support the query, and how far apart its bounds are."""
        assert self.query
        coded = code_query(self.query, model.states)
        return _is_supported(coded, model), self.gap(coded, model, seed)

    def gap(self, coded: CodedQuery, model: CausalModel, seed: int) -> float:
        """The width of `true_range`, from a single elimination where that is enough."""
        members, implied, values = self.members(), model.mechanisms, None
        assert isinstance(implied, ImpliedMechanisms)
        names = weighted_variables(coded, members, implied.sizes)
        if names and (joint := implied.distribution(names)) is not None:
            values = weighted_values(coded, members, names, joint)
        gap = float(np.ptp(self.true_range(coded, model, seed) if values is None else values))
        return gap if gap >= LEAST_GAP else 0.0


def regional_model(
    scenario: Scenario,
    sizes: Mapping[str, int],
    min_gap: float,
    seed: int,
    backend: ChosenBackend,
    progress: bool | None,
    warnings: WarningLog,
) -> CausalModel:
    """The first draw whose query is supported, with true bounds at least `min_gap` apart."""
    rng = np.random.default_rng([seed, 4])
    labels = {n: pd.Index(np.arange(n, dtype=np.min_scalar_type(-n))) for n in set(sizes.values())}
    states = {name: labels[size] for name, size in sizes.items()}

    def draw() -> CausalModel:
        return scenario.model(regional_tables(scenario.dag, sizes, rng), states, backend)

    if not scenario.query:
        return draw()
    best, best_merit, widest = draw(), (False, -1.0), 0.0
    with progress_bar("Drawing models", None, progress, "model") as bar:
        for attempt in range(1, scenario.most_draws + 1):
            model = draw()
            merit = _, gap = scenario.merit(model, seed)
            if merit >= (True, min_gap):
                return model
            if merit > best_merit:
                best, best_merit = model, merit
            widest = max(widest, gap)
            # Some queries are identified in the class, and no draw will ever give them a gap.
            if best_merit[0] and widest == 0 and attempt >= 5:
                break
            bar.update()
    is_supported, gap = best_merit
    warnings.add(
        f"No model drawn had true bounds {min_gap:g} apart. The best, whose gap is {gap:.3f}, was "
        "kept. Lower `min_gap`, or ask another query."
        if is_supported
        else "In every model drawn, some values of a target's parents all but rule out its state, "
        "so the data may not support the query. Use fewer states."
    )
    return best


def network_model(scenario: Scenario, network: Network, backend: ChosenBackend) -> CausalModel:
    """A published network, with its own states and tables."""
    tables = {}
    for child, parents in scenario.dag.items():
        axes = [network.parents[child].index(parent) for parent in parents]
        table = network.tables[child].transpose(*axes, len(axes))
        tables[child, parents] = table.reshape(-1, table.shape[-1])
    states = {
        name: pd.CategoricalIndex(labels, categories=labels)
        for name, labels in network.states.items()
    }
    return scenario.model(tables, states, backend)


def _is_supported(coded: CodedQuery, model: CausalModel) -> bool:
    """Whether each target takes its state now and then, whatever its parents are."""
    assert isinstance(model.mechanisms, ImpliedMechanisms)
    for target, state in (setting for term in coded for setting in term.do.items()):
        family = target, model.parents[target]
        table = model.mechanisms.table(family)
        scarce = table[:, state] < _LEAST_SUPPORT * 2 / table.shape[1]
        # Vectors have so many values that some are always scarce, but most of those never occur.
        has_vector = any(model.mechanisms.sizes[p] > table.shape[1] for p in family[1])
        if scarce.any() and (not has_vector or model.mechanisms.joint(family)[scarce].sum() > 1e-3):
            return False
    return True


class ImpliedMechanisms(TableMechanisms):
    """One DAG's tables, and those that its distribution implies for any other member."""

    def __init__(
        self, tables: Mapping[Family, np.ndarray], dag: Dag, backend: ChosenBackend
    ) -> None:
        super().__init__(tables, backend)
        self.dag = dag

    def table(self, family: Family) -> np.ndarray:
        if family not in self.tables:
            self.tables[family] = normalised(self.joint(family))[0]
        return self.tables[family]

    def joint(self, family: Family) -> np.ndarray:
        """The probability of each cell of `table`."""
        if (joint := self.distribution((*family[1], family[0]))) is None:
            raise InputError(
                f"The true distribution of {family[0]!r} is too costly to compute exactly. "
                "Leave `query` out, or use a sparser graph."
            )
        return joint.reshape(-1, self.sizes[family[0]])

    def distribution(self, names: Sequence[str]) -> np.ndarray | None:
        """With an axis for each name, or None when it is too costly."""
        keep = {name: self.sizes[name] for name in names}
        ancestors = [(name, self.dag[name]) for name in ancestral_order(self.dag, keep)]
        factors = [((*own[1], own[0]), self.tables[own]) for own in ancestors]
        return marginal(factors, self.sizes, keep, self.backend)
