"""The options behind `confidence`, checked, and what a study keeps in order to resample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._core.backend import ChosenBackend
from ..._core.errors import InputError, check_real, check_whole
from ...data.discrete.counts import Counts, JointCounts
from ...data.discrete.grouped_counts import DealtRows, GroupedCounts, count_by_group
from ...graphs.graph import Graph

_MOST_RESAMPLES = 10**6


@dataclass(frozen=True)
class ResamplingPlan:
    confidence: float
    resamples: int
    relearn: bool
    retrain: bool

    @staticmethod
    def of(
        confidence: Any, resamples: Any, relearn: Any, retrain: Any, cluster: Any
    ) -> "ResamplingPlan | None":
        for option, value in {"relearn": relearn, "retrain": retrain}.items():
            if value not in (True, False):
                raise InputError(f"`{option}` is True or False, not {value!r}.")
        if confidence is None:
            given = {"resamples": resamples is not None, "cluster": cluster is not None}
            for option, is_given in {**given, "relearn": relearn, "retrain": retrain}.items():
                if is_given:
                    raise InputError(f"`{option}` only affects an interval. Add confidence=0.95.")
            return None
        level = check_real("confidence", confidence, 0.5, 0.9999)
        # Each end of the interval is then the fifth most extreme resample, or further in.
        usual = max(200, math.ceil(10 / (1 - level) - 1e-6))
        count = usual if resamples is None else check_whole("resamples", resamples, 2)
        check_real("resamples", count, 2, _MOST_RESAMPLES)
        if count < (least := math.ceil(2 / (1 - level) - 1 - 1e-6)):
            raise InputError(
                f"{count} resamples cannot give an interval at confidence={level:g}. Raise "
                f"`resamples` to {least} or more, or lower `confidence`."
            )
        return ResamplingPlan(level, count, bool(relearn), bool(retrain))


@dataclass(frozen=True, eq=False)
class Resampler:
    """To relearn the graph, `grouped` is one bag of all the variables."""

    plan: ResamplingPlan
    grouped: GroupedCounts
    clusters: int | None
    learn: Callable[[JointCounts], Graph] | None
    rows: DealtRows | None  # None on a worker, which is sent counts only
    squares: Counts | None  # of the squared sampling weights, where there are any

    @staticmethod
    def of(
        plan: ResamplingPlan,
        rows: DealtRows,
        bags: Sequence[tuple[str, ...]],
        learn: Callable[[JointCounts], Graph] | None,
        is_weighted: bool,
        backend: ChosenBackend,
    ) -> "Resampler":
        squares = None
        if is_weighted:
            together = replace(rows, weights=rows.squares, group=0 * rows.group, groups=0)
            counted = count_by_group(together, bags, backend)
            squares = counted.as_counts([bag.counts @ np.ones((1, 1)) for bag in counted.bags], 0)
        grouped = count_by_group(rows, bags, backend)
        return Resampler(plan, grouped, rows.clusters, learn, rows, squares)
