"""What the count tables say about a feed-forward run: whether it fits, and what it missed."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from ..._core.backend import ChosenBackend
from ..._core.errors import QueryError
from ...data.discrete.contingency import group_rows
from ...inference.evaluation import Estimate
from ...inference.mechanisms import Family, Mechanisms, normalised
from ..config import ExactConfig
from ..counted import method as exact
from ..evidence import Evidence
from ..study import MemberValue, Problem

_POOR_FIT = 0.02  # in a probability, or as a share of the outcome's range
_REDRAWS = 20
_DEVIATIONS = 3
_REFIT = "Give it more steps or a larger `hidden_width` in the config, or use method='exact'."


def warning_about_tables(
    used: Iterable[tuple[Mechanisms, Family]], evidence: Evidence
) -> str | None:
    misfit, (child, _) = max((evidence.misfit(family, own), family) for own, family in used)
    if misfit <= _POOR_FIT:
        return None
    return (
        f"The network has not fitted the data: its probabilities for {child!r} are off by about "
        f"{misfit:.2f} more than chance explains, so its values are not bounds. {_REFIT}"
    )


def warning_about_values(problem: Problem, member_values: Sequence[MemberValue]) -> str | None:
    """Tables that fit on average can still miss the few rows that the intervention makes common."""
    pooled = _PooledTables(problem.study.evidence, problem.study.run.backend)
    has_experiments = bool(problem.study.experiments)
    count = partial(problem.estimate, mechanisms=pooled) if has_experiments else problem.counted
    try:
        counted = {found: count(found.member) for found in member_values}
        by_network = sorted(member_values, key=lambda found: found.value)
        by_counts = sorted(member_values, key=lambda found: counted[found].value)
        for found in dict.fromkeys([by_network[0], by_network[-1], by_counts[0], by_counts[-1]]):
            low, high = counted[found].worst_case
            excess = max(low - found.value, found.value - high) - _tolerance(counted[found])
            if excess > 0 and excess > _DEVIATIONS * _sampling_error(problem, found):
                return (
                    f"The network has not fitted the data: it gives {found.value:.4f} in a member "
                    f"where the count tables give {counted[found].value:.4f}. That is more than "
                    f"chance explains, so its values are not bounds. {_REFIT}"
                )
    except QueryError:  # no row meets the conditions, so the counts have no value to compare
        pass
    return None


def warning_about_search(
    problem: Problem, member_values: Sequence[MemberValue], remedy: str
) -> str | None:
    """Whether the counts put a member that was not reached beyond all those that were."""
    counted = [found.member for found in exact.solve(problem, ExactConfig(), "auto").member_values]
    # The counts' range holds at least this, whatever the unseen parent values would show.
    low = min(problem.counted(member).worst_case[1] for member in counted)
    high = max(problem.counted(member).worst_case[0] for member in counted)
    reached = [
        v for own in member_values for v in (own.value, *problem.counted(own.member).worst_case)
    ]
    misses = {
        f"as low as {low:.4f}": min(reached) - low,
        f"as high as {high:.4f}": high - max(reached),
    }
    tolerance = min(_tolerance(problem.counted(member)) for member in counted)
    if not (missed := [end for end, gap in misses.items() if gap > tolerance]):
        return None
    return (
        "The range is too narrow: the search missed members in which the count tables give values "
        f"{' and '.join(missed)}. {remedy}, or use method='exact'."
    )


def _tolerance(counted: Estimate) -> float:
    return _POOR_FIT * counted.span + 1e-9


def _sampling_error(problem: Problem, found: MemberValue) -> float:
    evidence, run = problem.study.evidence, problem.study.run
    seeds = np.random.SeedSequence(run.seed).spawn(_REDRAWS)
    redrawn = (_PooledTables(evidence, run.backend, seed) for seed in seeds)
    values = [problem.estimate(found.member, own, roughly=True).value for own in redrawn]
    return float(np.hypot(np.std(values, ddof=1), found.standard_error))


class _PooledTables(Mechanisms):
    """The frequencies in all the data sets or, with a seed, one draw from their posterior."""

    def __init__(
        self, evidence: Evidence, backend: ChosenBackend, seed: np.random.SeedSequence | None = None
    ) -> None:
        super().__init__(evidence.sizes, backend)
        self._evidence = evidence
        self._rng = None if seed is None else np.random.default_rng(seed)
        self._counts: dict[Family, np.ndarray] = {}

    def probabilities(self, family: Family, parent_codes: np.ndarray) -> np.ndarray:
        return self.look_up(family, parent_codes)[0]

    def unseen(self, family: Family) -> np.ndarray:
        return self.look_up(family, self.every_parent_value(family))[1]

    def look_up(self, family: Family, parent_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        seen, counts = self._evidence.family_counts(family)
        if family not in self._counts:
            # One more row, spread over the states, leaves doubt where a few rows all agree.
            drawn = self._rng.gamma(counts + 1 / counts.shape[1]) if self._rng else counts
            self._counts[family] = drawn
        codes = np.concatenate([seen, parent_codes], axis=1)
        sizes = [self.sizes[parent] for parent in family[1]]
        numbers, examples = group_rows(codes, sizes, codes.shape[1])
        table = np.zeros((len(examples), counts.shape[1]))
        table[numbers[: len(counts)]] = self._counts[family]
        return normalised(table[numbers[len(counts) :]])
