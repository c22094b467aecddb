"""Rows of a table as the numbers that the models read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.numeric.checks import copied_rows


@dataclass(frozen=True, eq=False)
class Cohort:
    """Every array has an entry for each row."""

    x: np.ndarray  # [rows, inputs], as `inputs_from` makes them
    labels: np.ndarray  # [rows, columns of many labels]: which indicator is on, or -1
    arm: np.ndarray  # zero throughout for a dose
    dose: np.ndarray | None  # standardised
    y: np.ndarray  # standardised
    weight: np.ndarray  # how much of the population the row stands for
    cluster: np.ndarray | None
    group: np.ndarray | None
    index: np.ndarray  # the row's place in the table
    arms: int
    indicators: tuple[int, ...]  # how many each column of `labels` has

    def __len__(self) -> int:
        return len(self.y)

    @property
    def inputs(self) -> np.ndarray:
        """What the outcome model reads: the covariates, and last of all any dose."""
        return self.x if self.dose is None else np.column_stack([self.x, self.dose])

    @property
    def exposure(self) -> np.ndarray:
        """The treatment as columns of numbers: the dose, or indicators of each later arm."""
        if self.dose is not None:
            return self.dose[:, None]
        return (self.arm[:, None] == np.arange(1, self.arms)).astype(float)

    @property
    def shares(self) -> np.ndarray:
        """Of the population in each arm."""
        return np.bincount(self.arm, self.weight, self.arms) / self.weight.sum()

    @property
    def fitting_weight(self) -> np.ndarray:
        """`weight`, scaled so that each arm adds up to its effective sample size."""
        sums, squares = (np.bincount(self.arm, self.weight**power) for power in (1, 2))
        return self.weight * sums[self.arm] / squares[self.arm]

    def take(self, chosen: Any) -> "Cohort":
        arrays = {name: own for name, own in vars(self).items() if isinstance(own, np.ndarray)}
        taken: dict[str, Any] = {name: own[chosen] for name, own in arrays.items()}
        return replace(self, **taken)

    def distinct(self) -> "Cohort":
        """Without copied rows. They agree exactly, so with them noise would pass for signal."""
        copies = copied_rows([self.y, self.arm, *self.inputs.T])
        return self.take(~copies) if copies.any() else self

    def adjusting_for(
        self, names: Collection[str], owners: Sequence[str], label_owners: Sequence[str]
    ) -> tuple["Cohort", np.ndarray]:
        """The rows with only these covariates, and the places in `inputs` that are kept.

        The owners name the covariate behind each column of `x` and of `labels`.
        """
        x, labels = (np.flatnonzero([n in names for n in own]) for own in (owners, label_owners))
        indicators = tuple(self.indicators[j] for j in labels)
        rows = replace(self, x=self.x[:, x], labels=self.labels[:, labels], indicators=indicators)
        return rows, x if self.dose is None else np.append(x, len(owners))

    def balanced(self, most: int, random: np.random.Generator) -> "Cohort":
        """At most `most` rows drawn at random, with the arms as near equal as they can be.

        The weights of those drawn make up for the rest of their arm.
        """
        if len(self) <= most:
            return self
        counts = np.bincount(self.arm, minlength=self.arms)
        chosen, taken = np.zeros(len(self), dtype=bool), np.zeros_like(counts)
        for place, arm in enumerate(counts.argsort(kind="stable")):
            taken[arm] = min(counts[arm], (most - taken.sum()) // (self.arms - place))
            chosen[random.choice(np.flatnonzero(self.arm == arm), taken[arm], replace=False)] = True
        drawn = self.take(chosen)
        return replace(drawn, weight=drawn.weight * counts[drawn.arm] / taken[drawn.arm])

    def by_cluster(self, values: np.ndarray) -> np.ndarray:
        """The sums of `values` over each cluster. Without clusters, each row is its own."""
        return values if self.cluster is None else sums_by(self.cluster, values)


def sums_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each code from zero up, the sum of its rows of `values`."""
    if values.ndim == 1:
        return np.bincount(codes, values)
    return np.stack([np.bincount(codes, column) for column in values.T], 1)
