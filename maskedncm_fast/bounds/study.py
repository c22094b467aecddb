"""What a bounding method is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from .._core.errors import InputError, QuietWarningLog, WarningLog
from .._core.run import Run
from ..data.discrete.counts import Counts
from ..data.discrete.table import Table
from ..discovery.cpdag.rivals import Rivals
from ..graphs.knowledge import Knowledge
from ..inference.causal_model import CausalModel
from ..inference.coded_query import CodedQuery, code_query
from ..inference.continuous import refuse_continuous_causes
from ..inference.evaluation import SAMPLES, Estimate, estimate
from ..inference.mechanisms import CountMechanisms, Mechanisms
from ..inference.members import DagClass, Member
from ..inference.query import Query
from .evidence import DataSet, Evidence
from .intervals.plan import Resampler
from .response_types.premises import Premises

Search = Literal["auto", "enumerate", "policy"]
SEARCHES = ("auto", "enumerate", "policy")
MOST_ENUMERATED = 100_000


@dataclass(eq=False)
class Batch:
    """Queries that are asked together. They share a network, and keep their warnings quiet."""

    queries: tuple[Query, ...]
    is_remote: bool = False
    network: Mechanisms | None = None  # trained when the first query needs it


class NetworkNeededError(Exception):
    """A worker met a query that needs what only the caller has: the network, or the rows."""


@dataclass(frozen=True, eq=False)
class Study:
    """A class and its data: what all the queries about them share."""

    dag_class: DagClass
    counts: Counts
    run: Run
    batch: Batch | None = None
    warnings: Sequence[str] = ()  # about the table, and already raised
    experiments: tuple[DataSet, ...] = ()
    knowledge: Knowledge | None = None  # which the class already obeys
    learned: bool = False
    rivals: Rivals | None = None  # of a learned graph
    table: Table | None = None  # kept for the rivals, whose families `counts` lacks
    resampler: Resampler | None = None
    # For each binned column, the counts with its bins split in two. A stream has none to give.
    finer_counts: Mapping[str, Counts | None] = field(default_factory=dict)
    # How many bins were asked for, of each continuous outcome whose own values are read instead.
    unused_bins: Mapping[str, int] = field(default_factory=dict)
    # What the data say against the graph, by the targets and the observed variables of a query.
    misfits: Mapping[tuple[tuple[str, ...], ...], str] = field(default_factory=dict)
    premises: Premises | None = None  # `dag_class` is then the class of the measured variables
    efficiency: float = 1.0  # what a row is worth, under sampling weights
    wider_counts: Counts | None = None  # the same in larger bags, which `tipping_point` reads

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence([DataSet({}, self.counts), *self.experiments])

    @cached_property
    def frequencies(self) -> CountMechanisms:
        return CountMechanisms(self.wider_counts or self.counts, self.run.backend)

    def for_batch(self, queries: Iterable[Query]) -> Study:
        """The batch shows one progress bar, so its queries show none."""
        study = replace(self, run=replace(self.run, progress=False), batch=Batch(tuple(queries)))
        vars(study)["frequencies"] = self.frequencies  # with the tables that it has made so far
        return study

    def model(self, member: Member, mechanisms: Mechanisms) -> CausalModel:
        nodes, parents = self.dag_class.graph.nodes, self.dag_class.completed(member.dag)
        counts = self.counts
        return CausalModel(
            nodes, parents, counts.states, mechanisms, counts.unusable, counts.vectors
        )


class Problem:
    """One query about a study."""

    def __init__(self, study: Study, query: Query, samples: int = SAMPLES) -> None:
        self.study, self.query, self.samples = study, query, samples
        self.needed_variables = study.dag_class.needed_variables(query)
        study.counts.require(sorted(self.needed_variables))
        refuse_continuous_causes(query, study.dag_class, study.counts.states)
        self.warnings = (QuietWarningLog if study.batch else WarningLog)(study.warnings)
        self._counted: dict[Member, Estimate] = {}

    @cached_property
    def coded(self) -> CodedQuery:
        return code_query(self.query, self.study.counts.states)

    def members(self, search: Search, most: int) -> list[Member] | None:
        """One member for each joint parent set, or None when the policy is to search them."""
        if search == "policy":
            return None
        most = max(most, MOST_ENUMERATED) if search == "enumerate" else most
        members = self.study.dag_class.members(self.query, most)
        if members is None and search == "enumerate":
            raise InputError(
                f"The parents of {', '.join(self.query.targets)} can be chosen in over {most:,} "
                "ways, too many to enumerate. Use search='policy', or orient some of their edges."
            )
        return members

    def estimate(self, member: Member, mechanisms: Mechanisms, roughly: bool = False) -> Estimate:
        samples = -(-self.samples // mechanisms.row_cost)
        return estimate(self.coded, member.dag, mechanisms, self.study.run.seed, samples, roughly)

    def counted(self, member: Member) -> Estimate:
        """The member's value from the count tables."""
        if member not in self._counted:
            self._counted[member] = self.estimate(member, self.study.frequencies)
        return self._counted[member]


@dataclass(frozen=True, eq=False)
class MemberValue:
    """The query's value in one member, and the mechanisms that give it."""

    member: Member
    mechanisms: Mechanisms
    value: float
    standard_error: float = 0.0


@dataclass(frozen=True, eq=False)
class Solution:
    method: str
    search: str
    member_values: Sequence[MemberValue]
    complete: bool  # whether every joint parent set is among the findings
    device: str = "cpu"
    history: Mapping[str, Sequence[float]] = field(default_factory=dict)  # curves, by name
    reason: str | None = None  # why "auto" chose the method
    fitted: bool = True  # False when a network is too far from the data for its values to count
