"""Learns an equivalence class from the distinct rows of a discrete table."""

from collections.abc import Callable, Mapping

import numpy as np

from ..._core.backend import ChosenBackend
from ..._core.errors import DataError, WarningLog, listing
from ..._core.progress import progress_bar
from ...data.discrete.counts import JointCounts
from ...data.discrete.table import Table
from ...graphs.graph import Graph
from ...graphs.knowledge import Knowledge, Rules
from ...graphs.pdag import Pdag
from .config import CpdagConfig
from .experiments import Interventions
from .hubs import without_chance_colliders
from .parent_pool import Dag
from .rivals import RIVAL_PRICES, Rivals
from .search import DagSearch
from .subset_scores import Prices, Rows, SubsetScores

# A resample takes its table's chance dependences for real, and adds its own. Half a nat for each
# occupied cell takes the former out again: Steck and Jaakkola, "Bias-Corrected Bootstrap and Model
# Uncertainty".
_RESAMPLING_BIAS = 0.5
_MOST_VARIABLES = 5000
_PROBED_ROWS = 2048


class Learner:
    """All that learning needs except the rows. `efficiency` is what one row is worth."""

    def __init__(
        self,
        sizes: Mapping[str, int],
        knowledge: Knowledge | None,
        efficiency: float,
        config: CpdagConfig,
        backend: ChosenBackend,
        seed: int,
    ) -> None:
        if len(sizes) > _MOST_VARIABLES:
            raise DataError(
                f"The table has {len(sizes):,} columns, and a graph is learned over at most "
                f"{_MOST_VARIABLES:,}. Choose some with `columns`."
            )
        # Numbering by name keeps the result independent of the order of the columns.
        self.names = tuple(sorted(sizes))
        self.sizes = [sizes[name] for name in self.names]
        self.efficiency, self.config, self.backend, self.seed = efficiency, config, backend, seed
        self.rules = None if knowledge is None else Rules(knowledge, self.names)
        self.allowed = np.ones((len(sizes), len(sizes)), bool)
        self.required = np.zeros_like(self.allowed)
        if rules := self.rules:
            self.allowed[:] = [[not rules.objection(a, b) for b in self.names] for a in self.names]
            for a, b in rules.required:
                self.required[self.names.index(a), self.names.index(b)] = True

    def learn(
        self,
        table: Table,
        warnings: WarningLog,
        progress: bool | None,
        interventions: Interventions | None = None,
    ) -> Graph:
        """The table's columns are this learner's, which `load_table` sorts by name."""
        parts = self._rows(table, interventions)
        dag = self._best_dag(parts, Prices.of(self.config), progress)
        most = self.config.most_parents
        if full := [name for name, own in zip(self.names, dag, strict=True) if len(own) >= most]:
            warnings.add(
                f"The learned graph gives {listing(full)} as many parents as `most_parents` allows "
                f"({most}), so edges may be missing. Raise it in the config."
            )
        return _graph_of(self._class_of(dag, parts))

    def relearn(self, resample: JointCounts) -> Graph:
        parts = [_all_rows(*_mixed(resample))]
        prices = Prices.of(self.config)._replace(occupied_cell=_RESAMPLING_BIAS)
        return _graph_of(self._class_of(self._best_dag(parts, prices, False), parts))

    def rivals(self, table: Table, learned: Graph, progress: bool | None) -> Rivals:
        """Searches on from the class that was `learned`, under the score that judges its rivals."""
        parts, start = self._rows(table, None), learned._as_class().member_parents()
        with progress_bar("Scoring other graphs", None, progress, "family") as bar:
            search = self._search(parts, RIVAL_PRICES, bar.update)
            best = self._class_of(search.run(start), parts)
        return Rivals(best, search.pool, search.scores, self.config.most_parents, self.seed)

    def _rows(self, table: Table, interventions: Interventions | None) -> list[Rows]:
        codes, weights = np.stack(table.codes), table.weights
        if interventions:
            return _unset_rows(codes, weights, interventions)
        probe = codes[:, :: max(codes.shape[1] // _PROBED_ROWS, 1)]
        # Merging equal rows costs more than it saves unless many are equal.
        if len({row.tobytes() for row in probe.T}) < 0.75 * probe.shape[1]:
            codes, weights = _mixed(JointCounts.tally(self.names, list(codes), self.sizes, weights))
        return [_all_rows(codes, weights)]

    def _search(
        self, parts: list[Rows], prices: Prices, on_families: Callable[[int], object]
    ) -> DagSearch:
        parts = [part._replace(weights=part.weights * self.efficiency) for part in parts]
        scores = SubsetScores(parts, self.sizes, prices, self.backend)
        return DagSearch(scores, self.allowed, self.required, self.config, self.seed, on_families)

    def _best_dag(self, parts: list[Rows], prices: Prices, progress: bool | None) -> Dag:
        with progress_bar("Learning the graph", None, progress, "family") as bar:
            search = self._search(parts, prices, bar.update)
            best = search.run()
        return without_chance_colliders(best, search.order, search.pool, search.scores, self.seed)

    def _class_of(self, dag: Dag, parts: list[Rows]) -> Pdag:
        arcs = [(a, b) for b, own in enumerate(dag) for a in own]
        named = [(self.names[a], self.names[b]) for a, b in arcs]
        pdag = Pdag(self.names, named).equivalence_class()
        # Two nodes are scored on different rows when an experiment sets just one of them.
        part_of = np.argmax([part.children for part in parts], axis=0).tolist()
        for a, b in arcs:
            if part_of[a] != part_of[b] and b in pdag.neighbours[a]:
                pdag.assume(a, b)
        return self.rules.orient(pdag) if self.rules else pdag


def _graph_of(pdag: Pdag) -> Graph:
    return Graph(pdag.names, pdag.named_arcs(), pdag.named_undirected())


def _all_rows(codes: np.ndarray, weights: np.ndarray | None) -> Rows:
    weights = np.ones(codes.shape[1]) if weights is None else weights
    return Rows(codes, weights, np.ones(len(codes), bool))


def _unset_rows(
    codes: np.ndarray, weights: np.ndarray | None, interventions: Interventions
) -> list[Rows]:
    """A variable follows its own causes only in the rows where it was not set."""
    whole, is_set = _all_rows(codes, weights), interventions.is_set
    return [
        Rows(codes, whole.weights * ~tables[interventions.sources], (is_set == tables).all(axis=1))
        for tables in np.unique(is_set, axis=0)
    ]


def _mixed(rows: JointCounts) -> tuple[np.ndarray, np.ndarray]:
    """Sorted rows would hit the same cell time after time, and wait for each other."""
    order = np.random.default_rng(0).permutation(len(rows.counts))
    return rows.codes.take(order, axis=1), rows.counts[order]
