"""The members of a class that a query can tell apart: one for each joint choice of parents."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from .._core.errors import QueryError, suggestion
from ..graphs.graph import Graph
from ..graphs.pdag import Arc, Parents, Pdag
from .mechanisms import Dag
from .query import Query

ParentSets = tuple[tuple[str, tuple[str, ...]], ...]  # each target with its parents
_MOST_REMEMBERED_NODES = 2**16


@dataclass(frozen=True, eq=False)
class Member:
    parent_sets: ParentSets
    dag: Dag  # over the query's possible ancestors; `DagClass.completed` adds the rest


class DagClass:
    """A graph's class, by name."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.pdag = graph._as_class()
        self._members: dict[tuple[tuple[str, ...], ...], list[Member]] = {}
        self._ancestors: dict[tuple[tuple[str, ...], ...], tuple[str, ...]] = {}
        self._last_dag: tuple[object, Dag] = None, {}
        self._verdicts: dict[tuple[tuple[str, ...], int], bool] = {}

    @cached_property
    def one_member(self) -> Dag:
        return self.named(self.pdag.member_parents())

    @cached_property
    def causal_rank(self) -> dict[str, int]:
        """Each node's place in a causal order of `one_member`."""
        return {name: place for place, name in enumerate(self.one_member)}

    @cached_property
    def is_one_of_several_dags(self) -> bool:
        """Whether the graph was drawn as a DAG, though other DAGs are equivalent to it."""
        return not self.graph.undirected and any(self.pdag.equivalence_class().neighbours)

    def bags(self, any_orientation: bool = False) -> list[tuple[str, ...]]:
        """Groups of columns that hold every family of every member, or of any orientation."""
        # Equivalent DAGs have the same maximal families, so one member's are enough.
        dag = self.one_member
        if any_orientation:
            pairs = enumerate(zip(self.pdag.parents, self.pdag.neighbours, strict=True))
            dag = self.named({node: tuple(sorted(own | beside)) for node, (own, beside) in pairs})
        return [(*parents, child) for child, parents in dag.items()]

    def completed(self, dag: Dag) -> Dag:
        return {**self.one_member, **dag}

    def named(self, parents: Parents) -> Dag:
        name = self.pdag.names.__getitem__
        return {name(node): tuple(map(name, own)) for node, own in parents.items()}

    def numbers(self, names: tuple[str, ...] | list[str]) -> list[int]:
        return [self.pdag.index[name] for name in names]

    def check(self, query: Query) -> None:
        """Refuse unknown variables."""
        for name in (*query.observed, *query.targets):
            if name not in self.pdag.index:
                hint = suggestion(name, self.pdag.names)
                raise QueryError(f"The query names {name!r}, which is not in the graph. {hint}")

    def caused_conditions(self, query: Query) -> list[tuple[str, str]]:
        """Each target, with a condition that it causes in some member."""
        index, pairs = self.pdag.index, set()
        for term in query.terms:
            for target, _ in term.do if term.given else ():
                reached = self.pdag.possible_descendants(index[target])
                pairs |= {(target, c.name) for c in term.given if index[c.name] in reached}
        return sorted(pairs)

    def needed_variables(self, query: Query) -> set[str]:
        """The targets, and every variable that the value may rest on."""
        needed = set(query.targets)
        for term in query.terms:
            key = tuple(term.observed_names), tuple(name for name, _ in term.do)
            if key not in self._ancestors:
                if len(self._ancestors) * len(self.pdag.names) > _MOST_REMEMBERED_NODES:
                    self._ancestors = {}
                found = self.pdag.possible_ancestors(*map(self.numbers, key))
                self._ancestors[key] = self.pdag.names_of(found)
            needed.update(self._ancestors[key])
        return needed

    def scope(self, query: Query) -> set[int]:
        return self.pdag.possible_ancestors(self.numbers(query.observed + query.targets))

    def members(self, query: Query, most: int) -> list[Member] | None:
        """One member for each joint choice of the targets' parents, or None past `most`."""
        key = query.targets, query.observed
        found = self._members.get(key)
        if found is None:
            if self._has_more_choices(query.targets, most):
                return None
            if len(self._members) * len(self.pdag.names) > _MOST_REMEMBERED_NODES:
                self._members = {}
            found = self._members[key] = list(self.each_member(query))
        return found if len(found) <= most else None

    def _has_more_choices(self, names: tuple[str, ...], most: int) -> bool:
        targets = self.numbers(names)
        if 2 ** sum(len(self.pdag.neighbours[target]) for target in targets) <= most:
            return False
        if 2 ** max(map(self._clique_beside, targets)) > most:
            return True
        if (names, most) not in self._verdicts:
            beyond = islice(self.pdag.orientations_at(targets), most, None)
            self._verdicts[names, most] = next(beyond, None) is not None
        return self._verdicts[names, most]

    def each_member(self, query: Query) -> Iterator[Member]:
        scope, targets = self.scope(query), self.numbers(query.targets)
        if any(self.pdag.neighbours[target] for target in targets):
            for oriented in self.pdag.orientations_at(targets):
                yield self._member_of(oriented, query, scope)
            return
        # Queries of a sweep often differ only in a target that has no choice of parents.
        key, dag = self._last_dag
        if key != (scope, query.observed):
            dag = self._member_of(self.pdag, query, scope).dag
            self._last_dag = (scope, query.observed), dag
        yield Member(tuple((target, dag[target]) for target in query.targets), dag)

    def member_with(
        self, query: Query, parents: Mapping[str, tuple[str, ...]], first: Arc | None = None
    ) -> Member:
        """The member that `members` would give for this valid choice of the targets' parents.

        With `first`, that undirected edge is oriented so, and `parents` is kept where it can be.
        """
        oriented = self.pdag.copy()
        if first:
            oriented.assume(*first)
        # A choice that is known to be valid needs closing only once.
        orient = oriented.assume if first else oriented.orient
        for target in self.numbers(query.targets):
            own = self.numbers(parents[oriented.names[target]])
            for other in sorted(oriented.neighbours[target]):
                if other in oriented.neighbours[target]:
                    orient(*((other, target) if other in own else (target, other)))
        oriented.close()
        return self._member_of(oriented, query, self.scope(query))

    def turns(self, query: Query, member: Member) -> list[Arc]:
        """Each undirected edge at a target, pointing against its direction in `member`."""
        return [
            (target, other) if self.pdag.names[other] in parents else (other, target)
            for name, parents in member.parent_sets
            for target in [self.pdag.index[name]]
            for other in sorted(self.pdag.neighbours[target])
        ]

    def _member_of(self, oriented: Pdag, query: Query, scope: set[int]) -> Member:
        # Putting the outcomes early leaves them few ancestors to train and to eliminate.
        dag = self.named(oriented.member_parents(scope, early=self.numbers(query.observed)))
        return Member(tuple((target, dag[target]) for target in query.targets), dag)

    def _clique_beside(self, node: int) -> int:
        """The size of an undirected clique of neighbours: any subset of it can be the parents."""
        size, candidates = 0, self.pdag.neighbours[node]
        while candidates:
            size, candidates = size + 1, candidates & self.pdag.neighbours[min(candidates)]
        return size
