"""One query about one class with hidden causes, and its range in each member."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._core.errors import InputError, QueryError
from ..._core.run import Run
from ...data.discrete.counts import Counts
from ...data.discrete.scales import is_measured
from ...inference.coded_query import combine_ranges
from ...inference.members import ParentSets
from ...inference.query import Query
from ..evidence import DataSet
from .assumptions import Assumptions
from .config import Deadline, ResponseTypesConfig, TooLargeError
from .decomposition import Decomposition, Events, code_events
from .diagram import Diagram
from .fitting import Budget
from .members import MixedClass
from .natural import natural_range, payoff_range
from .ranges import Range, Ranges, query_scale
from .relaxations import Relaxations
from .result import DistrictFit, MemberRange
from .tables import Tables

_MOST_UNSUPPORTED = 0.01


@dataclass(frozen=True, eq=False)
class Question:
    given: MixedClass
    query: Query
    counts: Counts
    assumptions: Assumptions
    experiments: Sequence[DataSet]
    config: ResponseTypesConfig
    run: Run
    efficiency: float = 1.0

    @cached_property
    def treatment(self) -> str | None:
        """The one whose confounding is limited."""
        name = self.assumptions.treatment(self.query)
        if name is not None and self.counts.sizes[name] != 2:
            raise InputError(
                f"`confounding` limits the odds of a treatment with two states, but {name!r} has "
                f"{self.counts.sizes[name]}. Leave it out, or merge some states."
            )
        return name

    @cached_property
    def mixed(self) -> MixedClass:
        return self.given.confounding(self.treatment, self.query)

    @cached_property
    def terms(self) -> list[Events]:
        return code_events(self.query, self.counts.states)

    @cached_property
    def payoffs(self) -> list[Range]:
        return [payoff_range(term) for term in self.terms]

    @property
    def value_range(self) -> Range:
        is_positive = min(self.payoffs)[0] >= 0
        low, high = combine_ranges(self.payoffs, self.query.is_ratio, is_positive).tolist()
        return low, high

    def about(self, counts: Counts) -> Question:
        """The same question of other counts, with the same states."""
        question = replace(self, counts=counts)
        vars(question).update(terms=self.terms, diagrams=self.diagrams)
        return question

    @property
    def tolerance(self) -> float:
        return self.config.tolerance * query_scale(self.query, self.payoffs)

    @cached_property
    def diagrams(self) -> Sequence[Diagram | None]:
        """A single None where the members are too many."""
        further = {name for own in self.experiments for name in own.do}
        further.update(effect for _, effect, _ in self.assumptions.monotone)
        found = self.mixed.diagrams(self.query, further, self.config.most_members)
        return [None] if found is None else list(dict.fromkeys(map(self._usable_part, found)))

    @property
    def testable_districts(self) -> set[Diagram]:
        """Those whose tables a hidden cause or an assumption may restrict."""
        effects = {effect for _, effect, _ in self.assumptions.monotone}
        return {
            part
            for diagram in filter(None, self.diagrams)
            for part in diagram.districts(diagram.names)
            if part.latents or not effects.isdisjoint(part.names)
        }

    def _usable_part(self, diagram: Diagram) -> Diagram:
        """Other variables can tighten a range, unless they rest on a column without true states."""
        states = self.counts.states
        lost = {name for name in diagram.names if name not in states or is_measured(states[name])}
        if not lost:
            return diagram
        kept = diagram.ancestors([*self.query.observed, *(e[1] for e in self.assumptions.monotone)])
        for name, parents in diagram.families:
            if name in states and kept.difference(lost).issuperset(parents):
                kept.add(name)
        return diagram.within(kept)

    def tables(self, deadline: Deadline, is_thorough: bool = True) -> Tables:
        backend, seed = self.run.backend, self.run.seed
        return Tables(
            lambda names: self.counts.dense(names, backend),
            Budget(
                self.counts.sizes,
                self.config,
                deadline,
                backend,
                seed,
                self.efficiency,
                is_thorough,
            ),
            monotone=self.assumptions.signs(self.counts.states),
            treatment=self.treatment,
            confounding=self.assumptions.confounding,
            experiments=self.experiments,
        )

    def resampled_tables(
        self, dense: Callable[[tuple[str, ...]], np.ndarray], count: int
    ) -> Tables:
        return replace(
            self.tables(Deadline(self.config.seconds), False), dense=dense, resamples=count
        )

    def ranges(self, diagram: Diagram, tables: Tables) -> Ranges:
        relaxations = Relaxations(Decomposition(diagram, self.terms), tables)
        return Ranges(relaxations, self.query, self.payoffs)

    @cached_property
    def natural_range(self) -> Range:
        return natural_range(self.terms, self.counts.sparse, self.query.is_ratio)

    def member_range(self, diagram: Diagram | None, tables: Tables) -> MemberRange:
        """None stands for all the members at once."""
        if diagram is None:
            return MemberRange(*self.natural_range, None, (), oversized=("the class",))
        parent_sets = self._parent_sets(diagram)
        try:
            ranges = self.ranges(diagram, tables)
            (low, high), inner = ranges.find()
        except TooLargeError:
            return MemberRange(*self.natural_range, None, parent_sets, oversized=("the graph",))
        relaxations = ranges.relaxations
        if relaxations.has_used_boxes or relaxations.unsupported_mass > _MOST_UNSUPPORTED:
            # It comes from the counts as they are, so it may not overrule a fitted model.
            natural, reached = self.natural_range, inner or (math.inf, -math.inf)
            least, most = (
                max(low, min(natural[0], reached[0])),
                min(high, max(natural[1], reached[1])),
            )
            low, high = (least, most) if least <= most else (low, high)
        tested = relaxations.tested_districts()
        return MemberRange(
            low,
            high,
            inner,
            parent_sets,
            tuple(DistrictFit(own.part.names, own.deviance, own.p_value) for own in tested),
            relaxations.unsupported_mass,
            tuple(f"the district of {', '.join(sorted(p.names))}" for p in relaxations.oversized),
            tuple(relaxations.notes),
        )

    def _parent_sets(self, diagram: Diagram) -> ParentSets:
        """Of the targets, and of the variables whose parents differ between members."""
        names = sorted({*self.query.targets, *self._varying}.intersection(diagram.names))
        return tuple((name, diagram.parents[name]) for name in names)

    @cached_property
    def _varying(self) -> set[str]:
        first, *others = filter(None, self.diagrams)
        return {name for own in others for name, _ in set(own.families) ^ set(first.families)}

    def member_ranges(
        self, is_thorough: bool = True, notes: list[str] | None = None
    ) -> list[MemberRange]:
        """Past the deadline a member gets no programs, and past a second one it is not examined."""
        deadline, last = Deadline(self.config.seconds), Deadline(1 + 1.5 * self.config.seconds)
        tables, found = self.tables(deadline, is_thorough), list[MemberRange]()
        undefined = list[QueryError]()
        for diagram in self.diagrams:
            if last.has_passed:
                found.append(self.member_range(None, tables))
                break
            try:
                found.append(self.member_range(diagram, tables))
            except QueryError as error:
                undefined.append(error)
        if not found:
            raise undefined[0]
        if undefined and notes is not None:
            notes.append(
                f"The range leaves out {len(undefined)} of the members, in which the query has no "
                "value because its conditions or its denominator are zero."
            )
        return found
