"""A graph as it was written down, before anything about it is checked."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from .._core import limits
from .._core.errors import GraphError, listing, suggestion

Pair = tuple[str, str]
Names = Iterable[Any] | Mapping[Any, Any] | None

# What an edge shows at each of its ends.
TAIL, HEAD, CIRCLE = "-", ">", "o"
Marks = tuple[str, str]
DIRECTED, UNDIRECTED, BIDIRECTED = (TAIL, HEAD), (TAIL, TAIL), (HEAD, HEAD)

_NUMBERED = re.compile(r"([XxV]?)(0|[1-9][0-9]{0,8})")


class AlreadyNamedError(GraphError):
    """`names` was given for a graph whose nodes have other names."""


def pag_error(evidence: str) -> GraphError:
    return GraphError(
        f"This is a PAG ({evidence}), not a DAG or a CPDAG. A PAG allows hidden confounders, and "
        "its circles leave open whether an edge is causal at all, so bounds over DAGs would not "
        "hold for it. Draw each hidden cause as a <-> edge, as `discover` does, or give the result "
        "of a search that assumes none, such as PC, GES or learn_cpdag."
    )


def selection_error(node: str) -> GraphError:
    return GraphError(
        f"{node!r} is marked as selected, and selection bias is not supported. Remove the mark "
        "if the rows are a sample of the whole population."
    )


@dataclasses.dataclass
class Draft:
    """Unlike a Graph, it may hold cycles. Each dict is a set that keeps its order."""

    nodes: dict[str, None] = dataclasses.field(default_factory=dict)
    directed: dict[Pair, None] = dataclasses.field(default_factory=dict)
    undirected: dict[Pair, None] = dataclasses.field(default_factory=dict)
    bidirected: dict[Pair, None] = dataclasses.field(default_factory=dict)
    latent: dict[str, None] = dataclasses.field(default_factory=dict)

    def add_node(self, name: str, latent: bool = False) -> None:
        if name not in self.nodes:
            if not name.strip() or len(name) > limits.NAME_LENGTH:
                raise GraphError(
                    f"A node is called {name[:40]!r}, but a name must have 1 to "
                    f"{limits.NAME_LENGTH:,} characters."
                )
            check_node_count(len(self.nodes) + 1)
            self.nodes[name] = None
        if latent:
            self.latent[name] = None

    def add_edge(self, a: str, b: str, at_a: str = TAIL, at_b: str = HEAD) -> None:
        if CIRCLE in (at_a, at_b):
            raise pag_error(f"it has the edge {a} {at_a.replace(HEAD, '<')}-{at_b} {b}")
        self.add_node(a)
        self.add_node(b)
        if at_a != at_b:
            self.directed[(a, b) if at_b == HEAD else (b, a)] = None
        else:
            edges = self.bidirected if at_a == HEAD else self.undirected
            edges[(b, a) if (b, a) in edges else (a, b)] = None
        check_edge_count(len(self.directed) + len(self.undirected) + len(self.bidirected))

    def opposite_arcs(self) -> list[Pair]:
        """One of each pair of opposite arcs, the one that was added first."""
        found: dict[Pair, None] = {}
        for a, b in self.directed:
            if a != b and (b, a) in self.directed and (b, a) not in found:
                found[a, b] = None
        return list(found)

    def merge_opposite_arcs(self) -> "Draft":
        """Read each pair of opposite arcs as one undirected edge."""
        for a, b in self.opposite_arcs():
            del self.directed[a, b], self.directed[b, a]
            self.add_edge(a, b, TAIL, TAIL)
        return self

    def renamed(self, names: Names) -> "Draft":
        """With `names` in place of numbered nodes, or with the changes in a mapping."""
        if names is None:
            return self
        if isinstance(names, Mapping):
            changes = {str(old): str(new) for old, new in names.items()}
            if unknown := sorted(changes.keys() - self.nodes.keys()):
                hint = suggestion(unknown[0], self.nodes)
                raise GraphError(f"`names` renames {unknown[0]!r}, which is not a node. {hint}")
            return self.relabelled(changes)
        given = name_list(names)
        numbered = numbered_order(self.nodes)
        if self.nodes.keys() <= set(given) and len(numbered or ()) != len(given):
            return self
        if numbered is None:
            raise AlreadyNamedError(
                f"The graph already has names ({listing(self.nodes)}), and nodes are never renamed "
                "by position. Leave `names` out, or give a mapping from old names to new."
            )
        if len(given) != len(numbered):
            raise GraphError(
                f"`names` has {len(given)} names, but the graph has {len(numbered)} nodes. Give "
                "one for each, in the order of the columns that the graph was made from."
            )
        return self.relabelled(dict(zip(numbered, given, strict=True)))

    def relabelled(self, changes: Mapping[str, str]) -> "Draft":
        new = {node: changes.get(node, node) for node in self.nodes}
        check_distinct(new.values())
        edges = (self.directed, self.undirected, self.bidirected)
        directed, undirected, bidirected = (
            {(new[a], new[b]): None for a, b in kind} for kind in edges
        )
        result = Draft({}, directed, undirected, bidirected)
        for old, name in new.items():
            result.add_node(name, old in self.latent)
        return result


def numbered_order(nodes: Iterable[str]) -> list[str] | None:
    """The nodes in order, when they are only numbers such as X1, X2 or 0, 1. Otherwise None."""
    matches = [_NUMBERED.fullmatch(node) for node in nodes]
    by_number = {int(match[2]): match[0] for match in matches if match}
    if len(by_number) < len(matches) or len({match[1] for match in matches if match}) != 1:
        return None
    first = min(by_number)
    is_run = first <= 1 and max(by_number) == first + len(by_number) - 1
    return [by_number[number] for number in sorted(by_number)] if is_run else None


def name_list(names: Any) -> list[str]:
    if isinstance(names, str | bytes | set | frozenset) or not isinstance(names, Iterable):
        raise GraphError(f"`names` must be a list of names in order, not {names!r}.")
    return [str(name) for name in names]


def check_distinct(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise GraphError(f"More than one node is called {listing(repeated)}. Rename one.")


def check_node_count(count: int) -> None:
    if count > limits.NODES:
        raise GraphError(f"The graph has more than {limits.NODES:,} nodes, which is the limit.")


def check_edge_count(count: int) -> None:
    if count > limits.EDGES:
        raise GraphError(f"The graph has more than {limits.EDGES:,} edges, which is the limit.")
