"""The few tests of the graph that `bound` runs: those that bear most on each query."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice

import numpy as np

from .._core.run import Run
from ..checking.independences import (
    Independence,
    edge_to_add,
    independences_near,
    independences_of_outsiders,
)
from ..checking.p_values import readable_p, rejected, run_tests
from ..data.discrete.counts import Counts
from ..data.discrete.scales import is_measured
from ..data.discrete.table import Table
from ..inference.query import Query
from .response_types.premises import Premises

# Nobody asked for these tests, so they must be quick and their false alarms rare.
_SIGNIFICANCE = 0.001
_MOST_TESTS, _MOST_GIVEN, _MOST_CELLS = 24, 16, 2**17

Variables = tuple[tuple[str, ...], ...]  # a query's targets, and what it observes


class FitTests:
    """Chosen from the graph alone, so that a stream can count their tables in its one pass."""

    def __init__(
        self, premises: Premises, queries: Iterable[Query], run: Run, candidates: Collection[str]
    ) -> None:
        """A query without targets is the outcome of `screen`, and `candidates` its treatments."""
        dag_class = premises.mixed.whole
        self._graph, self._run = dag_class.graph, replace(run, progress=False)
        self._tests: dict[Variables, list[Independence]] = {}
        self._near: dict[Variables, set[Independence]] = {}
        for key, query in {(query.targets, query.observed): query for query in queries}.items():
            implied = premises.class_for(query).implied
            tests = _first(implied(independences_near(dag_class, query)))
            outsiders = independences_of_outsiders(dag_class, query)
            if query.targets:
                self._tests[key] = _first(chain(tests, implied(outsiders)))
            else:
                idle = _first(implied(test for test in outsiders if test.a in candidates))
                self._tests[key] = tests = idle + tests
            self._near[key] = set(tests)

    @property
    def groups(self) -> list[tuple[str, ...]]:
        return sorted({test.names for tests in self._tests.values() for test in tests})

    def misfits_in_table(self, table: Table) -> dict[Variables, str]:
        """A warning for each query whose tests fail."""
        sizes = {name: len(states) for name, states in table.states.items()}
        rows = table.rows if table.repeats is None else table.repeats.sum()
        chosen, tests = self._affordable(sizes, rows, set())
        return self._misfits(chosen, tests, run_tests(table, tests, self._run, only_small=True))

    def misfits_in_counts(self, counts: Counts, binned: set[str]) -> dict[Variables, str]:
        """The same from a stream, which cannot hold its `binned` columns fixed finely enough."""
        binned = binned | {name for name, own in counts.states.items() if is_measured(own)}
        chosen, tests = self._affordable(counts.sizes, counts.total, binned)
        found = np.empty((len(tests), 2))
        for number, test in enumerate(tests):
            bag = counts.sparse(test.names)
            states = {name: counts.states[name] for name in bag.names}
            table = Table(bag.names, states, list(bag.codes), bag.counts, repeats=bag.counts)
            found[number] = run_tests(table, [test], self._run, only_small=True)[0]
        return self._misfits(chosen, tests, found)

    def _affordable(
        self, sizes: Mapping[str, int], rows: float, coarse: set[str]
    ) -> tuple[dict[Variables, list[int]], list[Independence]]:
        """The places of each query's tests, in a list of them all."""

        @cache
        def strata(given: tuple[str, ...]) -> float:
            is_usable = coarse.isdisjoint(given)
            return is_usable * min(math.prod(sizes.get(name, 0) for name in given), rows)

        places: dict[Independence, int] = {}
        chosen: dict[Variables, list[int]] = {}
        for key, tests in self._tests.items():
            chosen[key], cells = [], 0.0
            for test in tests:
                own = strata(test.given) * sizes.get(test.a, 0) * sizes.get(test.b, 0)
                if own and cells < _MOST_CELLS:
                    chosen[key].append(places.setdefault(test, len(places)))
                    cells += own
        return chosen, list(places)

    def _misfits(
        self,
        chosen: Mapping[Variables, list[int]],
        tests: Sequence[Independence],
        found: np.ndarray,
    ) -> dict[Variables, str]:
        misfits = {}
        for key, places in chosen.items() if (found[:, 0] <= _SIGNIFICANCE).any() else ():
            failed = np.array(places, int)[rejected(found[places, 0], _SIGNIFICANCE)]
            clearest = sorted(failed, key=lambda place: (found[place, 0], -found[place, 1]))
            p_values = {tests[place]: found[place, 0] for place in clearest}
            bearing = (
                t for t in p_values if t in self._near[key] or _confounds(t.a, p_values, key)
            )
            if test := next(bearing, None):
                misfits[key] = (
                    f"The data contradict the graph: it makes {test} independent, and they are not "
                    f"({readable_p(p_values[test])}). The answer may be far off. Add the edge "
                    f"{edge_to_add(self._graph, test.a, test.b)}, or a common cause. `check` "
                    "(maskedncm check) lists every failure."
                )
        return misfits


def _first(tests: Iterable[Independence]) -> list[Independence]:
    return [test for test in islice(tests, _MOST_TESTS) if len(test.given) <= _MOST_GIVEN]


def _confounds(outsider: str, failed: Iterable[Independence], variables: Variables) -> bool:
    """A variable that the graph leaves aside matters only if both sides of the query follow it."""
    followers = {test.b for test in failed if test.a == outsider}
    return not any(map(followers.isdisjoint, variables))
