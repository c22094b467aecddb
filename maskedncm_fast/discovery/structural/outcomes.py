"""Each variable as an effect, in a form whose likelihood is on one scale with every other's.

A label is a series of questions: is it the commonest, and if not, the next? A number with few
values is an ordered class. Any other number is continuous, after a question about each value at
which rows pile up, such as a floor at zero.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from .basis import MOST_OUTPUTS

# A numeric column with so few values cannot be a smooth curve plus independent noise. The second
# limit holds where each value has several rows.
_FEW_VALUES, _FEW_REPEATED_VALUES, _ROWS_A_VALUE = 12, 32, 8
# A pile holds this share of the rows, or the second if it is at a bound, and several times as
# many as the values beside it.
_PILE_SHARE, _BOUND_SHARE, _PILE_HEIGHT = 0.15, 0.03, 4
_LEAST_ROWS, _SKEWED = 10, 1.0


@dataclass(frozen=True, eq=False)
class Stage:
    """One factor of a variable's likelihood."""

    target: np.ndarray
    classes: int  # 0 where it is continuous
    rows: np.ndarray | None = None  # those that earlier stages left, if not all

    @cached_property
    def normal_scores(self) -> np.ndarray:
        return np.asarray(ndtri((self.target.argsort().argsort() + 0.5) / len(self.target)))


@dataclass(frozen=True, eq=False)
class Outcome:
    rows: int
    stages: list[Stage]
    is_skewed: bool = False
    # Where the only piles are at its bounds: every row in the last stage's units, and -1, 0 or 1
    # for a row at the floor, between the bounds or at the ceiling.
    censored: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def is_continuous(self) -> bool:
        return [stage.classes for stage in self.stages] == [0]

    @property
    def is_ordered(self) -> bool:
        """Whether it has three or more classes in order, as a rating or a small count has."""
        return any(stage.classes > 2 for stage in self.stages)

    @classmethod
    def of(cls, values: np.ndarray, is_label: bool, random: np.random.Generator) -> "Outcome":
        distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        rows = len(values)
        if len(distinct) == 1:  # as a rare label can be in a resample
            return cls(rows, [])
        commonest = np.argsort(-counts, kind="stable")[: min(len(counts) - 1, MOST_OUTPUTS)]
        if is_label:
            return cls(rows, _questions(codes, commonest))
        if has_few_values(values):
            return cls(rows, [Stage(codes.astype(float), len(distinct))])

        beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
        shares = np.r_[_BOUND_SHARE, np.full(len(counts) - 2, _PILE_SHARE), _BOUND_SHARE]
        piles = commonest[(counts >= np.maximum(shares * rows, _PILE_HEIGHT * beside))[commonest]]
        is_free = ~np.isin(codes, piles)
        distinct = distinct / np.abs(distinct).max()
        spread = _dequantised(distinct, codes, np.bincount(codes, is_free) > 1, random)
        spread = (spread - spread[is_free].mean()) / (spread[is_free].std() or 1)
        last = Stage(spread[is_free], 0, np.flatnonzero(is_free) if len(piles) else None)
        sides = ~is_free * np.where(codes, 1, -1)
        is_censored = len(piles) and {*piles} <= {0, len(counts) - 1}
        stages = [*_questions(codes, piles), last]
        return cls(
            rows,
            stages,
            abs(_skew(last.target)) > _SKEWED,
            (spread, sides) if is_censored else None,
        )


def has_few_values(values: np.ndarray) -> bool:
    limit = np.clip(len(values) / _ROWS_A_VALUE, _FEW_VALUES, _FEW_REPEATED_VALUES)
    return bool(len(np.unique(values)) <= limit)


def _questions(codes: np.ndarray, asked: np.ndarray) -> list[Stage]:
    stages: list[Stage] = []
    rows = np.arange(len(codes))
    for code in asked:
        answers = codes[rows] == code
        if len(rows) >= _LEAST_ROWS:
            stages.append(Stage(answers.astype(float), 2, rows if stages else None))
        rows = rows[~answers]
    return stages


def _dequantised(
    distinct: np.ndarray, codes: np.ndarray, is_tied: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Tied rows are spread over what was rounded to their value, or ties would pass for density."""
    gaps = np.diff(distinct)
    widths = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]) * is_tied
    return np.asarray(distinct[codes] + widths[codes] * (random.random(len(codes)) - 0.5))


def _skew(values: np.ndarray) -> float:
    z = (values - values.mean()) / (values.std() or 1)
    return float(np.mean(z * z * z))
