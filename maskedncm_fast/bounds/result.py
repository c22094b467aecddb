"""What `bound` returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import pandas as pd

from .._core.config import Config
from .._core.digits import readable_range
from .._core.errors import InputError
from .._core.plain import plain
from .._core.presentable import Presentable
from .._core.schema import locate
from ..graphs.graph import Graph
from ..graphs.knowledge import Knowledge
from ..inference.causal_model import CausalModel
from ..inference.members import DagClass, ParentSets
from ..inference.query_text import as_query
from . import shares
from .intervals.resamples import Resamples
from .response_types.diagram import Diagram
from .response_types.formula import formula
from .response_types.members import MixedClass

MOST_UNSUPPORTED = 0.01  # of the probability, whatever the answer


@dataclass(frozen=True)
class PossibleEffect:
    """The query's value in the members whose targets have these parents."""

    value: float
    parent_sets: ParentSets
    unsupported_mass: float
    standard_error: float


@dataclass(frozen=True, eq=False, repr=False)
class Bounds(Presentable):
    """The range of a query over an equivalence class, and what it rests on."""

    query: str
    lower: float
    upper: float
    complete: bool  # False after a search: the true range may be wider
    unsupported_mass: float  # the most probability that passed through unobserved parent values
    worst_case: tuple[float, float]  # from the counts, whatever those rows hold
    standard_error: float  # of the bounds, if they were sampled; zero after elimination
    possible_effects: tuple[PossibleEffect, ...]  # by rising value
    lower_model: CausalModel
    upper_model: CausalModel
    graph: Graph
    rows: int
    method: str
    reason: str | None  # why method="auto" chose it
    search: str
    config: Config
    backend: str
    device: str
    seed: int
    history: Mapping[str, tuple[float, ...]]  # training curves, by name
    notes: tuple[str, ...]  # what the reading options did
    warnings: tuple[str, ...]
    interval: tuple[float, float] | None = None
    fitted: bool = True  # False when the graph or a network misses the data: these are not bounds
    resamples: Resamples | None = None  # what `interval` rests on
    learned: bool = False  # whether `graph` came from the same rows
    knowledge: Knowledge | None = None  # `graph` holds only the members that agree with it
    plausible: tuple[float, float] | None = None  # over the graphs that score nearly as well

    @property
    def lower_dag(self) -> nx.DiGraph:
        return self.lower_model.dag

    @property
    def upper_dag(self) -> nx.DiGraph:
        return self.upper_model.dag

    @property
    def inner(self) -> tuple[float, float] | None:
        """A range whose ends are attained by models that were found, or None if none was."""
        return self.lower, self.upper

    @property
    def sharp(self) -> bool:
        """Whether models attain `lower` and `upper`, and none goes beyond them."""
        return self.complete and all(map(math.isclose, self.worst_case, (self.lower, self.upper)))

    @cached_property
    def formula(self) -> str | None:
        """The estimand, when the query is identified."""
        diagram = Diagram(tuple(DagClass(self._class_graph).one_member.items()))
        return formula(diagram, as_query(self.query)) if self.identified else None

    def tipping_point(self) -> float:
        """The least `confounding` at which the range of an effect holds no effect at all.

        It is infinite if the sign survives any confounding.
        """
        # The method's module builds on this one, so it is looked up only now.
        return float(locate("bounds.response_types.sensitivity.tipping_point")(self))

    @cached_property
    def _class_graph(self) -> Graph:
        """`graph` less any hidden causes, which did not matter if this class was enough."""
        has_hidden_causes = self.graph.bidirected or self.graph.latent
        return MixedClass(self.graph).measured.graph if has_hidden_causes else self.graph

    @cached_property
    def identified(self) -> bool:
        """Whether the graph alone makes every member agree, whatever the data."""
        return shares.identifies(self._class_graph, as_query(self.query))

    @cached_property
    def _shares(self) -> tuple[float, ...]:
        return shares.shares(
            self._class_graph, [effect.parent_sets for effect in self.possible_effects]
        )

    @property
    def effects(self) -> pd.DataFrame:
        """A row for each joint choice of the targets' parents that was examined.

        `share` is the part of the class that makes the choice, or NaN where it cannot be counted.
        """
        effects = self.possible_effects
        table = {
            "value": [effect.value for effect in effects],
            "parents": [dict(effect.parent_sets) for effect in effects],
            "share": self._shares,
            "unsupported_mass": [effect.unsupported_mass for effect in effects],
        }
        if any(effect.standard_error for effect in effects):
            table["standard_error"] = [effect.standard_error for effect in effects]
        return pd.DataFrame(table)

    @property
    def edges(self) -> pd.DataFrame | None:
        """How often each edge recurred, where each resample learned its own graph."""
        return self.resamples.edges if self.resamples else None

    def rank_edges(self) -> pd.DataFrame:
        """The undirected edges, by how far knowing each one's direction would narrow the range."""
        if not self.complete:
            raise InputError(
                "Ranking edges needs every possible effect, and this result searched for a few. "
                "Bound again with method='exact' or 'attention', and search='enumerate'."
            )
        values = {effect.parent_sets: effect.value for effect in self.possible_effects}
        return shares.rank_edges(self._class_graph, values)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types. A DAG is its list of arcs."""
        names = (
            "query lower upper interval complete fitted unsupported_mass worst_case standard_error "
            "plausible identified resamples learned knowledge "
            "effects rows method reason search config backend device seed notes warnings"
        )
        if self._class_graph is not self.graph:
            names += " inner sharp formula graph"
        return {
            **{name: plain(getattr(self, name)) for name in names.split()},
            **({"graph": self.graph.to_dict()} if self.learned or self.knowledge else {}),
            "lower_dag": plain(sorted(self.lower_dag.edges)),
            "upper_dag": plain(sorted(self.upper_dag.edges)),
        }

    def __repr__(self) -> str:
        count = len(self.possible_effects)
        examined = f"all {count:,}" if self.complete else f"a search that kept {count:,}"
        lines = [
            f"{self.query} lies in {readable_range((self.lower, self.upper))}",
            f"  method: {self.method}, on {self.rows:,} rows ({self.backend}, {self.device})",
            *([f"  because: {self.reason}"] if self.reason else []),
            f"  parent sets: {examined}",
        ]
        if self.interval and self.resamples:
            lines[1:1] = self.resamples.lines(self.interval, self.plausible is not None)
        if self.plausible:
            plausible = readable_range(self.plausible)
            lines.insert(1, f"  plausible range: {plausible}, over graphs that fit nearly as well")
        if self.learned:
            lines.append("  graph: learned from these rows, and the answer rests on it")
        if self.knowledge:
            lines.append("  knowledge: only the members that agree with it count")
        if self.identified:
            lines.append("  identified: the graph alone makes every member agree")
        if self.unsupported_mass > MOST_UNSUPPORTED:
            remedy = "report the interval" if self.interval else "pass `confidence` for an interval"
            lines.insert(1, f"  a guess, as the data lack rows that it needs: {remedy}")
        if not self.fitted:
            lines.insert(1, "  not bounds: the graph or the network does not fit the data")
        if self.standard_error:
            lines.append(f"  sampled, with a standard error of {self.standard_error:.2g}")
        if self.unsupported_mass:
            worst = readable_range(self.worst_case)
            lines.append(f"  unsupported mass: {self.unsupported_mass:.2g}, so at worst {worst}")
        lines += [f"  note: {note}" for note in self.notes]
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])
