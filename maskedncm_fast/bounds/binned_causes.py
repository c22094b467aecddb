"""Whether the answer depends on how finely its other variables were cut into bins."""

import math
from collections.abc import Sequence

from .._core.errors import QueryError, listing
from ..inference.evaluation import Estimate, needed_families
from ..inference.mechanisms import CountMechanisms
from ..inference.members import Member
from .study import Problem

_MOST_UNSUPPORTED = 0.05  # beyond which finer bins are too empty to clear a column


def check_bins(problem: Problem, members: Sequence[Member]) -> list[str]:
    """Warn of each binned column whose bins move the members' values. Returns notes on the rest."""
    study, query, unjudged = problem.study, problem.query, []
    if not study.finer_counts:
        return []
    for condition in (own for term in query.terms for own in term.given):
        if condition.name in study.finer_counts and not condition.relation.endswith("in"):
            problem.warnings.add(
                f"The condition {condition} compares the numbers of the bins of "
                f"{condition.name!r}, and not its values. Name the bins that you mean, as in "
                f"{condition.name} in {{2, 3}}."
            )
    used = {child for m in members for child, _ in needed_families(problem.coded, m.dag)}
    for name in sorted(used.intersection(study.finer_counts).difference(query.observed)):
        pairs = [(problem.counted(m), _with_finer_bins(problem, m, name)) for m in members]
        shifts = [_shift(coarse, fine, study.counts.total) for coarse, fine in pairs if fine]
        if shift := max(shifts, key=abs, default=0):
            problem.warnings.add(
                f"The answer depends on how {name!r} is cut: twice as many bins move it by "
                f"{shift:+.3g}. Rows in one bin are taken to be alike, so the bins of a confounder "
                f"leave some confounding. Give {name!r} more `bins`, or use `effect`, which needs "
                "none."
            )
        elif any(not fine or fine.unsupported_share > _MOST_UNSUPPORTED for _, fine in pairs):
            unjudged.append(name)
    note = f"The bins of {listing(unjudged)} may leave some confounding, which was not measured."
    return [note] if unjudged else []


def _with_finer_bins(problem: Problem, member: Member, name: str) -> Estimate | None:
    if (counts := problem.study.finer_counts[name]) is None:
        return None
    try:
        return problem.estimate(member, CountMechanisms(counts, problem.study.run.backend), True)
    except QueryError:
        return None


def _shift(coarse: Estimate, fine: Estimate, rows: float) -> float:
    """How far the value moves whatever the unseen rows hold, or zero if chance explains it."""
    up, down = fine.worst_case[0] - coarse.worst_case[1], coarse.worst_case[0] - fine.worst_case[1]
    noise = coarse.spread / math.sqrt(rows) + 3 * (coarse.standard_error + fine.standard_error)
    return up if up > noise else -down if down > noise else 0.0
