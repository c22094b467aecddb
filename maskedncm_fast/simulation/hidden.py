"""Discrete data sets with hidden causes, and the truth about counterfactuals."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from .._core.errors import InputError, WarningLog
from .._core.run import Run
from ..bounds.response_types.assumptions import Assumptions
from ..bounds.response_types.config import ResponseTypesConfig
from ..bounds.response_types.decomposition import Decomposition, code_events
from ..bounds.response_types.diagram import Diagram
from ..bounds.response_types.members import MixedClass
from ..bounds.response_types.polynomial import Polynomial
from ..bounds.response_types.premises import Premises
from ..bounds.response_types.question import Question
from ..bounds.response_types.result import MemberRange
from ..bounds.response_types.worlds import Wiring
from ..data.discrete.counts import Counts, JointCounts, maximal_groups
from ..graphs.graph import Graph
from ..inference.causal_model import CausalModel
from ..inference.members import DagClass
from ..inference.query import Query
from .discrete import LEAST_GAP, ImpliedMechanisms, Scenario
from .result import Truth

_ROWS = 1e15  # that the exact distribution counts as


@dataclass(frozen=True)
class HiddenScenario(Scenario):
    """`dag` has a node for each hidden cause, which the data leave out."""

    most_draws: ClassVar[int] = 30
    mixed: MixedClass

    @staticmethod
    def of(graph: Graph, query: Query | None) -> "HiddenScenario":
        """A graph with hidden causes is given as it is drawn."""
        drawn = MixedClass(graph)
        is_one_dag = not (graph.undirected or graph.bidirected or graph.latent)
        mixed = MixedClass(graph.cpdag()) if is_one_dag else drawn
        if query:
            Premises(mixed, Assumptions()).check(query)
            mixed.measured.check(query)
        arcs = [(p, child) for child, parents in drawn.whole.one_member.items() for p in parents]
        causes = {"\0".join(["", *sorted(group)]): group for group in drawn.groups}
        arcs += [(cause, child) for cause, group in causes.items() for child in group]
        explicit = DagClass(Graph([*graph.nodes, *sorted(causes)], arcs))
        return HiddenScenario(explicit, explicit.one_member, query, mixed)

    @property
    def graph(self) -> Graph:
        return self.mixed.graph

    @property
    def hidden(self) -> set[str]:
        return set(self.dag).difference(self.mixed.measured.graph.nodes)

    def truth(self, model: CausalModel, seed: int, warnings: WarningLog) -> Truth:
        nodes = self.graph.nodes
        arcs = [(p, child) for child in nodes for p in self.dag[child] if p in nodes]
        truth = Truth(replace(self.graph, directed=tuple(arcs), undirected=()))
        if not self.query:
            return truth
        members = self._ranges(model, seed, is_thorough=True)
        ends = min(own.lower for own in members), max(own.upper for own in members)
        reached = [end for own in members for end in own.inner or ()]
        if not reached or not np.allclose(ends, [min(reached), max(reached)], atol=1e-4):
            warnings.add("The true bounds are guaranteed, but no model was found to reach them.")
        value = self._value(model)
        return replace(truth, query=str(self.query), lower=ends[0], upper=ends[1], value=value)

    def merit(self, model: CausalModel, seed: int) -> tuple[bool, float]:
        members = self._ranges(model, seed, is_thorough=False)
        gap = max(own.upper for own in members) - min(own.lower for own in members)
        return not any(own.unsupported_mass > LEAST_GAP for own in members), gap * (gap > 1e-7)

    def _ranges(self, model: CausalModel, seed: int, is_thorough: bool) -> list[MemberRange]:
        """What `bound` would give on the exact distribution."""
        implied, mixed, bags = model.mechanisms, self.mixed, []
        assert self.query and isinstance(implied, ImpliedMechanisms)
        for names in maximal_groups(mixed.measured.bags() + mixed.bags(self.query, ())):
            joint = implied.joint((names[-1], names[:-1])).reshape(
                [implied.sizes[n] for n in names]
            )
            codes = np.array(joint.nonzero(), np.uint16)
            bags.append(JointCounts(names, codes, _ROWS * joint[joint > 0]))
        states = {name: model.states[name] for name in mixed.measured.graph.nodes}
        evidence, run = (
            (Counts(states, tuple(bags)), Assumptions(), ()),
            Run(implied.backend, seed=seed),
        )
        return Question(mixed, self.query, *evidence, ResponseTypesConfig(), run).member_ranges(
            is_thorough
        )

    def _value(self, model: CausalModel) -> float:
        assert self.query
        implied, diagram = model.mechanisms, Diagram(tuple(self.dag.items()))
        parts = Decomposition(diagram, code_events(self.query, model.states))
        sums = []
        for network in parts.networks:
            tables = {group: _coupled(group, model) for group in network.groups}
            sums.append(
                Polynomial(network, tables, implied.sizes, implied.backend).contract([]).item(0)
            )
        try:
            first, *rest = (sums[top] / (1 if b is None else sums[b]) for top, b in parts.terms)
            return (
                first if not rest else first / rest[0] if self.query.is_ratio else first - rest[0]
            )
        except ZeroDivisionError:
            raise InputError(
                f"{self.query} divides by zero in the model drawn. Change `seed`."
            ) from None


def _coupled(group: Wiring, model: CausalModel) -> np.ndarray:
    """One variable's copies, which are all the same quantile of their own distributions."""
    name, sizes = group.copies[0][0], model.mechanisms.sizes
    parents = model.parents[name]
    table = model.mechanisms.table((name, parents)).reshape([sizes[n] for n in (*parents, name)])
    ends = table.cumsum(axis=-1)
    state = dict(zip(group.axes, np.indices(group.shape(sizes), sparse=True), strict=True))
    low, high = np.zeros(group.shape(sizes)), np.ones(1)
    for copy, inputs in zip(group.copies, group.inputs, strict=True):
        cell = (*(own if isinstance(own, int) else state[own] for own in inputs), state[copy])
        low, high = np.maximum(low, ends[cell] - table[cell]), np.minimum(high, ends[cell])
    return np.maximum(high - low, 0)
