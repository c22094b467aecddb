"""Turns a graph that is no valid class, as PC often returns, into one with the same skeleton."""

from collections import defaultdict
from itertools import combinations

import networkx as nx

from .._core.errors import GraphError, listing
from .draft import Draft, Pair
from .pdag import Arc, Pdag


def repair_draft(draft: Draft) -> tuple[Draft, tuple[str, ...]]:
    """A valid class, and one sentence for each edge that had to change."""
    if draft.latent:
        raise GraphError(
            f"The graph declares {listing(draft.latent)} latent, which no change of direction "
            "mends. Measure it, or remove it from the graph."
        )
    given = _one_edge_a_pair(draft)
    mended = _mend(given)
    arcs, undirected = mended.named_arcs(), mended.named_undirected()
    result = Draft(draft.nodes, dict.fromkeys(arcs), dict.fromkeys(undirected))
    before, after = _by_pair(draft), _by_pair(result)
    changes = (
        f"{' and '.join(edges)} " + (f"became {after[pair][0]}" if pair in after else "was removed")
        for pair, edges in sorted(before.items())
        if edges != after.get(pair)
    )
    return result, tuple(changes)


def _by_pair(draft: Draft) -> dict[Pair, list[str]]:
    edges = defaultdict(list)
    for a, b in sorted(draft.directed):
        edges[min(a, b), max(a, b)].append(f"{a} -> {b}")
    for mark, kind in ("--", draft.undirected), ("<->", draft.bidirected):
        for a, b in map(sorted, kind):
            edges[a, b].append(f"{a} {mark} {b}")
    return dict(edges)


def _one_edge_a_pair(draft: Draft) -> Pdag:
    """Keeps an arrow that has no opposite, and leaves every other pair undirected."""
    arcs = {(a, b) for a, b in draft.directed if (b, a) not in draft.directed}
    rest = [(a, b) for a, b in _by_pair(draft) if a != b and not {(a, b), (b, a)} & arcs]
    return Pdag(sorted(draft.nodes), arcs, rest)


def _mend(given: Pdag) -> Pdag:
    dag = _nearest_dag(given)
    mended = dag.copy()
    for node, parents in enumerate(dag.parents):
        # An arrow stays if it was given, or if it is part of a collider that must now be drawn.
        unneeded = [p for p in parents - given.parents[node] if len(parents - dag.adjacent[p]) == 1]
        mended.unorient((parent, node) for parent in unneeded)

    # A greedy choice may have been made needless by a later one.
    while True:
        changed = [
            [(other, node) for other in sorted(parents - given.parents[node])]
            for node, parents in enumerate(mended.parents)
        ]
        loosened = [(a, b) for a, nodes in enumerate(mended.neighbours) for b in sorted(nodes)]
        attempts = [group for group in changed if group]
        attempts += [[arc] for group in changed if len(group) > 1 for arc in group]
        attempts += [[(a, b)] for a, b in loosened if b in given.children[a]]
        before = mended
        for arcs in attempts:
            trial = _restored(mended, given, arcs)
            if trial.parents != mended.parents and _has_member(trial):
                mended = trial
        if mended is before:
            return mended


def _nearest_dag(given: Pdag) -> Pdag:
    """Dor and Tarsi's algorithm, which takes the cheapest node as a sink whenever it is stuck."""
    left = set(range(len(given.names)))
    parents = given.peel_sinks(left)
    while left:
        sink = min(_downstream(given, left), key=lambda node: (_cost(given, node, left), node))
        left.remove(sink)
        parents[sink] = tuple(given.adjacent[sink] & left)
        parents.update(given.peel_sinks(left))
    names = given.names
    return Pdag(names, ((names[a], names[b]) for b, nodes in parents.items() for a in nodes))


def _downstream(given: Pdag, left: set[int]) -> set[int]:
    """The nodes at the fault itself, without those that are stuck only for being above it."""
    onward = nx.DiGraph({n: (given.children[n] | given.neighbours[n]) & left for n in left})
    return set().union(*nx.attracting_components(onward))


def _cost(given: Pdag, node: int, left: set[int]) -> tuple[int, int]:
    """How many edges change if `node` is a sink, and how many colliders that adds."""
    around, kept = given.adjacent[node] & left, given.parents[node]
    colliders = [
        pair
        for pair in combinations(around, 2)
        if pair[1] not in given.adjacent[pair[0]] and not kept.issuperset(pair)
    ]
    changed = (given.children[node] & left).union(*colliders) - kept
    return len(changed), len(colliders)


def _restored(mended: Pdag, given: Pdag, edges: list[Arc]) -> Pdag:
    trial = mended.copy()
    for a, b in edges:
        for tail, head in (a, b), (b, a):
            if head in trial.children[tail]:
                trial.unorient([(tail, head)])
        for tail, head in (a, b), (b, a):
            if head in given.children[tail]:
                trial.orient(tail, head)
    return trial


def _has_member(pdag: Pdag) -> bool:
    left = set(range(len(pdag.names)))
    pdag.peel_sinks(left)
    return not left
