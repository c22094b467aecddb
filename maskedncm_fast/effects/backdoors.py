"""The paths between a treatment and an outcome that are not causal."""

from collections.abc import Iterable, Mapping, Sequence

from ..graphs.pdag import Parents

# A node, and the edge by which a path reached it: "->", "<-", "<->", or "" at the start.
Step = tuple[int, str]


class Backdoors:
    """One mixed graph without undirected edges, seen from a treatment and an outcome."""

    def __init__(
        self, parents: Parents, spouses: Mapping[int, set[int]], t: int, y: int, kept: set[int]
    ) -> None:
        """`kept` are the nodes that every set must hold."""
        self.parents, self.spouses, self.t, self.y = parents, spouses, t, y
        self.children: dict[int, list[int]] = {node: [] for node in parents}
        for node, own in parents.items():
            for parent in own:
                self.children[parent].append(node)
        self.ancestors = _reachable([t, y, *kept], parents)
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


def _reachable(start: Iterable[int], links: Mapping[int, Sequence[int]]) -> set[int]:
    queue = list(start)
    found = set(queue)
    for node in queue:
        queue += [other for other in links[node] if other not in found]
        found.update(links[node])
    return found
