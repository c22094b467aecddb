"""Tests the trained graph's edges: arcs by likelihood, hidden causes by dependence of residuals.

A "link" is a bidirected edge, and a "bow" is a link beside an arc. Gains are per row.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .dependence import is_gaussian, rests_on_many_rows
from .mixed_fit import MixedFit, districts, has_room, linked_pairs
from .problem import Problem
from .residual_tests import ResidualTests

_ROUNDS = 2
# An arc this strong stays even if a link could stand in for it. At a bow it takes the second.
_STRONG, _STRONG_AT_BOW = 0.15, 0.3
# A hidden cause that acts through curves leaves a faint arc beside its link. So an arc there must
# gain this much: to be added from a parentless variable, to stay, and to oust the link.
_TO_ENTER_BOW, _AT_BOW, _TO_OUST_LINK = 0.022, 0.03, 0.06
# An arc is faint when it explains less than this share of its effect's noise variance.
_FAINT = 0.3


class Refinement:
    """Improves `fit`. `plain` holds the best DAG's levels."""

    def __init__(
        self,
        problem: Problem,
        arcs: np.ndarray,
        links: np.ndarray,
        plain: np.ndarray,
        tick: Callable[[], object],
    ) -> None:
        self._problem, self._plain, self._tick = problem, plain, tick
        self.fit = MixedFit.of(problem, np.where(plain == 1, plain, 2) * arcs.T, links)
        self.tests = ResidualTests(problem)

    def run(self) -> None:
        for _ in range(_ROUNDS):
            before = self.fit
            self._revise_arcs()
            self._add_links()
            self._drop_links()
            if self.fit is before:
                break
        self._prefer_plain_causes()
        self._revise_arcs()
        self._drop_narrow_arcs()
        self._drop_empty_bows()
        self._drop_links()
        self._question_faint_arcs()
        self.settle_bows()

    def _optional_arcs(self) -> list[tuple[int, int]]:
        """Weakest first."""
        strengths = self.fit.strengths()
        arcs = np.argwhere((self.fit.levels.T > 0) & ~self._problem.constraints.required)
        return sorted(((a, b) for a, b in arcs.tolist()), key=lambda arc: strengths[arc])

    def _revise_arcs(self) -> None:
        for effect, cause in np.argwhere((self._plain > 0) & (self.fit.levels == 0)).tolist():
            is_ambiguous = self.fit.links[cause, effect] and not self.fit.levels[cause].any()
            self._choose_level(cause, effect, _TO_ENTER_BOW * is_ambiguous)
        for cause, effect in self._optional_arcs():
            if self._is_weak(cause, effect):
                self._choose_level(cause, effect)

    def _is_weak(self, cause: int, effect: int) -> bool:
        by_chance = 1.1 * (2 * float(self._problem.arc_prices[2, effect, cause])) ** 0.5
        return bool(self.fit.strength(cause, effect) < max(_STRONG, by_chance))

    def _choose_level(self, cause: int, effect: int, least: float = 0.0) -> None:
        """Have the arc, with its curves or as a line, only if it pays its price."""
        self._tick()
        fit, prices = self.fit, np.maximum(self._problem.arc_prices[:, effect, cause], least)
        absent = self.fit = fit.with_arc(cause, effect, 0)
        for level in range(fit.levels[effect, cause] or 2, 0, -1):
            present = fit.with_arc(cause, effect, level)
            gain = absent.loss - present.loss
            if gain > prices[level]:
                self.fit = present
            if not prices[1] < gain <= prices[level]:
                return

    def _drop_narrow_arcs(self) -> None:
        """In skewed columns, a few extreme rows that happen to coincide can buy an arc."""
        fit, needed = self.fit, float(self._problem.by_chance(1))
        residuals = [fit.sampled_residuals(variable) for variable in range(len(self._problem))]
        for cause, effect in self._optional_arcs():
            term = fit.sampled_term(cause, effect)
            if not rests_on_many_rows(term, term + residuals[effect], needed):
                self.fit = self.fit.with_arc(cause, effect, 0)

    def _add_links(self) -> None:
        excess = self.tests.survey(self.fit)
        for pair in sorted(excess, key=lambda pair: -excess[pair]):
            is_open = excess[pair] > 0.5 and not self.fit.links[pair]
            if (
                is_open
                and has_room(self.fit.links, *pair)
                and self.tests.excess(self.fit, *pair) > 1
            ):
                self._tick()
                self.fit = self.fit.with_link(*pair, True)

    def _drop_links(self) -> None:
        def support(pair: tuple[int, int]) -> float:
            self._tick()
            return self.tests.excess(self.fit.with_link(*pair, False), *pair)

        # One link can cover for another, so the weakest go first and each is then weighed again.
        start = self.fit
        supports = {pair: support(pair) for pair in linked_pairs(start.links)}
        for pair, value in sorted(supports.items(), key=lambda item: item[1]):
            if value < 2 and self.fit is not start:
                value = support(pair)
            if value <= 1:
                self.fit = self.fit.with_link(*pair, False)

    def _prefer_plain_causes(self) -> None:
        """Training finds links cheaper than linear arcs. Undo that where arcs suffice."""
        for members in districts(self.fit.links, self.fit.links.sum(axis=0) > 0):
            if self._try_plain(members, np.outer(members, members), least=0):
                continue
            for variable in np.flatnonzero(members):
                alone = np.arange(len(members)) == variable
                replaced = np.outer(alone, self._plain[variable] > 0)
                if (self.fit.links & replaced).any():
                    self._try_plain(alone, replaced | replaced.T, least=1)

    def _try_plain(self, members: np.ndarray, unlinked: np.ndarray, least: int) -> bool:
        """Give `members` their plain parents, if that fits as well and saves `least` edges."""
        before = self.fit
        # Lines stay lines: needless curves wobble, which shows where the noise has a sharp edge.
        plain = self._plain + ((self._plain == 1) & self._problem.discrete[:, None])
        levels = np.where(members[:, None], plain, before.levels)
        trial, links = before.with_edges(levels, before.links & ~unlinked), before.links.copy()
        removed = linked_pairs(before.links & unlinked)
        for a, b in removed:
            # Where the link has no arc beside it, a false alarm would cost an arc too.
            tests = None if before.levels[a, b] or before.levels[b, a] else 20 * len(removed)
            links[a, b] = links[b, a] = self.tests.excess(trial, a, b, tests=tests) > 1
        if 2 * (links & unlinked).sum() > (before.links & unlinked).sum():
            return False
        self.fit = trial.with_edges(levels, links)
        for cause, effect in self._optional_arcs():
            if members[effect] and self._is_weak(cause, effect):
                self._choose_level(cause, effect)
        saved = _edge_count(before) - _edge_count(self.fit)
        slack = self._problem.arc_prices[1].min() * (saved + 1)
        # If hidden causes are needed anyway, one edge fewer may be only a false alarm gone.
        least = 2 if (links & unlinked).any() else least
        if saved < least or self.fit.loss > before.loss + slack:
            self.fit = before
        return self.fit is not before

    def _drop_empty_bows(self) -> None:
        """An arc and a link can each seem needed only to cancel the other."""
        for cause, effect in self._optional_arcs():
            if self.fit.links[cause, effect]:
                self._tick()
                levels, links = self.fit.levels.copy(), self.fit.links.copy()
                levels[effect, cause] = links[cause, effect] = links[effect, cause] = 0
                without = self.fit.with_edges(levels, links)
                is_idle = not self._pays(without, cause, effect, _AT_BOW)
                if is_idle and self.tests.excess(without, cause, effect) <= 1:
                    self.fit = without

    def _question_faint_arcs(self) -> None:
        """A parentless variable's hidden cause can pass for a faint arc from it.

        Such arcs are few, so each is tested alone and not as one pair among all.
        """
        for cause, effect in self._optional_arcs():
            fit = self.fit
            is_faint = fit.strength(cause, effect) ** 2 < _FAINT * fit.noise_variance(effect)
            is_linkable = self._problem.constraints.linkable[cause, effect]
            is_suspect = is_faint and is_linkable and not fit.levels[cause].any()
            if is_suspect and self.tests.excess(fit, cause, effect, tests=1) > 1:
                self.fit = fit.with_link(cause, effect, True)

    def settle_bows(self) -> None:
        bow_free = self._problem.constraints.bow_free
        for cause, effect in self._optional_arcs():
            is_doubtful = bow_free or self.fit.strength(cause, effect) < _STRONG_AT_BOW
            if self.fit.links[cause, effect] and is_doubtful:
                self._tick()
                without = self.fit.with_arc(cause, effect, 0)
                if not self._pays(without, cause, effect, _TO_OUST_LINK if bow_free else _AT_BOW):
                    self.fit = without
        if bow_free:
            arcs = self.fit.levels > 0
            self.fit = self.fit.with_edges(self.fit.levels, self.fit.links & ~(arcs | arcs.T))

    def _pays(self, without: MixedFit, cause: int, effect: int, least: float) -> bool:
        price = self._problem.arc_prices[self.fit.levels[effect, cause], effect, cause]
        return bool(without.loss - self.fit.loss > max(price, least))

    def prefer_straight_arcs(self, order: Sequence[int]) -> None:
        """Training finds links cheaper than lines. Undo that wherever the DAG's line suffices."""
        for effect in order:
            for cause in np.flatnonzero(
                (self._plain[effect] == 1) & self.fit.links[effect]
            ).tolist():
                level = max(self.fit.levels[effect, cause], 1)
                as_arc = self.fit.with_arc(cause, effect, level).with_link(cause, effect, False)
                is_as_good = as_arc.loss < self.fit.loss + self._problem.penalty
                if is_as_good and self.tests.excess(as_arc, cause, effect) <= 1:
                    self.fit = as_arc

    def could_be_arcs(self) -> list[tuple[int, int]]:
        """Links that are all the cause a Gaussian or discrete variable has, and fit as arcs too."""
        fit, found = self.fit, []
        for a in np.flatnonzero((fit.links.sum(axis=1) == 1) & ~fit.levels.any(axis=1)).tolist():
            b, values = int(fit.links[a].argmax()), fit.sampled_residuals(a)[0]
            is_plain = self._problem.discrete[a] or is_gaussian(values)
            if is_plain and not fit.levels[b, a] and self._problem.constraints.allowed[a, b]:
                as_arc = fit.with_arc(a, b, 1).with_link(a, b, False)
                if self.tests.excess(as_arc, a, b) <= 1:
                    found.append((a, b))
        return found


def _edge_count(fit: MixedFit) -> int:
    return int((fit.levels > 0).sum() + fit.links.sum() // 2)
