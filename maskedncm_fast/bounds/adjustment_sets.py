"""What to adjust a query for in a learned DAG, without trusting that DAG's missing arcs.

A query's value rests only on its targets' parents. So those, the targets and the observed variables
can be put in a sequence, each caused by all before it. An arc that was too faint to learn then does
no harm, unless it confounds a target. For that, one more variable at a time is adjusted for.
"""

from collections.abc import Collection, Iterator

from ..discovery.cpdag.rivals import Rivals, descendants_of
from ..graphs.pdag import Parents
from ..inference.query import Query


class Adjustments:
    """Sequences of node numbers, for one query with at least one target."""

    def __init__(self, query: Query, rivals: Rivals) -> None:
        index = rivals.pdag.index
        self.targets = [index[name] for name in query.targets]
        self.outcomes = {index[name] for term in query.terms for name in term.outcome_names}
        observed = {index[name] for name in query.observed}.difference(self.targets)
        self.observed = sorted(observed, key=lambda node: (node in self.outcomes, node))
        settings = ({index[name] for name, _ in term.do} for term in query.terms)
        self._always_set = set.intersection(*settings)
        self._may_follow = {t: self.outcomes & rivals.may_cause(t) for t in self.targets}
        self._may_confound = rivals.pool.allowed[:, self.targets].sum(axis=1) > 0

    def shortest(self, dag: Parents) -> tuple[int, ...]:
        """It leaves out the parents that confound nothing, since those only add noise."""
        sequence = self._with_all_parents(dag)
        for node in [own for own in sequence if own not in (*self.targets, *self.observed)]:
            if self._is_idle(node, sequence, dag):
                sequence.remove(node)
        return tuple(sequence)

    def longer(self, dag: Parents, shortest: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        """Each with one more cause of a target or an outcome, which may faintly cause the other."""
        whole = self._with_all_parents(dag)
        for idle in sorted(set(whole).difference(shortest)):
            yield tuple(node for node in whole if node in shortest or node == idle)
        affected = descendants_of(dag, self.targets)
        mediators = (_ancestors_of(dag, self.outcomes) & affected).difference(self.targets)
        causes = {parent for node in mediators | self.outcomes for parent in dag[node]}
        first = min(map(shortest.index, self.targets))
        for node in sorted(causes.difference(affected, whole)):
            if self._may_confound[node]:
                yield (*sorted([node, *shortest[:first]]), *shortest[first:])

    def _with_all_parents(self, dag: Parents) -> list[int]:
        """An outcome follows a target unless it is its parent, or the knowledge says otherwise."""
        caused = {target: descendants_of(dag, [target]) for target in self.targets}
        targets = sorted(caused, key=lambda target: (-len(caused[target]), target))
        sequence: list[int] = []
        for turn, target in enumerate(targets):
            later = set[int]().union(*(caused[t] | self._may_follow[t] for t in targets[turn:]))
            earlier = {*dag[target], *(node for node in self.observed if node not in later)}
            sequence += [*sorted(earlier.difference(sequence)), target]
        return sequence + [node for node in self.observed if node not in sequence]

    def _is_idle(self, node: int, sequence: list[int], dag: Parents) -> bool:
        """Whether it tells nothing about what follows its target, given all that comes before."""
        start = min(at for at in map(sequence.index, self.targets) if at > sequence.index(node))
        return all(
            _are_separated(dag, node, later, set(sequence[:at]) - {node})
            for at, later in enumerate(sequence)
            if at > start and later not in self._always_set
        )


def _ancestors_of(dag: Parents, nodes: Collection[int]) -> set[int]:
    found, frontier = set(nodes), list(nodes)
    while frontier:
        new = set(dag[frontier.pop()]) - found
        found |= new
        frontier += new
    return found


def _are_separated(dag: Parents, a: int, b: int, given: set[int]) -> bool:
    """d-separation: no chain of the ancestors' families joins the two, once `given` is gone."""
    families = [{node, *dag[node]} - given for node in _ancestors_of(dag, {a, b, *given})]
    reached = {a}
    while b not in reached:
        if not (touched := [own for own in families if not reached.isdisjoint(own)]):
            return True
        families = [own for own in families if reached.isdisjoint(own)]
        reached.update(*touched)
    return False
