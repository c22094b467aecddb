"""How bins can mislead: a comparison with the wrong kind of number, or a cut too coarse."""

import math
from collections.abc import Sequence

from .._core.errors import QueryError, listing
from ..inference.evaluation import Estimate, needed_families
from ..inference.mechanisms import CountMechanisms
from ..inference.members import Member
from ..inference.query import Condition
from ..inference.states import cut_of, number_in
from .study import Problem

_MOST_UNSUPPORTED = 0.05  # beyond which finer bins are too empty to clear a column


def check_comparisons(problem: Problem) -> None:
    """A binned outcome is compared in its own units, and any other binned column in bin numbers."""
    study = problem.study
    conditions: list[Condition] = []
    for term in problem.query.terms:
        conditions += term.given if isinstance(term.outcome, str) else term.outcome + term.given
    for condition in (own for own in conditions if not math.isnan(cut_of(own))):
        name, threshold = condition.name, number_in(condition.values[0]) or 0
        remedy = f"To ask about bins, name them, as in {name} in {{0, 1}}."
        if 0 <= threshold < study.unused_bins.get(name, 0) and threshold % 1 == 0:
            problem.warnings.add(
                f"{condition} compares the values of {name!r}, and not the numbers of its bins. "
                f"{remedy} To keep this meaning, leave {name!r} out of `bins`."
            )
        elif name in study.finer_counts:
            text = f"{condition} compares the numbers of the bins of {name!r}, and not its values."
            if not -1 <= threshold <= study.counts.sizes[name]:
                raise QueryError(f"{text} Give `bins` an edge at {threshold:g}. {remedy}")
            problem.warnings.add(f"{text} {remedy}")


def check_bins(problem: Problem, members: Sequence[Member]) -> list[str]:
    """Warn of each binned column whose bins move the members' values. Returns notes on the rest."""
    study, query, unjudged = problem.study, problem.query, []
    if not study.finer_counts:
        return []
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
