"""Whether the rows support an answer, or it rests on parent values that they never show."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..inference.coded_query import is_ratio
from ..inference.mechanisms import Dag
from ..inference.members import Member
from ..inference.query import Term
from ..inference.sampling import ancestral_order
from .config import SearchConfig
from .result import MOST_UNSUPPORTED
from .study import Problem, Solution

_MOST_REACH = 0.1  # of the worst case beyond the range, against the answer's size


def judged_members(problem: Problem, solution: Solution) -> list[Member]:
    """One for every joint parent set or, when they are too many, those that were found."""
    members = None if solution.complete else problem.members("auto", SearchConfig.most_parent_sets)
    return members or [found.member for found in solution.member_values]


def worst_case(problem: Problem, members: Iterable[Member]) -> tuple[float, float]:
    ends = [end for member in members for end in problem.counted(member).worst_case]
    return min(ends), max(ends)


def unsupported_share(problem: Problem, members: Iterable[Member]) -> str:
    """For a message."""
    share = max(problem.counted(member).unsupported_share for member in members)
    return f"{100 * share:.2g}%" if 0 < share < 0.001 else f"{share:.{2 if share < 0.01 else 1}%}"


def is_supported(problem: Problem, members: Sequence[Member]) -> bool:
    """Whether the range keeps its size and its sign, whatever the unseen rows hold."""
    doubtful = [
        problem.counted(member)
        for member in members
        if problem.counted(member).unsupported_mass and fixed_value(problem, member) is None
    ]
    if not doubtful:
        return True
    share = max(own.unsupported_share for own in doubtful)
    if share > MOST_UNSUPPORTED:
        return False
    if share * problem.study.counts.total < 1:
        return True  # they weigh less than a single observation
    values = [problem.counted(member).value for member in members]
    lower, upper = min(values), max(values)
    low, high = min(own.worst_case[0] for own in doubtful), max(o.worst_case[1] for o in doubtful)
    null = 1.0 if is_ratio(problem.coded) else 0.0
    size = max(upper - null, null - lower)
    if len(problem.coded) == 1 and problem.coded[0].payoff_range == (0, 1):
        size = min(size, 1 - lower)  # a near certainty is as small as its complement
    loses_sign = low <= null < lower or upper < null <= high
    return not loses_sign and max(lower - low, high - upper) <= _MOST_REACH * size


def fixed_value(problem: Problem, member: Member) -> float | None:
    """The value of a contrast whose two terms are the same in this member, whatever the data."""
    first, *others = (_reduced(term, member.dag) for term in problem.query.terms)
    if others != [first]:
        return None
    return 1.0 if is_ratio(problem.coded) else 0.0


def _reduced(term: Term, dag: Dag) -> Term:
    causes = ancestral_order(dag, term.observed_names, dict(term.do))
    return replace(term, do=tuple(setting for setting in term.do if setting[0] in causes))
