"""Hidden causes must earn their place against the best DAG, under one penalised likelihood.

In a causal order, the likelihood of a mixed graph has a factor for each variable, given its
parents and the residuals of its "spouses": the earlier variables that share a hidden cause with
it. That factor is scored as any family is, and competes with the variable's family in the DAG.
Leads are counted in prices of an arc.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .dag_search import OrderedDag
from .dependence import fades_at_both_ends, is_gaussian
from .families import Families, Regressor
from .misfit import Misfit
from .mixed_fit import MixedFit, linked_pairs
from .ordering import precedes
from .outcome_fit import Fit
from .problem import Problem
from .residual_tests import ResidualTests

# A bow pays for two edges, so a true one can trail the DAG by more than one price.
_AHEAD, _BEHIND, _BEATEN = 0.25, -1.5, -3.0
# Just under the one arc that a true hidden cause saves, since two arcs can nearly cancel by chance.
_BEYOND_AN_ARC = 0.75
_LEAST_PLAIN_ARCS, _LINES_A_CURVE = 2, 4
_RESIDUALS_KEPT = 32


@dataclass(frozen=True, eq=False)
class Earned:
    levels: np.ndarray
    links: np.ndarray
    tied: list[tuple[int, int]]  # links that only tie with an arrow whose noise is uneven


def suspect_pairs(problem: Problem, dag: OrderedDag) -> np.ndarray:
    """The pairs that may share a hidden cause.

    One leaves the DAG's additive residuals dependent, or the DAG mimics it: by a curve, or by an
    arrow from one end with further arrows from that end's parents. Where curves are common it has
    more ways than those, so any arrow is suspect.
    """
    levels, arcs = dag.levels(), dag.arcs()
    additive = MixedFit.of(problem, levels, np.zeros_like(arcs))
    counts = arcs.astype(np.float32)
    shared = counts.T @ counts
    mimics = arcs & (shared >= 0.75 * shared.diagonal()[:, None]) | (levels.T == 2)
    mimics |= arcs & (2 * (levels == 2).sum() > (levels == 1).sum())
    suspects, tests = (mimics | mimics.T) & problem.constraints.linkable, ResidualTests(problem)
    for a, b in linked_pairs(problem.constraints.linkable & ~suspects):
        suspects[a, b] = suspects[b, a] = tests.excess(additive, a, b, tests=1) > 1
    return np.asarray(suspects)


class Contest:
    """One variable's hidden causes against its family in the DAG."""

    def __init__(
        self,
        families: Families,
        dag: OrderedDag,
        mixed: MixedFit,
        residual: Callable[[int], Regressor],
        variable: int,
    ) -> None:
        self._families, self._residual, self.variable = families, residual, variable
        self._mixed, earlier = mixed, precedes(dag.order)[:, variable]
        rivals, self._rival = dag.families[variable].parents, dag.families[variable].loss
        is_spouse = mixed.links[variable] & earlier
        self.spouses: list[int] = np.flatnonzero(is_spouse).tolist()
        # Those that share a hidden cause with a spouse can sharpen what its residual says.
        self._others = np.flatnonzero(mixed.links[is_spouse].any(axis=0) & earlier & ~is_spouse)
        self.levels = mixed.levels[variable].copy()
        self._parents: list[int] = np.flatnonzero(self.levels).tolist()
        self.fit = self._fitted(self._parents, self.spouses)
        lost = sorted(rivals - {*self._parents})
        if lost and self.lead < _BEHIND:  # they may have ousted arcs that are needed beside them
            self.fit = self._fitted(self._parents + lost, self.spouses)
            self.levels[lost] = 2 * self.fit.uses[len(self._parents) :][: len(lost)].any(axis=1)
            self._parents += lost

    @property
    def lead(self) -> float:
        """Where the parents only add to the mean."""
        return self._in_prices(self._rival - self.fit.loss)

    def contenders(self, among_lines: bool) -> list[int]:
        """A tie goes to the arrow among straight arrows, and beside one from a Gaussian root."""

        def is_doubtful(spouse: int) -> bool:
            is_root_of_bow = self.levels[spouse] and not self._mixed.levels[spouse].any()
            return bool(among_lines or (is_root_of_bow and is_gaussian(self._values(spouse))))

        return [s for s in self.spouses if not is_doubtful(s) or self._beats_an_arc(s)]

    def is_credible(self, spouse: int) -> bool:
        """Whether a hidden cause could account for any uneven noise that it is given."""
        if self._families.problem.discrete[[spouse, self.variable]].any():
            return False
        # The parts of a Gaussian are Gaussian, and those leave the noise even.
        values = self._values(spouse)
        return fades_at_both_ends(values) and not (
            is_gaussian(values) and self._beats_an_arc(spouse)
        )

    def outright_winners(self) -> list[int]:
        """The spouses that pay a whole price, where the parents may also multiply or scale."""
        has_parents = np.asarray(self._mixed.levels.any(axis=1))
        if not has_parents[self.spouses].any():
            return []
        fit = self._fitted(self._parents, self.spouses, additive=False)
        if self._in_prices(self._rival - fit.loss) <= 1:
            return []
        uses = zip(self.spouses, fit.uses[len(self._parents) :], strict=False)
        return [s for s, own in uses if own.any() and has_parents[s] and self._beats_an_arc(s)]

    def _values(self, spouse: int) -> np.ndarray:
        return np.asarray(self._residual(spouse)[0][0])

    def _beats_an_arc(self, spouse: int) -> bool:
        """Whether it explains more than additive arrows from that end and its parents would."""
        rest = [other for other in self.spouses if other != spouse]
        allowed = self._families.problem.constraints.allowed[:, self.variable]
        causes = [spouse, *np.flatnonzero(self._mixed.levels[spouse]).tolist()]
        instead = self._fitted(sorted({*self._parents, *(v for v in causes if allowed[v])}), rest)
        return self._in_prices(instead.loss - self.fit.loss) > _BEYOND_AN_ARC

    def _fitted(self, parents: list[int], spouses: list[int], additive: bool = True) -> Fit:
        residuals = [self._residual(v) for v in (*spouses, *self._others)]
        return self._families.fit_with_residuals(self.variable, parents, residuals, additive)

    def _in_prices(self, gain: float) -> float:
        return float(gain / (self._families.price + self._families.penalty))


def is_mostly_straight(dag: OrderedDag, mixed: MixedFit) -> bool:
    """Judged by the DAG's arcs that no hidden cause lays claim to, if there are any."""
    levels = dag.levels()
    unclaimed = levels * ~mixed.links
    _, straight, curved = np.bincount(
        (unclaimed if unclaimed.any() else levels).ravel(), minlength=3
    )
    return bool(straight >= 2 * curved)


def earned_edges(
    families: Families, misfit: Misfit, dag: OrderedDag, mixed: MixedFit, tick: Callable[[], object]
) -> Earned:
    """The DAG, with those hidden causes of `mixed` that earn their place.

    Some can only tie. One at a variable with no parents has the likelihood of an arrow from it
    whose noise is uneven. The other contests then show which of the two these data hold.
    """
    residual = lru_cache(_RESIDUALS_KEPT)(
        lambda v: families.regressor(mixed.sampled_residuals(v)[0])
    )
    contests = []
    for variable in np.flatnonzero((mixed.links & precedes(dag.order)).any(axis=0)).tolist():
        contests.append(Contest(families, dag, mixed, residual, variable))
        tick()
    balance = sum(c.lead > _AHEAD for c in contests) - sum(c.lead < _BEATEN for c in contests)
    is_straight = is_mostly_straight(dag, mixed)
    kept = {c: c.contenders(is_straight) for c in contests if balance >= 0 and c.lead > _BEATEN}
    tied: list[tuple[int, int]] = []
    if balance == 0:
        # One pair whose uneven noise no hidden cause could give shows that such noise is here.
        are_credible = all(c.is_credible(s) for c, spouses in kept.items() for s in spouses)
        tied = [(s, c.variable) for c, spouses in kept.items() for s in spouses]
        if not (are_credible and _ties_suffice(misfit, dag, mixed, tied)):
            kept, tied = {}, []

    levels, links = dag.levels(), np.zeros_like(mixed.links)
    for contest in contests:
        if spouses := kept[contest] if contest in kept else contest.outright_winners():
            v, dropped = contest.variable, [s for s in contest.spouses if s not in spouses]
            contest.levels[dropped] = np.maximum(contest.levels, levels[v])[dropped]
            levels[v], links[v, spouses] = contest.levels, True
        tick()
    if balance > 0 and not is_straight:
        # A spouse keeps the parents under which its residual won.
        first = links.any(axis=0) & ~np.isin(range(len(links)), [c.variable for c in contests])
        levels[first] = mixed.levels[first]
    for cause, effect in _lone_curves(families.problem, levels) if links.any() else ():
        if not links[effect, cause]:
            levels[effect, cause], links[effect, cause] = 0, True
            tied.append((cause, effect))
    return Earned(levels, links | links.T, tied)


def _ties_suffice(
    misfit: Misfit, dag: OrderedDag, mixed: MixedFit, tied: list[tuple[int, int]]
) -> bool:
    """Whether the other arrows have even noise, and uneven noise explains these pairs poorly.

    It does if it leaves one dependent, or would have to be called on at several causes.
    """
    # A curve with even noise is better evidence of that than a line, and its level counts double.
    if not tied or dag.levels()[~mixed.links].sum() < _LEAST_PLAIN_ARCS:
        return False
    excess = misfit.excess([family.parents for family in dag.families], shapes=True)
    return len({cause for cause, _ in tied}) > 1 or any(excess[pair] > 1 for pair in tied)


def _lone_curves(problem: Problem, levels: np.ndarray) -> list[tuple[int, int]]:
    """Curves from parentless variables, where nearly every other arrow is straight.

    Hidden causes that are not Gaussian bend a line in just that way.
    """
    is_root, constraints = ~levels.any(axis=1), problem.constraints
    curves = (levels.T == 2) & constraints.linkable & ~constraints.required
    curves &= np.outer(is_root & ~problem.discrete, ~problem.discrete)
    lines = problem.blocks.first
    suspects = [
        (a, b)
        for a, b in np.argwhere(curves).tolist()
        if fades_at_both_ends(problem.features[lines[a]])
        and not is_gaussian(problem.features[lines[a]])
    ]
    straight, curved = (levels == 1).sum(), (levels == 2).sum()
    is_linear = straight >= _LINES_A_CURVE * max(curved - len(suspects), len(suspects) / 2)
    return suspects if is_linear else []
