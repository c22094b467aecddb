"""Whether the data tell an arc from its reverse."""

import numpy as np

from ...graphs.pdag import Pdag
from .constraints import reachable
from .dependence import log_density, rank_statistic
from .problem import Problem

# One model beats another by at least this much log-likelihood, and this many standard errors.
_LEAST_LEAD, _STANDARD_ERRORS = 10.0, 3.0
# With very many rows, the splines' small flaws would pass both. So also this much a row.
_LEAST_LEAD_A_ROW = 0.002


def reversible_arcs(problem: Problem, levels: np.ndarray) -> list[tuple[int, int]]:
    """The arcs (cause, effect) that can be turned without a cycle or a broken constraint."""
    arcs = levels.T > 0
    longer = reachable(arcs) & ~np.eye(len(arcs), dtype=bool)
    has_detour = arcs.astype(np.float32) @ longer > 0
    return [
        (a, b) for a, b in np.argwhere(arcs & ~has_detour & problem.constraints.allowed.T).tolist()
    ]


def weigh_direction(
    problem: Problem, levels: np.ndarray, cause: int, effect: int, across: bool = False
) -> tuple[int, np.ndarray]:
    """1 if the data favour the arc, -1 its reverse and 0 neither; and the levels once turned.

    `across` is for an arc with a path beside it, and holds the variables on that path fixed.
    """
    candidates = (levels[cause] > 0) | (levels[effect] > 0)
    candidates[cause] = False
    turned = levels.copy()
    turned[effect] = problem.least_squares.select_parents(effect, candidates)[0]
    if across:
        levels = levels.copy()
        levels[cause] = problem.least_squares.select_parents(cause, candidates)[0]
    candidates[effect] = True
    turned[cause] = problem.least_squares.select_parents(cause, candidates)[0]

    if problem.discrete[effect]:
        return -_shifts(problem, effect, cause, turned[cause], levels[cause]), turned
    if problem.discrete[cause]:
        return _shifts(problem, cause, effect, levels[effect], turned[effect]), turned
    ends = cause, effect
    models = [[problem.residual(v, model[v]) for v in ends] for model in (levels, turned)]
    sizes = [
        sum(len(problem.blocks.features(model[v])) for v in ends) for model in (levels, turned)
    ]
    # Half of BIC's price: enough to undo overfitting, too little to decide by itself.
    price = problem.penalty / 2 * (sizes[0] - sizes[1])
    drawn, reverse = (a.log_density + b.log_density for a, b in models)
    verdict = _verdict(drawn - reverse - price)
    if verdict > 0:
        return verdict, turned
    # That comparison presumes noise that is additive one way or the other.
    scores = [list(map(problem.rank_scores, (a.values, b.values), ends)) for a, b in models]
    own, other = (rank_statistic(*pair) for pair in scores)
    by_chance = problem.by_chance(len(scores[0][0]) ** 2, 20)
    if min(own, other) <= by_chance or other <= min(own / 4, 2 * by_chance):
        return verdict, turned
    # It is neither, as beside a hidden cause, so least squares decides, as in the search.
    lead = sum(np.log(new.sd / old.sd) for old, new in zip(*models, strict=True)) - price
    return int(lead > max(_LEAST_LEAD / problem.sampled_rows, _LEAST_LEAD_A_ROW)), turned


def _shifts(
    problem: Problem, discrete: int, other: int, with_it: np.ndarray, without: np.ndarray
) -> int:
    """1 if a discrete variable only shifts `other`, and that explains its clumped distribution."""
    if problem.discrete[other] or not with_it[discrete]:
        return 0
    residuals = [problem.residual(other, levels).values for levels in (with_it, without)]
    gaussian, clumped = (log_density(r / r.std()) + (r / r.std()) ** 2 / 2 for r in residuals)
    groups = problem.features[problem.blocks.span(discrete, 1)]
    scores = problem.rank_scores(residuals[0], other)
    shapes_differ = rank_statistic(groups, scores) > problem.by_chance(len(groups) * len(scores))
    return int(_verdict(clumped - gaussian) > 0 and not shapes_differ)


def _verdict(lead: np.ndarray) -> int:
    rows, total = len(lead), float(lead.sum())
    error = float(lead.std()) * rows**0.5
    needed = max(_LEAST_LEAD, _STANDARD_ERRORS * error, _LEAST_LEAD_A_ROW * rows)
    return int(total > needed) - int(total < -needed)


def unoriented_arcs(problem: Problem, levels: np.ndarray, links: np.ndarray) -> np.ndarray:
    """The symmetric matrix of arcs that neither the data nor the rest of the graph direct."""
    arcs = [(a, b) for a, b in np.argwhere(levels.T).tolist()]
    known = [(a, b) for a, b in arcs if not problem.constraints.allowed[b, a]]
    reversible = reversible_arcs(problem, levels)
    known += [arc for arc in reversible if weigh_direction(problem, levels, *arc)[0] > 0]
    count = len(levels)
    for ends in np.argwhere(np.triu(links)).tolist():
        hidden = [(count, end) for end in ends]
        arcs, known, count = arcs + hidden, known + hidden, count + 1
    names = [str(node) for node in range(count)]
    pattern = Pdag(names, [(names[a], names[b]) for a, b in arcs]).equivalence_class()
    for a, b in known:
        if b in pattern.neighbours[a]:
            pattern.orient(a, b)
    pattern.close()
    for pair in pattern.undirected_edges():
        a, b = pair if levels[pair[::-1]] else pair[::-1]
        is_open = b in pattern.neighbours[a] and (a, b) not in reversible
        if is_open and weigh_direction(problem, levels, a, b, across=True)[0] > 0:
            pattern.assume(a, b)
    unoriented = np.zeros_like(links)
    for a, b in pattern.undirected_edges():
        unoriented[a, b] = unoriented[b, a] = True
    return unoriented
