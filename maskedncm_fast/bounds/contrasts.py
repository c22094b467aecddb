"""For one treatment, the change of state that raises an outcome most surely."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from .._core.errors import InputError, QueryError
from ..inference.query import Query, Term
from ..inference.states import labels_of
from .answer import answer
from .methods import Solver
from .plausible import crude_ends
from .result import Bounds
from .study import MOST_ENUMERATED, Problem, Study

ROUNDING = 1e-12


class Contrast(NamedTuple):
    query: Query
    lower: float
    upper: float
    least: float  # the lower end, whatever the unseen rows hold
    unsupported_mass: float
    interval: tuple[float, float] | None = None
    plausible: tuple[float, float] | None = None

    @staticmethod
    def of(query: Query, bounds: Bounds) -> "Contrast":
        least, mass = min(bounds.lower, bounds.worst_case[0]), bounds.unsupported_mass
        return Contrast(
            query, bounds.lower, bounds.upper, least, mass, bounds.interval, bounds.plausible
        )


class ContrastBounds(Mapping[str, Bounds]):
    """Each treatment's whole result, worked out when it is first asked for."""

    def __init__(self, study: Study, queries: Mapping[str, Query], solver: Solver) -> None:
        self._study, self._queries, self._solver = study, queries, solver
        self._found: dict[str, Bounds] = {}

    def find(self, treatment: str, executor: Any = None) -> Bounds:
        if treatment not in self._found:
            query = self._queries[treatment]
            self._found[treatment] = answer(self._study, query, self._solver, executor)
        return self._found[treatment]

    def __getitem__(self, treatment: str) -> Bounds:
        return self.find(treatment)

    def __contains__(self, treatment: object) -> bool:
        return treatment in self._queries

    def __iter__(self) -> Iterator[str]:
        return iter(self._queries)

    def __len__(self) -> int:
        return len(self._queries)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def treated(outcome: Term, treatment: str, state: Any) -> Query:
    return Query.of_terms(replace(outcome, do=((treatment, state),)))


def best_contrast(study: Study, outcome: Term, treatment: str, solver: Solver) -> Query:
    """The change of state whose least effect over the class is greatest."""
    states = labels_of(study.counts.states[treatment])
    if study.premises and study.premises.need_for_types(treated(outcome, treatment, states[0])):
        return _best_of_pairs(study, [treated(outcome, treatment, s) for s in states], solver)
    problems = [Problem(study, treated(outcome, treatment, state)) for state in states]
    if (members := study.dag_class.members(problems[0].query, MOST_ENUMERATED)) is None:
        raise InputError(
            f"The parents of {treatment!r} can be chosen in over {MOST_ENUMERATED:,} ways, too "
            "many to screen. Orient some of its edges, or leave it out of `treatments`."
        )
    ends = np.array([[own.counted(m).worst_case for m in members] for own in problems])
    unit = problems[0].coded[0].unit
    if study.table and np.ptp(ends, axis=0).max() < ROUNDING * unit:
        # The learned graph gives it no effect, so the rows say where a faint one may lie.
        with suppress(QueryError):  # some state never meets the conditions
            ends = crude_ends(problems, study.table)
    start, end = _best_states(ends / unit)
    return problems[end].query - problems[start].query


def _best_of_pairs(study: Study, terms: list[Query], solver: Solver) -> Query:
    """Under hidden causes, a difference's range does not follow from those of its terms."""
    quiet, ranked = replace(study, resampler=None).for_batch(()), []
    for first, second in combinations(terms, 2):
        found = answer(quiet, second - first, solver)
        ranked += [
            (found.lower, found.upper, second - first),
            (-found.upper, -found.lower, first - second),
        ]
    return max(ranked, key=lambda own: (round(own[0], 7), round(own[1], 7)))[2]


def quick_contrast(
    study: Study, outcome: Term, treatment: str, values: np.ndarray, unit: float
) -> Contrast:
    """The same with its range, from the `values` that `AllTreatments` gives."""
    start, end = _best_states(values[:, :, 1:3] / unit)
    states = labels_of(study.counts.states[treatment])
    query = treated(outcome, treatment, states[end]) - treated(outcome, treatment, states[start])
    gains, least = values[end, :, 0] - values[start, :, 0], values[end, :, 1] - values[start, :, 2]
    mass = float(values[[start, end], :, 3].max())
    return Contrast(query, float(gains.min()), float(gains.max()), float(least.min()), mass)


def _best_states(ends: np.ndarray) -> tuple[int, int]:
    """From and to, by the worst cases [state, member, (low, high)], so no unseen state wins."""
    best = []
    for state, own in enumerate(ends):
        gains = np.round((own[:, 0] - ends[:, :, 1]) / ROUNDING)  # [other state, member]
        merits = zip(gains.min(axis=1), gains.max(axis=1), range(len(ends)), strict=True)
        best.append((max(merit for merit in merits if merit[2] != state), state))
    (_, _, start), end = max(best)
    return start, end
