"""One DAG with its mechanisms: a model that can be sampled from and asked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from .._core.container import Saveable
from .._core.errors import (
    DataError,
    InputError,
    QueryError,
    check_seed,
    check_whole,
    suggestion,
    warn,
)
from .coded_query import code_query
from .evaluation import estimate
from .mechanisms import Dag, Mechanisms
from .query import Query, settings_of
from .query_text import as_query
from .sampling import ancestral_order, sample_codes
from .states import state_code


@dataclass(frozen=True, eq=False, repr=False)
class CausalModel(Saveable):
    """A structural causal model over the user's own columns and labels."""

    nodes: tuple[str, ...]
    parents: Dag
    states: Mapping[str, pd.Index]
    mechanisms: Mechanisms
    unusable: Mapping[str, str]  # why the data gave some nodes no states
    # For each node that owns several columns, a row of them for each of its states.
    vectors: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    @cached_property
    def dag(self) -> nx.DiGraph:
        dag = nx.DiGraph()
        dag.add_nodes_from(self.nodes)
        dag.add_edges_from((parent, node) for node in self.nodes for parent in self.parents[node])
        return dag

    @property
    def networks(self) -> tuple[Any, ...]:
        """The `torch.nn.Module`s behind the mechanisms, each with the names of its variables."""
        return self.whole_mechanisms.networks

    @cached_property
    def whole_mechanisms(self) -> Mechanisms:
        """The mechanisms, with any that the query did not need fitted too."""
        # An intervention can cut a variable off from an unusable ancestor, so those are fitted too.
        families = sorted(self.parents.items())
        usable = self.states.keys()
        return self.mechanisms.covering([f for f in families if usable >= {f[0], *f[1]}])

    def sample(
        self, rows: int, *, do: Mapping[Any, Any] | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """Draw rows, with the variables in `do` set to the given states."""
        if check_whole("rows", rows) >= 2**32:
            raise InputError(f"`rows` must be under 2**32, not {rows}. Draw them in several calls.")
        settings = {name: state_code(name, s, self._states_of(name)) for name, s in settings_of(do)}
        order = self._usable(settings)
        if len(order) < len(self.nodes):
            left_out = list(filterfalse(set(order).__contains__, self.nodes))
            warn(
                f"The sample leaves out {', '.join(left_out)}, which the data cannot model. "
                f"{self.unusable[next(name for name in left_out if name in self.unusable)]}"
            )
        codes = sample_codes(
            self.whole_mechanisms, self.parents, order, settings, rows, check_seed(seed)
        )
        columns: dict[str, Any] = {}
        for name in filter(codes.__contains__, self.nodes):
            if name in self.vectors:
                owned = self.vectors[name].items()
                columns |= {str(c): _labelled(codes[name], pd.Index(own)) for c, own in owned}
            else:
                columns[name] = _labelled(codes[name], self.states[name])
        return pd.DataFrame(columns, copy=False)

    def probability(self, query: Query | str, *, seed: int = 0) -> float:
        """The value of any query in this model."""
        asked = as_query(query)
        states = {name: self._states_of(name) for name in (*asked.observed, *asked.targets)}
        coded = code_query(asked, states)
        for term in coded:
            for name in ancestral_order(self.parents, term.observed, term.do):
                self._states_of(name)
        return estimate(coded, self.parents, self.whole_mechanisms, check_seed(seed)).value

    def _states_of(self, name: str) -> pd.Index:
        if name in self.unusable:
            raise DataError(self.unusable[name])
        if name not in self.states:
            raise QueryError(f"The model has no variable {name!r}. {suggestion(name, self.nodes)}")
        return self.states[name]

    def _usable(self, do: Mapping[str, int]) -> list[str]:
        """The nodes, parents first, less those that rest on a column which the data lacks."""
        usable: dict[str, None] = {}
        for name in ancestral_order(self.parents, self.nodes):
            if name in do or (name in self.states and all(p in usable for p in self.parents[name])):
                usable[name] = None
        return list(usable)

    def __repr__(self) -> str:
        arcs = sum(map(len, self.parents.values()))
        return f"<CausalModel of {len(self.nodes)} variables and {arcs} arcs>"


def _labelled(codes: np.ndarray, states: pd.Index) -> Any:
    dtype = states.dtype
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iufb":
        return states.take(codes).array
    labels = states.to_numpy()
    if labels.tolist() != list(range(len(labels))):
        return labels[codes]
    return codes.view(dtype) if dtype.itemsize == codes.itemsize else codes.astype(dtype)
