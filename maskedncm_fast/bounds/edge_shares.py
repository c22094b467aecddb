"""The share of a class's members that point each undirected edge forward.

A member of a connected part with no arrows has one source. Each biconnected block is oriented away
from its node nearest to that source, whatever the other blocks do. So blocks are counted alone.
"""

from collections.abc import Iterator
from fractions import Fraction

import networkx as nx

from ..graphs.identification import having_parents
from ..graphs.members import Members
from ..graphs.pdag import Pdag

Block = frozenset[int]


def forward_shares(part: Pdag) -> list[float]:
    """For each undirected edge (a, b) of a connected part, the share of the members with a -> b.

    It may raise UncountableError.
    """
    edges = part.undirected_edges()
    if any(part.parents) or not edges:
        return [float(share) for _, _, share in _shares(part)]
    totals = dict.fromkeys(edges, Fraction(0))
    for block, source, weight in _entries(part):
        nodes, own = sorted(block), _alone(part, block, source)
        for a, b, share in _shares(own):
            totals[nodes[a], nodes[b]] += weight * share
        for b, parents in enumerate(own.parents):
            for a in parents.intersection(range(b)):
                totals[nodes[a], nodes[b]] += weight
    return [float(totals[edge]) for edge in edges]


def _shares(pdag: Pdag) -> Iterator[tuple[int, int, Fraction]]:
    total = Members(pdag).count
    for a, b in pdag.undirected_edges():
        oriented = pdag.copy()
        oriented.assume(a, b)
        yield a, b, Fraction(Members(oriented).count, total)


def _alone(part: Pdag, block: Block, source: int | None) -> Pdag:
    """The block as a graph of its own, with `source` first if one is given."""
    edges = [(a, b) for a in block for b in part.neighbours[a] & block if a < b]
    own = Pdag(part.names_of(block), (), [(part.names[a], part.names[b]) for a, b in edges])
    return own if source is None else having_parents(own, {part.names[source]: ()})


def _entries(part: Pdag) -> Iterator[tuple[Block, int | None, Fraction]]:
    """The share of members whose source lies in a block (None), or beyond each of its cut nodes."""
    blocks = list(map(frozenset, nx.biconnected_components(nx.Graph(part.undirected_edges()))))
    holding: dict[int, list[Block]] = {}
    for block in blocks:
        for node in block:
            holding.setdefault(node, []).append(block)

    def count(block: Block, source: int | None) -> int:
        return Members(_alone(part, block, source)).count

    # The blocks form a tree. `inside` is in proportion to the members whose source is in a block,
    # and `below` to those whose source is in it or further from the root, but is not its entry.
    inside, below = {blocks[0]: Fraction(1)}, {blocks[0]: Fraction(1)}
    walk: list[tuple[Block, int | None, Block]] = [(blocks[0], None, blocks[0])]
    for block, entry, _ in walk:
        for cut in (node for node in block if node != entry and len(holding[node]) > 1):
            at_cut = inside[block] * count(block, cut) / count(block, None)
            for other in (other for other in holding[cut] if other is not block):
                inside[other] = at_cut * count(other, None) / count(other, cut)
                below[other] = inside[other] - at_cut
                walk.append((other, cut, block))
    beyond: dict[Block, dict[int, Fraction]] = {block: {} for block in blocks}
    for block, entry, above in reversed(walk):
        if entry is not None:
            below[above] += below[block]
            beyond[above][entry] = beyond[above].get(entry, 0) + below[block]
    total = below[blocks[0]]
    for block, entry, _ in walk:
        if entry is not None:
            beyond[block][entry] = total - inside[block] - sum(beyond[block].values())
        yield block, None, inside[block] / total
        yield from ((block, cut, weight / total) for cut, weight in beyond[block].items())
