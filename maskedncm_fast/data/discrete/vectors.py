"""Nodes that own several columns. Each becomes one variable, whose states are the rows seen."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._core.errors import DataError, InputError, suggestion
from .contingency import group_rows
from .counts import Counts, JointCounts
from .encoding import code_type, refuse_too_many

_INDEXED = re.compile(r"(.+)\[(\d+)\]", re.DOTALL)


class Vectors(dict[str, tuple[str, ...]]):
    """The columns of each vector-valued node."""

    @staticmethod
    def of(given: Any, nodes: Sequence[str], header: Iterable[Any]) -> "Vectors":
        """`given`, and each node Z that has no column of its own but has Z[0], Z[1] and so on."""
        given = {} if given is None else given
        if not isinstance(given, Mapping):
            raise InputError(
                f"`vectors` maps nodes to their columns, as in {{'z': ['a', 'b']}}, not {given!r}."
            )
        columns, indexed = set(map(str, header)), defaultdict(list)
        for column in columns.difference(nodes):
            if (match := _INDEXED.fullmatch(column)) and match[1] not in columns:
                indexed[match[1]].append((int(match[2]), column))
        found = {
            n: tuple(column for _, column in sorted(indexed[n])) for n in indexed if n in nodes
        }
        for node, own in given.items():
            if str(node) not in nodes:
                raise InputError(
                    f"`vectors` has {node!r}, which is not in the graph. {suggestion(node, nodes)}"
                )
            if isinstance(own, str) or not isinstance(own, Iterable) or not (own := list(own)):
                raise InputError(f"`vectors` gives {node!r} {own!r}. Give it a list of columns.")
            found[str(node)] = tuple(map(str, own))
        vectors = Vectors(sorted(found.items()))
        uses = Counter(vectors.columns(nodes) if vectors else ())
        if twice := [column for column, count in uses.items() if count > 1]:
            raise InputError(f"`vectors` uses the column {twice[0]!r} twice. Give it one node.")
        return vectors

    def columns(self, nodes: Iterable[str]) -> list[str]:
        return [column for node in nodes for column in self.get(node, (node,))]

    def joined(self, counts: Counts) -> Counts:
        """Counts of columns as counts of nodes. A joint state is labelled as in "0,1,1"."""
        if not self:
            return counts
        owners = {column: node for node, own in self.items() for column in own}
        states = {name: own for name, own in counts.states.items() if name not in owners}
        unusable = {owners.get(name, name): why for name, why in counts.unusable.items()}
        frames = {}
        for node, columns in self.items():
            if node not in unusable:
                codes = counts.sparse(columns).codes
                refuse_too_many(node, codes.shape[1])
                arrays = zip(columns, codes, strict=True)
                frames[node] = pd.DataFrame(
                    {c: counts.states[c].take(array) for c, array in arrays}
                )
                states[node] = joint_labels(node, frames[node])
        bags = (self._joined_bag(bag, counts, owners, states) for bag in counts.bags)
        return replace(
            counts,
            states=dict(sorted(states.items())),
            bags=tuple(bag for bag in bags if bag),
            unusable=unusable,
            vectors=frames,
        )

    def _joined_bag(
        self,
        bag: JointCounts,
        counts: Counts,
        owners: Mapping[str, str],
        states: Mapping[str, pd.Index],
    ) -> JointCounts | None:
        names = [n for n in dict.fromkeys(owners.get(c, c) for c in bag.names) if n in states]
        arrays: list[np.ndarray] = []
        for name in names:
            # Every bag holds every row, so each one sees the same joint states in the same order.
            columns = self.columns([name])
            own = [bag.codes[bag.names.index(column)] for column in columns]
            array = group_rows(own, [counts.sizes[c] for c in columns], len(bag.counts))[0]
            arrays.append(array.astype(code_type(len(states[name]))))
        sizes = [len(states[name]) for name in names]
        return JointCounts.tally(names, arrays, sizes, bag.counts) if names else None


def joint_labels(node: str, rows: pd.DataFrame) -> pd.Index:
    labels = pd.Index(
        [",".join(map(str, row)) for row in rows.itertuples(index=False)], dtype=object
    )
    if labels.has_duplicates:
        raise DataError(
            f"Two different states of the vector {node!r} are both written "
            f"{labels[labels.duplicated()][0]!r}. Take the commas out of its columns' labels."
        )
    return labels


def indexed_states(node: str, states: int, dimensions: int) -> pd.DataFrame:
    """Every state of a vector whose columns are called node[0], node[1] and so on."""
    digits = np.unravel_index(np.arange(states**dimensions), [states] * dimensions)
    kind = np.min_scalar_type(-states)
    return pd.DataFrame({f"{node}[{i}]": array.astype(kind) for i, array in enumerate(digits)})
