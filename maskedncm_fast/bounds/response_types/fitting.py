"""Fit, then bound: a district's table is moved to the likeliest one that some model can give."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from ..._core.backend import ChosenBackend
from .config import Deadline, ResponseTypesConfig, TooLargeError
from .district_tables import DistrictTable
from .independence import independence_rows
from .latent_classes import LatentClasses
from .likelihood import REJECTED_BELOW, deviance, greatest_p_value, likeliest, p_value
from .program import Program, Rows
from .type_space import Restrictions, TypeSpace
from .worlds import Wiring


@dataclass(frozen=True, eq=False)
class Budget:
    """What all the steps of one query share."""

    sizes: Mapping[str, int]
    config: ResponseTypesConfig
    deadline: Deadline
    backend: ChosenBackend
    seed: int
    efficiency: float = 1.0  # the effective sample size, as a share of the real one
    is_thorough: bool = True  # if not, hidden causes are merged, and no fit is tested

    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 14])


class FittedDistrict:
    """`table` and `rows` are those of the data where a model fits them, and else the likeliest."""

    def __init__(
        self,
        table: DistrictTable,
        experiments: Sequence[Rows],
        restrictions: Restrictions,
        budget: Budget,
    ) -> None:
        self.part, self.table, self.restrictions = table.part, table, restrictions
        self.rows, self._budget = [Rows.of(table), *experiments], budget
        self.deviance, self.p_value, self.is_tested, self.was_moved = 0.0, 1.0, False, False
        self._keeps_causes_apart = (
            len(self.part.latents) > 1 and budget.is_thorough and not restrictions.treatment
        )
        self._programs: dict[tuple[Wiring, ...], Program | None] = {}

    @property
    def suits_latent_classes(self) -> bool:
        """They know nothing of restricted types, or of rows that combine cells."""
        is_restricted = self.restrictions.monotone or self.restrictions.treatment
        return not is_restricted and all(own.cells is not None for own in self.rows)

    def program(self, asked: tuple[Wiring, ...]) -> Program | None:
        """None if it is too large, or if no model meets its rows."""
        if asked not in self._programs:
            self._programs[asked] = None
            for keeps_apart in (True, False) if self._keeps_causes_apart else (False,):
                with suppress(TooLargeError):
                    program = self._new_program(asked, keeps_apart)
                    if program.fits(self._budget.deadline.share(0.4)):
                        self._programs[asked] = program
                        break
        return self._programs[asked]

    def latent_classes(self, asked: Sequence[Wiring], states: int) -> LatentClasses:
        budget = self._budget
        return LatentClasses(self.part, budget.sizes, self.rows, asked, states, budget.backend)

    def fit(self, asked: tuple[Wiring, ...] = ()) -> None:
        """With `asked`, the program that shows the data to fit is kept for those wirings."""
        plain, deadline = (Wiring.plain(self.part),), self._budget.deadline.share(0.5)
        with suppress(TooLargeError):
            program = self._new_program(asked or plain, self._keeps_causes_apart)
            if program.fits(deadline):
                self._programs[asked or plain], self.is_tested = program, True
                return
            if not (self._keeps_causes_apart and self._fit_latent_classes(deadline)):
                self._keeps_causes_apart = False
                self._fit_merged(self._new_program(plain, False), deadline)
            self.is_tested = True
        if asked and not self.is_tested and not deadline.has_passed:
            self.fit()  # the asked wirings may be what was too large

    def _new_program(self, asked: Sequence[Wiring], keeps_apart: bool) -> Program:
        budget, wirings = self._budget, [*asked, *(own.wiring for own in self.rows)]
        budget.deadline.check()
        space = TypeSpace(self.part, budget.sizes, wirings, self.restrictions, budget.config)
        further = independence_rows(self.table, space) if keeps_apart else []
        return Program(space, [*self.rows, *further], asked)

    def _fit_merged(self, program: Program, deadline: Deadline) -> None:
        if program.fits(deadline):
            return
        raw, counts, rng = self.rows, program.counts * self._budget.efficiency, self._budget.rng()
        targets, table = likeliest(program, counts, deadline)
        observed = deviance(counts, program.targets, targets)
        chances = self._split(counts * targets / program.targets)

        def draw() -> float:
            drawn = [rng.multinomial(max(round(own.sum()), 1), own / own.sum()) for own in chances]
            pairs = zip(raw, drawn, strict=True)
            shares = np.concatenate([own.recounted(new, self._budget.sizes) for own, new in pairs])
            new = np.concatenate(drawn).astype(float)
            fitted = likeliest(program, new, deadline, 1e-3 * observed / new.sum()).targets
            return deviance(new, shares, fitted)

        self._adopt(targets, table)
        self.deviance = max(self.deviance, observed)
        if self._budget.is_thorough:
            own = p_value(observed, len(counts), draw, deadline.share(0.3))
            self.p_value = min(self.p_value, own)

    def _fit_latent_classes(self, deadline: Deadline) -> bool:
        """With the fewest states that the data accept, as more would fit their noise."""
        if not self.suits_latent_classes:
            return False
        counts = np.concatenate([own.counts for own in self.rows]) * self._budget.efficiency
        raw, config = np.concatenate([own.targets for own in self.rows]), self._budget.config
        best, least, rng = None, math.inf, self._budget.rng()
        try:
            for states in sorted({-(-config.latent_states // 2), config.latent_states}):
                model = self.latent_classes([Wiring.plain(self.part)], states)
                for _ in range(max(config.starts, 1)):
                    deadline.check()
                    found = model.likeliest(rng)
                    if (own := deviance(counts, raw, found[0])) < least:
                        best, least = found, own
                if greatest_p_value(least, len(counts) // 4 + 1) > 0.05:
                    break
        except TooLargeError:
            return False
        self.deviance, self.p_value = least, greatest_p_value(least / 1.25, len(counts))
        if best is None or self.p_value < REJECTED_BELOW:
            return False
        self._adopt(*best)
        return True

    def _split(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, list(accumulate(len(own.targets) for own in self.rows))[:-1])

    def _adopt(self, targets: np.ndarray, table: np.ndarray) -> None:
        pairs = zip(self.rows, self._split(targets), strict=True)
        self.rows = [replace(own, targets=fitted) for own, fitted in pairs]
        is_open = np.isnan(self.table.values)
        values = np.where(is_open, np.nan, table.reshape(is_open.shape))
        self.table, self.was_moved = replace(self.table, values=values), True
