"""One member and one query: its polynomials, and the ladder of ways to minimise a sum of them."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from ..._core.errors import InputError
from .boxes import Box, box_of, lowest_in_boxes
from .config import TooLargeError
from .decomposition import Decomposition
from .diagram import Diagram
from .district_tables import DistrictTable
from .experiments import experiment_rows
from .fitting import FittedDistrict
from .multilinear import Block, Lowest, Multilinear
from .polynomial import Polynomial
from .program import Program
from .tables import Tables, table_of_group
from .worlds import Network, Wiring

_MOST_FREED = 4  # identified tables with open cells that get programs; more keep their floors


class Relaxations:
    def __init__(self, parts: Decomposition, tables: Tables) -> None:
        self.parts, self.diagram, self.tables = parts, parts.diagram, tables
        self.budget, self.notes = tables.budget, list[str]()
        self.fits: dict[Diagram, FittedDistrict | None] = {}
        self._experiments = experiment_rows(self.diagram, tables, self.polynomial, self.notes)
        groups = list(dict.fromkeys(group for own in parts.networks for group in own.groups))
        self.free = [group for group in groups if not parts.is_identified(group)]
        self._check_treatment()
        restricted = [self.diagram.district([effect]) for _, effect in tables.monotone]
        self._fit_and_fill([*restricted, *self._experiments])
        self.unsupported_mass = max(own.missing for own in self.polynomials)
        # An identified table whose formula meets an unseen parent value is free there.
        least = self.budget.config.tolerance / 10
        gaps = {g: None for own in self.polynomials if own.missing > least for g in own.with_gaps}
        if 0 < len(gaps) <= _MOST_FREED:
            self.free += gaps
            self._fit_and_fill([])
        self.exact = self._plan(self._district_of, self._district_program)
        self._confounded = [group for group in groups if group.names <= self.diagram.confounded]

    def _check_treatment(self) -> None:
        treatment = self.tables.treatment
        if any(treatment in self._district_of(group).names for group in self.free):
            assert treatment is not None
            if others := self.diagram.ancestral_district([treatment]).names[:-1]:
                raise InputError(
                    f"`confounding` needs a treatment that shares no hidden cause with its own "
                    f"causes, but {treatment!r} shares one with {others[-1]!r}. Leave it out."
                )

    def _fit_and_fill(self, further: list[Diagram]) -> None:
        asked = {
            part: tuple(own.values()) for part, own in self._wirings(self._district_of).items()
        }
        for part in [*asked, *further]:
            rows = self._experiments.get(part, ())
            self.fits[part] = self.tables.fitted(self.diagram, part, rows, asked.get(part, ()))
        self.polynomials = [self.polynomial(own, self.free) for own in self.parts.networks]

    def tested_districts(self) -> list[FittedDistrict]:
        """Also those that the query only reads known tables from, where that is cheap."""
        fits = dict(self.fits)
        for part in dict.fromkeys(map(self._district_of, self._confounded)):
            if part not in fits and self.budget.is_thorough:
                fits[part] = self.tables.fitted(self.diagram, part, is_needed=False)
        return [fit for fit in fits.values() if fit and fit.is_tested]

    def _district_of(self, group: Wiring) -> Diagram:
        return self.diagram.district(group.names)

    def _table(self, names: frozenset[str], tables: Tables) -> DistrictTable:
        """That of the hedge around `names`, from the fitted district where the fit moved it."""
        for part, fit in self.fits.items() if tables is self.tables else ():
            if fit and fit.was_moved and names.issubset(part.names):
                return fit.table.reduced(names)
        return tables.reduced(self.diagram.ancestral_district(names), names)

    def polynomial(
        self, network: Network, free: Collection[Wiring], tables: Tables | None = None
    ) -> Polynomial:
        tables = tables or self.tables
        known = {
            group: table_of_group(self._table(group.names, tables), group, self.diagram)
            for group in network.groups
            if group not in free
        }
        return Polynomial(network, known, self.budget.sizes, self.budget.backend, tables.resamples)

    def _wirings(self, part_of: Callable[[Wiring], Diagram]) -> dict[Diagram, dict[int, Wiring]]:
        """For each part, the free groups that it has in each network, joined."""
        groups: dict[Diagram, dict[int, list[Wiring]]] = {}
        for number, network in enumerate(self.parts.networks):
            for group in filter(self.free.__contains__, network.groups):
                groups.setdefault(part_of(group), {}).setdefault(number, []).append(group)
        return {
            part: {number: Wiring.joined(own, part) for number, own in by_network.items()}
            for part, by_network in groups.items()
        }

    def _plan(
        self,
        part_of: Callable[[Wiring], Diagram],
        program_of: Callable[[Diagram, tuple[Wiring, ...]], Program | None],
    ) -> Multilinear:
        blocks = []
        for part, wirings in self._wirings(part_of).items():
            sizes = [math.prod(wiring.shape(self.budget.sizes)) for wiring in wirings.values()]
            if sum(sizes) > self.budget.config.most_cells:
                raise TooLargeError
            spans = (slice(*ends) for ends in pairwise(accumulate(sizes, initial=0)))
            program = program_of(part, tuple(wirings.values()))
            blocks.append(Block(part, wirings, dict(zip(wirings, spans, strict=True)), program))
        return Multilinear(self.polynomials, blocks, self.budget.deadline)

    def _district_program(self, part: Diagram, asked: tuple[Wiring, ...]) -> Program | None:
        fit = self.fits[part]
        return fit.program(asked) if fit and fit.is_tested else None

    def _part_program(self, part: Diagram, asked: tuple[Wiring, ...]) -> Program | None:
        if part in self.fits:
            return self._district_program(part, asked)
        if part == self.diagram.ancestral_district(part.names):
            whole = self.fits[self.diagram.district(part.names)]
            if not (whole and whole.is_tested):
                self.fits[part] = self.tables.fitted(self.diagram, part, asked=asked)
                return self._district_program(part, asked)
        table = self._table(frozenset(part.names), self.tables)
        restrictions = self.tables.restrictions(self.diagram, part)
        return FittedDistrict(table, (), restrictions, self.budget).program(asked)

    @cached_property
    def _smaller_plans(self) -> list[Multilinear]:
        """Programs on parts of the districts whose own are loose or too large. Each is valid."""
        loose = {block.part for block in self.exact.blocks if not block.is_exact}
        plans, tried = [], [set(self._wirings(self._district_of))]
        shrinkers = [self.diagram.hedge]
        if len(self.exact.programs) < len(self.exact.blocks):
            shrinkers.append(self.diagram.ancestral_district)
        for shrink in shrinkers:

            def part_of(group: Wiring, shrink: Callable = shrink) -> Diagram:
                district = self._district_of(group)
                return shrink(group.names) if district in loose else district

            if (parts := set(self._wirings(part_of))) not in tried:
                tried.append(parts)
                with suppress(TooLargeError):
                    plans.append(self._plan(part_of, self._part_program))
        return plans

    @cached_property
    def _boxes(self) -> dict[Wiring, Box]:
        def floor_of(part: Diagram) -> np.ndarray:
            names = frozenset(part.names)
            return self._table(names, self.tables).floor(part)[0]

        return {g: box_of(g, self.diagram, self.budget.sizes, floor_of) for g in self.free}

    def lowest(self, coefficients: np.ndarray) -> Lowest:
        """A bound on the sum of the polynomials, with the districts' points if those attain it."""
        best = Lowest(-math.inf, None)
        with suppress(TooLargeError):
            best = self.exact.lowest(coefficients)
        if best.points is not None and self.is_exact:
            return best
        bounds, most = [best.bound], self.budget.config.most_cells // 2
        for plan in self._smaller_plans:
            with suppress(TooLargeError):
                bounds.append(plan.lowest(coefficients).bound)
        if best.points is None or len(self.free) > 1:
            pairs = zip(self.polynomials, coefficients, strict=True)
            bounds.append(sum(lowest_in_boxes(own, c, self._boxes, most) for own, c in pairs if c))
        return Lowest(max(bounds), best.points)

    @property
    def is_exact(self) -> bool:
        return all(block.is_exact for block in self.exact.blocks)

    @property
    def has_used_boxes(self) -> bool:
        return "_boxes" in vars(self)

    @property
    def oversized(self) -> list[Diagram]:
        """The districts that have no program, although the query or an assumption needs one."""
        untested = [part for part, fit in self.fits.items() if not (fit and fit.is_tested)]
        return list(dict.fromkeys([b.part for b in self.exact.blocks if not b.program] + untested))
