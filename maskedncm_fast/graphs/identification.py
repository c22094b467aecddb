"""What a class says about an intervention before any data: whether its members agree, and how many
of them stand behind each choice of the targets' parents."""

from collections.abc import Collection, Iterable, Mapping

from .members import Members
from .pdag import Pdag


def is_identified(pdag: Pdag, targets: Collection[int], outcomes: Collection[int]) -> bool:
    """Whether all members of a closed graph give the outcomes one distribution, whatever the data.

    They do unless a causal path to an outcome can leave the targets by an undirected edge. See
    Perković, "Identifying causal effects in maximally oriented partially directed acyclic graphs".
    Conditions that no member makes a descendant of the targets change nothing.
    """
    for target in targets:
        for first in pdag.neighbours[target].difference(targets):
            onward = pdag.copy()
            onward.assume(target, first)
            for blocked in targets:
                onward.children[blocked], onward.neighbours[blocked] = set(), set()
            if first in outcomes or not onward.possible_descendants(first).isdisjoint(outcomes):
                return False
    return True


def part_around(pdag: Pdag, names: Iterable[str]) -> Pdag:
    """The graph on the nodes that undirected edges join to `names`.

    The rest of a closed graph is oriented independently, so shares within this part are shares of
    the whole class.
    """
    nodes = set().union(*pdag.undirected_components(pdag.index[name] for name in names))
    name = pdag.names.__getitem__
    arcs = [(name(a), name(b)) for b in nodes for a in pdag.parents[b] & nodes]
    edges = [(name(a), name(b)) for b in nodes for a in pdag.neighbours[b] if a < b]
    return Pdag(pdag.names_of(nodes), arcs, edges)


def having_parents(pdag: Pdag, parent_sets: Mapping[str, Collection[str]]) -> Pdag:
    """The closed graph of the members with this valid choice of parents."""
    oriented = pdag.copy()
    for name, parents in parent_sets.items():
        target = pdag.index[name]
        for other in pdag.neighbours[target]:
            if other in oriented.neighbours[target]:
                is_parent = pdag.names[other] in parents
                oriented.assume(*((other, target) if is_parent else (target, other)))
    return oriented


def shares_of(whole: Pdag, narrower: Iterable[Pdag]) -> list[float]:
    """The share of `whole`'s members in each narrower graph. It may raise UncountableError."""
    total = Members(whole).count
    return [Members(own).count / total for own in narrower]
