"""What a bound rests on besides the counts: a learned graph, knowledge, and the sample's design."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._core.errors import InputError, WarningLog
from .._core.run import Run
from ..bounds.intervals.plan import Resampler, ResamplingPlan
from ..bounds.study import Study
from ..data.contingency import group_rows
from ..data.counts import Counts, maximal_groups
from ..data.encoding import code_type
from ..data.grouped_counts import count_by_group
from ..data.sample import Sample, load_sample
from ..data.table import Table
from ..discovery.cpdag.config import CpdagConfig
from ..discovery.cpdag.learner import Learner
from ..graphs.graph import Graph
from ..graphs.knowledge import as_knowledge
from .learn_cpdag import variable_names


class Grounds:
    """`options` has a value for each keyword of `bound`, and `reading` those of the table."""

    def __init__(self, data: Any, options: Mapping[str, Any], run: Run, reading: Any) -> None:
        self._data, self._options, self._run, self._reading = data, options, run, reading
        names = ("confidence", "resamples", "relearn", "retrain", "cluster")
        self._plan = ResamplingPlan.of(*(options[name] for name in names))
        self._knowledge = as_knowledge(options["knowledge"])
        self._learning = CpdagConfig.resolve(options["learning"])
        self._sample: Sample | None = None
        self._learner: Learner | None = None
        self._is_learned = False
        self.warnings = WarningLog()  # about learning

    @property
    def reads_rows(self) -> bool:
        """Whether the counts must come from `table`."""
        return bool(self._learner or self._plan) or self._options["sampling_weights"] is not None

    def graph(self, given: Graph | None) -> Graph:
        """The class to bound over: given or learned, less what the knowledge rules out."""
        learns = given is None or bool(self._options["relearn"])
        self._check(given is not None, learns)
        if learns:
            nodes = variable_names(self._options["columns"]) if given is None else given.nodes
            sample = self._load(nodes, (), self.warnings)
            sizes = {name: len(states) for name, states in sample.table.states.items()}
            settings = self._learning, self._run.backend, self._run.seed
            self._learner = Learner(sizes, self._knowledge, sample.efficiency, *settings)
            if given is None:
                self._is_learned = True
                return self._learner.learn(sample, self.warnings, self._run.progress)
        assert given is not None
        return given if self._knowledge is None else self._knowledge.apply(given)

    def table(
        self, required: Sequence[str], optional: Sequence[str], warnings: WarningLog
    ) -> Table:
        """A graph is used on the rows that it was learned from, which are not read again."""
        if self._learner and self._sample:
            return self._sample.table
        return self._load(required, optional, warnings).table

    def settled(self, study: Study, needs: Iterable[set[str]]) -> Study:
        """`study` with these grounds, ready to resample for queries that have these `needs`."""
        study.knowledge, study.learned = self._knowledge, self._is_learned
        if self._plan is None or (sample := self._sample) is None:
            return study
        counts, learner = study.counts, self._learner if self._plan.relearn else None
        needed = set[str]().union(*needs)
        bags = maximal_groups([n for n in bag.names if n in needed] for bag in counts.bags)
        bags = [learner.names] if learner else bags
        lines = {name: _codes_of(name, sample.table, counts) for name in set().union(*bags)}
        run = self._run
        grouped = count_by_group(sample, lines, counts.states, bags, run.seed, run.backend)
        clusters = None if sample.clusters is None else int(sample.clusters.max()) + 1
        relearn = learner.relearn if learner else None
        study.resampler = Resampler(self._plan, grouped, clusters, relearn)
        return study

    def _check(self, has_graph: bool, learns: bool) -> None:
        """Refuse the options that would have no effect, or cannot work together."""
        options = self._options
        if has_graph and options["columns"] is not None:
            raise InputError("`columns` says what to learn a graph of. Leave it or the graph out.")
        if options["learning"] is not None and not learns:
            raise InputError("`learning` says how to learn a graph. Leave it or the graph out.")
        if options["vectors"] and learns:
            raise InputError("A learned graph has a node for each column. Leave `vectors` out.")
        if options["experiments"] is not None and self._plan:
            raise InputError("`confidence` resamples one table. Leave it or `experiments` out.")
        if options["retrain"] and options["method"] == "exact":
            raise InputError("method='exact' trains no network. Leave `retrain` out.")

    def _load(
        self, required: Sequence[str] | None, optional: Sequence[str], warnings: WarningLog
    ) -> Sample:
        weights, cluster = self._options["sampling_weights"], self._options["cluster"]
        self._sample = load_sample(
            self._data,
            required,
            optional,
            weights,
            cluster,
            self._run.backend,
            warnings,
            self._reading,
        )
        return self._sample


def _codes_of(node: str, table: Table, counts: Counts) -> np.ndarray:
    if node not in counts.vectors:
        return table.lines[node]
    columns = list(counts.vectors[node].columns)
    lines = [table.lines[column] for column in columns]
    numbers, _ = group_rows(lines, [len(table.states[c]) for c in columns], table.rows)
    return numbers.astype(code_type(counts.sizes[node]))
