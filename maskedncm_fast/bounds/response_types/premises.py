"""What a study has beyond a class of DAGs, and which queries therefore need response types."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from ..._core.errors import QueryError, WarningLog, listing
from ...graphs.draft import numbered_order
from ...inference.query import Query
from .assumptions import Assumptions
from .members import MixedClass


@dataclass(frozen=True, eq=False)
class Premises:
    mixed: MixedClass
    assumptions: Assumptions
    has_experiments: bool = False  # that are for response types to use
    is_resampled: bool = False
    is_asked_for: bool = False  # whether the method was named

    @property
    def has_hidden_causes(self) -> bool:
        return bool(self.mixed.hidden or self.mixed.groups)

    @property
    def are_plain(self) -> bool:
        """Whether only a counterfactual would need response types."""
        has_more = self.assumptions or self.has_experiments or self.is_asked_for
        return not (self.has_hidden_causes or has_more)

    def can_ask(self, query: Query) -> bool:
        return self.mixed.hidden.isdisjoint((*query.observed, *query.targets))

    def check(self, query: Query) -> None:
        if query.targets:
            self.assumptions.treatment(query)
        if hidden := sorted(self.mixed.hidden.intersection((*query.observed, *query.targets))):
            raise QueryError(
                f"The query names {hidden[0]!r}, which is hidden: the graph declares it latent, or "
                "the table has no such column. Ask about measured variables."
            )

    def need_for_types(self, query: Query) -> str | None:
        """Why the query needs response types, or None if a class of DAGs can answer it."""
        if query.is_counterfactual:
            return "the query is a counterfactual"
        if self.are_plain:
            return None
        if cause := self.mixed.hidden_cause(query, self.is_resampled):
            return f"{cause} can affect the answer"
        if self.assumptions:
            return f"`{'monotone' if self.assumptions.monotone else 'confounding'}` is given"
        if self.has_experiments:
            return "`experiments` are given"
        return "it was asked for" if self.is_asked_for else None

    def class_for(self, query: Query) -> MixedClass:
        """With the hidden cause that `confounding` may add."""
        treatment = self.assumptions.treatment(query) if query.targets else None
        return self.mixed.confounding(treatment, query)

    def _for(self, query: Query) -> tuple[MixedClass, set[str]]:
        """The class, and the variables whose mechanisms count whatever the query is."""
        mixed = self.class_for(query)
        if self.has_experiments:
            return mixed, set(mixed.graph.nodes) - mixed.hidden
        return mixed, {effect for _, effect, _ in self.assumptions.monotone}

    def needed_variables(self, query: Query) -> set[str]:
        if not self.need_for_types(query):
            return set()
        mixed, restricted = self._for(query)
        return mixed.needed_variables(query, restricted)

    def bags(self, queries: Iterable[Query]) -> list[tuple[str, ...]]:
        """The groups of columns to count, besides the measured class's families."""
        bags = set[tuple[str, ...]]()
        for query in queries if self.has_hidden_causes else filter(self.need_for_types, queries):
            mixed, restricted = self._for(query)
            bags.update(mixed.bags(query, restricted))
        return sorted(bags)

    def tipping_bags(self, query: Query) -> list[tuple[str, ...]]:
        """What `tipping_point` would read besides, if a class of DAGs answers the query."""
        if len(query.terms) != 2 or len(query.targets) != 1 or self.need_for_types(query):
            return []
        return self.mixed.confounding(query.targets[0], query).bags(query, ())

    def lacking(
        self,
        absent: Collection[str],
        spare: Collection[str],
        queries: Iterable[Query],
        log: WarningLog,
    ) -> Premises:
        """With the nodes that have no column hidden, if a query rests on one of them.

        A node that is spelled like one of the `spare` columns is left to be reported as a mistake.
        """
        whole, named = self.mixed.whole, {e for edge in self.assumptions.monotone for e in edge[:2]}
        hidden = [
            name
            for name in sorted(set(absent) - named)
            if not difflib.get_close_matches(name.casefold(), map(str.casefold, spare), 1)
        ]
        needed = set[str]()
        for query in queries:
            if set(absent).isdisjoint((*query.observed, *query.targets)):
                needed |= whole.needed_variables(query) | self.needed_variables(query)
        if needed.isdisjoint(hidden) or (spare and numbered_order(whole.graph.nodes)):
            return self
        log.add(
            f"The table has no column for {listing(hidden)}, so the graph's "
            f"{'node is' if len(hidden) == 1 else 'nodes are'} taken to be hidden. If that is "
            f"meant, say so in the graph, as in `{hidden[0]} [latent]`."
        )
        return replace(self, mixed=self.mixed.hiding(hidden))
