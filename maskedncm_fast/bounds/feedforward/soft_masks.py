"""Algorithm 1's masks: one coupled pair of entries for each undirected edge."""

from itertools import combinations

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from ...graphs.pdag import Parents, Pdag
from ...ops._acyclicity import acyclicity
from .network import NamedNetwork

# Past this a sigmoid is too flat for the penalties to bring an edge back.
_LARGEST_LOGIT = 5.0


class SoftMasks:
    """`count` soft masks over a network's variables, which hold their own possible ancestors."""

    def __init__(
        self, named: NamedNetwork, pdag: Pdag, count: int, generator: torch.Generator
    ) -> None:
        place = {pdag.index[name]: position for name, position in named.index.items()}
        self._pdag, self._scope, self._backend = pdag, set(place), named.module.backend
        self.edges = [(a, b) for a, b in pdag.undirected_edges() if a in place]
        self._members: dict[tuple[bool, ...], Parents] = {}
        arrows = ((pdag.names[node], pdag.names_of(pdag.parents[node])) for node in place)
        self._fixed = named.tensor(named.adjacency(arrows))
        arcs = [*self.edges, *((b, a) for a, b in self.edges)]
        self._entries = self._places(named, arcs, place)
        # Only variables at an undirected edge can lie on a cycle.
        cyclic = sorted({a for a, _ in arcs})
        kept = named.tensor([place[node] for node in cyclic], torch.long)
        self._cyclic_fixed = self._fixed[kept][:, kept]
        self._cyclic_entries = self._places(named, arcs, {a: i for i, a in enumerate(cyclic)})

        # The graph is closed, so an arrow and an undirected edge never meet unshielded head first.
        number = {arc: position for position, arc in enumerate(arcs)}
        triples = [
            (number[a, middle], number[b, middle])
            for middle in place
            for a, b in combinations(sorted(pdag.neighbours[middle]), 2)
            if b not in pdag.adjacent[a]
        ]
        self._non_colliders = named.tensor(triples, torch.long).view(-1, 2).T.contiguous().unbind()

        uniform = torch.rand(
            count,
            len(self.edges),
            generator=generator,
            device=generator.device,
            dtype=torch.float32,
        )
        self.logits = (0.1 + 0.8 * uniform).logit().requires_grad_()

    @staticmethod
    def _places(named: NamedNetwork, arcs: list[tuple[int, int]], place: dict[int, int]) -> Tensor:
        return named.tensor([place[a] * len(place) + place[b] for a, b in arcs], torch.long)

    def shares(self) -> Tensor:
        """[count, 2 edges]: each edge's entry forwards, and then each one's backwards."""
        return torch.cat([self.logits, -self.logits], 1).sigmoid()

    def masks(self, shares: Tensor) -> Tensor:
        """[count, n, n]."""
        return _filled(self._fixed, self._entries, shares)

    def support(self) -> Tensor:
        return self._fixed.flatten().index_fill(0, self._entries, 1).view_as(self._fixed)

    def longest_path(self) -> int:
        """No member has a path through more variables, so this many rounds settle any of them."""
        blocks = nx.condensation(nx.DiGraph(self.support().cpu().numpy()))
        longest: dict[int, int] = {}
        for block in nx.topological_sort(blocks):
            before = max((longest[earlier] for earlier in blocks.predecessors(block)), default=0)
            longest[block] = before + len(blocks.nodes[block]["members"])
        return max(longest.values())

    def cycles(self, shares: Tensor) -> Tensor:
        """Theorem 2's penalty."""
        masks = _filled(self._cyclic_fixed, self._cyclic_entries, shares)
        return acyclicity(masks, backend=self._backend)

    def colliders(self, shares: Tensor) -> Tensor:
        """Proposition 1's penalty."""
        first, second = (shares.index_select(1, arcs) for arcs in self._non_colliders)
        return (first * second).sum(1)

    def keep_in_range(self) -> None:
        with torch.no_grad():
            self.logits.clamp_(-_LARGEST_LOGIT, _LARGEST_LOGIT)

    def members(self, leanings: Tensor) -> list[Parents]:
        """A member for each row of signed edge scores: the surest edges, and what they compel."""
        rounded = []
        for scores in leanings.detach().cpu().numpy():
            pdag = self._pdag.copy()
            for edge in np.argsort(-abs(scores), kind="stable"):
                a, b = self.edges[edge] if scores[edge] > 0 else self.edges[edge][::-1]
                if b in pdag.neighbours[a]:
                    pdag.assume(a, b)
            arrows = tuple(a in pdag.parents[b] for a, b in self.edges)
            if arrows not in self._members:
                self._members[arrows] = pdag.member_parents(self._scope)
            rounded.append(self._members[arrows])
        return rounded


def _filled(fixed: Tensor, entries: Tensor, shares: Tensor) -> Tensor:
    flat = fixed.flatten().expand(len(shares), -1)
    return flat.index_copy(1, entries, shares).view(len(shares), *fixed.shape)
