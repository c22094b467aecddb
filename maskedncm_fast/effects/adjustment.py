"""Which variables to adjust for, given a graph with directed, bidirected and undirected edges.

A set is valid in a mixed graph when it holds nothing forbidden (what lies on a causal path from
the treatment to the outcome, or descends from such a node), and blocks every other path between
them: Shpitser, VanderWeele and Robins, "On the Validity of Covariate Adjustment for Estimating
Causal Effects". With undirected edges, it has to be valid in every member of the graph's class.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice

from .._core.errors import GraphError, WarningLog, listing
from ..graphs.graph import Graph
from ..graphs.pdag import Parents, Pdag

_MOST_MEMBERS = 4096
_MOST_SETS_TRIED = 8192


class NoAdjustmentSetError(GraphError):
    """The graph leaves no set of measured variables whose adjustment gives the effect."""


def adjustment_set(
    graph: Graph, treatment: str, outcome: str, available: Collection[str], warnings: WarningLog
) -> tuple[str, ...]:
    """A valid subset of `available`, without the variables that would only add variance."""
    pdag = Pdag(sorted(graph.nodes), graph.directed, graph.undirected)
    t, y = pdag.index_of(treatment), pdag.index_of(outcome)
    pdag.member_parents()  # raises unless the class has a member
    pdag.close()
    # A valid set stays valid when cut down to these, so the rest of the graph is beside the point.
    relevant = pdag.possible_ancestors([t, y])
    spouses: dict[int, set[int]] = {node: set() for node in relevant}
    for a, b in ((pdag.index[a], pdag.index[b]) for a, b in graph.bidirected):
        if a in relevant and b in relevant:
            spouses[a].add(b)
            spouses[b].add(a)

    members = _distinct_members(pdag, spouses, t, y)
    forbidden = set.union({t, y}, *(member.forbidden for member in members))
    allowed = {node for node in relevant - forbidden if pdag.names[node] in available}
    for member in members:
        # In one graph, if any set is valid then so are all the allowed ancestors.
        if path := member.open_path(allowed & member.ancestors):
            absent = [pdag.names[n] for n, _ in path[1:-1] if n not in allowed | forbidden]
            raise _no_set(pdag.names, path, absent, len(members) > 1)

    candidates = _candidates(members, allowed)
    for chosen in islice(candidates, max(_MOST_SETS_TRIED, len(members) + 1)):
        if not any(member.open_path(chosen) for member in members):
            if not any(member.forbidden for member in members):
                warnings.add(
                    f"The graph has no causal path from {treatment!r} to {outcome!r}, so it "
                    "implies no effect. An estimate far from zero contradicts the graph."
                )
            return pdag.names_of(set().union(*(m.informative(chosen) for m in members)))
    verdict = "was found" if next(candidates, None) is not None else "exists"
    raise NoAdjustmentSetError(
        f"No valid adjustment set {verdict} for the effect of {treatment!r} on {outcome!r}: "
        "the ways to orient the undirected edges need different sets. Orient those you can."
    )


# A node, and the edge by which a path reached it: "->", "<-", "<->", or "" at the start.
Step = tuple[int, str]


class _Member:
    """One mixed graph without undirected edges, seen from a treatment and an outcome."""

    def __init__(self, parents: Parents, spouses: Mapping[int, set[int]], t: int, y: int) -> None:
        self.parents, self.spouses, self.t, self.y = parents, spouses, t, y
        self.children: dict[int, list[int]] = {node: [] for node in parents}
        for node, own in parents.items():
            for parent in own:
                self.children[parent].append(node)
        self.ancestors = _reachable([t, y], parents)
        self.causal = (_reachable([t], self.children) & _reachable([y], parents)) - {t}
        self.forbidden = _reachable(self.causal, self.children)

    def open_path(self, given: set[int]) -> list[Step]:
        """A non-causal walk from the treatment to the outcome that `given` leaves open, if any."""
        before = self._walk(self.t, given, skip_causal=True)
        step = next((step for step in before if step[0] == self.y), None)
        path = []
        while step is not None:
            path.append(step)
            step = before[step]
        return path[::-1]

    def informative(self, given: set[int]) -> set[int]:
        """The part of `given` that, with the treatment, screens the outcome off from the rest."""
        return given & {node for node, _ in self._walk(self.y, given | {self.t}, skip_causal=False)}

    def _walk(self, start: int, given: set[int], skip_causal: bool) -> dict[Step, Step | None]:
        """Each step of the walks whose colliders, and no other nodes, are given; shortest first."""
        before: dict[Step, Step | None] = {(start, ""): None}
        queue = [(start, "")]
        for step in queue:
            node, at_head = step[0], step[1].endswith(">")
            onward: list[Step] = []
            if node not in given:
                skipped = self.causal if skip_causal and node == start else ()
                onward += [(child, "->") for child in self.children[node] if child not in skipped]
            if at_head == (node in given):
                onward += [(parent, "<-") for parent in self.parents[node]]
                onward += [(spouse, "<->") for spouse in sorted(self.spouses[node])]
            for following in onward:
                if following[0] != start and following not in before:
                    before[following] = step
                    queue.append(following)
        return before


def _distinct_members(pdag: Pdag, spouses: Mapping[int, set[int]], t: int, y: int) -> list[_Member]:
    """One member for each way to orient the edges at the treatment and at confounded nodes.

    Members that agree there have the same separations and forbid the same nodes, so they have the
    same valid sets.
    """
    targets = sorted({t, *(node for node, others in spouses.items() if others)})
    members = []
    for oriented in pdag.orientations_at(targets):
        members.append(_Member(oriented.member_parents(spouses.keys()), spouses, t, y))
        if len(members) > _MOST_MEMBERS:
            unsettled = [pdag.names[node] for node in targets if pdag.neighbours[node]]
            raise GraphError(
                f"The undirected edges at {listing(unsettled)} can be oriented in over "
                f"{_MOST_MEMBERS:,} ways, too many to check a set against. Orient some of them."
            )
    return members


def _candidates(members: Sequence[_Member], allowed: set[int]) -> Iterator[set[int]]:
    """The likeliest sets first, then every subset."""
    likely = [allowed & member.ancestors for member in members]
    subsets = (
        set(c) for n in range(len(allowed), -1, -1) for c in combinations(sorted(allowed), n)
    )
    return chain([set.union(*likely)], likely, subsets)


def _reachable(start: Iterable[int], links: Mapping[int, Sequence[int]]) -> set[int]:
    queue = list(start)
    found = set(queue)
    for node in queue:
        queue += [other for other in links[node] if other not in found]
        found.update(links[node])
    return found


def _no_set(
    names: Sequence[str], path: list[Step], absent: list[str], oriented: bool
) -> NoAdjustmentSetError:
    shown = " ".join(f"{edge} {names[node]}" for node, edge in path).strip()
    where = " in one way to orient the undirected edges" if oriented else ""
    if absent:
        remedy = f"Add {listing(absent)} to the data, and to `covariates` if you gave them."
    elif oriented:
        remedy = "Orient the edges that you can, or measure any hidden cause."
    else:
        remedy = "Measure any hidden cause on that path, or correct the graph."
    return NoAdjustmentSetError(
        f"No valid adjustment set exists for the effect of {names[path[0][0]]!r} on "
        f"{names[path[-1][0]]!r}: the path {shown} is not causal{where}, and no set of covariates "
        f"blocks it without adding another bias. {remedy}"
    )
