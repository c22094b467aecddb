"""Which variables to adjust for, given a graph with directed, bidirected and undirected edges.

A set is valid in a mixed graph when it holds nothing forbidden (what lies on a causal path from
the treatment to the outcome, or descends from such a node), and blocks every other path between
them: Shpitser, VanderWeele and Robins, "On the Validity of Covariate Adjustment for Estimating
Causal Effects". With undirected edges, it has to be valid in every member of the graph's class.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

from .._core.errors import GraphError, WarningLog, listing
from ..data.sources.frames import open_table
from ..graphs.graph import Graph
from ..graphs.identification import shares_of
from ..graphs.job_input import check_graph_is_named, graph_for
from ..graphs.members import UncountableError
from ..graphs.pdag import Pdag
from .backdoors import Backdoors, Step
from .options import EffectOptions

_MOST_MEMBERS = 4096
_MOST_SETS_TRIED = 8192
_USE_RANGE = "Orient those you can, or use `effect_range`, which gives the effect under each."
_USE_BOUND = "If a cause stays hidden, `bound` gives the range that the data allow."


class NoAdjustmentSetError(GraphError):
    """The graph leaves no set of measured variables whose adjustment gives the effect."""


class Adjustment(NamedTuple):
    """What some DAGs of a class need."""

    parents: tuple[str, ...]  # the treatment's
    covariates: tuple[str, ...] | None  # None where the treatment does not cause the outcome
    share: float  # of the class's DAGs; NaN where they cannot be counted


def read_graph_for(
    data: Any, options: EffectOptions, warnings: WarningLog
) -> tuple[Any, Graph, list[str]]:
    """The data to read on from, the graph, and the nodes that may be adjusted for."""
    names, needed = options.table.names, [options.treatment, options.outcome]
    graph = graph_for(data, options.graph, names, options.convention)
    check_graph_is_named(graph, needed)
    if unknown := [name for name in options.covariates or () if name not in graph.nodes]:
        warnings.add(f"The graph has no node for {listing(unknown)}, so they were left out.")
    if options.covariates is None:
        # Nodes that the table lacks are hidden, and columns that the graph lacks are unused.
        opened = open_table(data, [*graph.nodes, *needed], names)
        return opened.data, graph, [name for name in opened.found if name not in graph.latent]
    return data, graph, [name for name in options.covariates if name not in graph.latent]


def adjustment_set(
    graph: Graph,
    treatment: str,
    outcome: str,
    available: Collection[str],
    warnings: WarningLog,
    by: str | None = None,
) -> tuple[str, ...]:
    """A subset of `available` that is valid in every DAG, also within the groups of `by`.

    It leaves out the variables that would only add variance.
    """
    pdag, t, y = _closed(graph, treatment, outcome)
    if by is not None and by not in pdag.index:
        raise GraphError(
            f"`by` names {by!r}, for which the graph has no node. Add it, with its edges."
        )
    kept = set() if by is None else {pdag.index[by]}
    if kept & pdag.possible_descendants(t):
        raise GraphError(
            f"In the graph {treatment!r} may cause {by!r}, so its groups differ between the arms. "
            "Give `by` a column that was settled before the treatment."
        )
    members = [member for member, _ in _distinct_members(graph, pdag, t, y, kept)]
    forbidden = set.union({t, y}, *(member.forbidden for member in members))
    allowed = {n for n in members[0].parents if n not in forbidden and pdag.names[n] in available}
    for member in members:
        _canonical_set(member, allowed | kept, forbidden, pdag.names, len(members) > 1)

    candidates = (chosen | kept for chosen in _candidates(members, allowed))
    for chosen in islice(candidates, max(_MOST_SETS_TRIED, len(members) + 1)):
        if not any(member.open_path(chosen) for member in members):
            if not any(member.forbidden for member in members):
                warnings.add(
                    f"The graph has no causal path from {treatment!r} to {outcome!r}, so it "
                    "implies no effect. An estimate far from zero contradicts the graph."
                )
            return pdag.names_of(kept.union(*(m.informative(chosen) for m in members)))
    verdict = "was found" if next(candidates, None) is not None else "exists"
    raise NoAdjustmentSetError(
        f"No valid adjustment set {verdict} for the effect of {treatment!r} on {outcome!r}: "
        f"the ways to orient the undirected edges need different sets. {_USE_RANGE}"
    )


def adjustment_sets(
    graph: Graph, treatment: str, outcome: str, available: Collection[str]
) -> list[Adjustment]:
    """One for each way to orient the edges that decide which sets are valid."""
    pdag, t, y = _closed(graph, treatment, outcome)
    measured, found = {pdag.index[name] for name in available if name in pdag.index}, []
    for member, oriented in _distinct_members(graph, pdag, t, y, set()):
        covariates, forbidden = None, member.forbidden | {t, y}
        if member.causal:
            chosen = _canonical_set(member, measured - forbidden, forbidden, pdag.names, False)
            covariates = pdag.names_of(member.informative(chosen))
        found.append((pdag.names_of(member.parents[t]), covariates, oriented.copy()))
    try:
        shares = shares_of(pdag, [oriented for _, _, oriented in found])
    except UncountableError:
        shares = [math.nan] * len(found)
    merged: dict[Any, float] = {}
    for (parents, covariates, _), share in zip(found, shares, strict=True):
        merged[parents, covariates] = merged.get((parents, covariates), 0) + share
    return [Adjustment(parents, own, share) for (parents, own), share in merged.items()]


def _closed(graph: Graph, treatment: str, outcome: str) -> tuple[Pdag, int, int]:
    pdag = Pdag(sorted(graph.nodes), graph.directed, graph.undirected)
    t, y = pdag.index_of(treatment), pdag.index_of(outcome)
    pdag.member_parents()  # raises unless the class has a member
    pdag.close()
    return pdag, t, y


def _canonical_set(
    member: Backdoors, allowed: set[int], forbidden: set[int], names: Sequence[str], of_many: bool
) -> set[int]:
    """In one graph, if any set is valid then so are all the allowed ancestors."""
    if path := member.open_path(allowed & member.ancestors):
        absent = [names[node] for node, _ in path[1:-1] if node not in allowed | forbidden]
        raise _no_set(names, path, absent, of_many)
    return allowed & member.ancestors


def _distinct_members(
    graph: Graph, pdag: Pdag, t: int, y: int, kept: set[int]
) -> Iterator[tuple[Backdoors, Pdag]]:
    """One member for each way to orient the edges at the treatment and at confounded nodes.

    Members that agree there have the same separations and forbid the same nodes, so they have the
    same valid sets. Each comes with the graph of them all, which lasts until the next.
    """
    # A valid set stays valid when cut down to these, so the rest of the graph is beside the point.
    relevant = pdag.possible_ancestors([t, y, *kept])
    spouses: dict[int, set[int]] = {node: set() for node in relevant}
    for a, b in ((pdag.index[a], pdag.index[b]) for a, b in graph.bidirected):
        if a in relevant and b in relevant:
            spouses[a].add(b)
            spouses[b].add(a)
    targets = sorted({t, *(node for node, others in spouses.items() if others)})
    for count, oriented in enumerate(pdag.orientations_at(targets)):
        if count == _MOST_MEMBERS:
            unsettled = [pdag.names[node] for node in targets if pdag.neighbours[node]]
            raise GraphError(
                f"The undirected edges at {listing(unsettled)} can be oriented in over "
                f"{_MOST_MEMBERS:,} ways, too many to check a set against. Orient some of them."
            )
        yield Backdoors(oriented.member_parents(relevant), spouses, t, y, kept), oriented


def _candidates(members: Sequence[Backdoors], allowed: set[int]) -> Iterator[set[int]]:
    """The likeliest sets first, then every subset."""
    likely = [allowed & member.ancestors for member in members]
    subsets = (
        set(c) for n in range(len(allowed), -1, -1) for c in combinations(sorted(allowed), n)
    )
    return chain([set.union(*likely)], likely, subsets)


def _no_set(
    names: Sequence[str], path: list[Step], absent: list[str], oriented: bool
) -> NoAdjustmentSetError:
    shown = " ".join(f"{edge} {names[node]}" for node, edge in path).strip()
    where = " in one way to orient the undirected edges" if oriented else ""
    if absent:
        remedy = (
            f"Add {listing(absent)} to the data, and to `covariates` if you gave them. {_USE_BOUND}"
        )
    elif oriented and all(edge != "<->" for _, edge in path):
        remedy = _USE_RANGE
    else:
        remedy = f"Measure any hidden cause on that path, or correct the graph. {_USE_BOUND}"
    return NoAdjustmentSetError(
        f"No valid adjustment set exists for the effect of {names[path[0][0]]!r} on "
        f"{names[path[-1][0]]!r}: the path {shown} is not causal{where}, and no set of covariates "
        f"blocks it without adding another bias. {remedy}"
    )
