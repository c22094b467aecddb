"""`method="exact"`: maximum-likelihood tables, and variable elimination."""

from ..._core.progress import progress_bar
from ...inference.mechanisms import Mechanisms
from ...inference.members import Member
from ..config import SearchConfig
from ..study import MemberValue, Problem, Search, Solution
from .policy import search_by_policy


def solve(problem: Problem, config: SearchConfig, search: Search) -> Solution:
    frequencies = problem.study.frequencies
    if (members := problem.members(search, config.most_parent_sets)) is not None:
        return Solution("exact", "enumerate", evaluate(problem, members, frequencies), True)
    finalists, history = search_by_policy(problem, config)
    member_values = evaluate(problem, finalists, frequencies)
    return Solution("exact", "policy", member_values, False, history=history)


def evaluate(problem: Problem, members: list[Member], mechanisms: Mechanisms) -> list[MemberValue]:
    member_values, is_counted = [], mechanisms is problem.study.frequencies
    with progress_bar("Evaluating", len(members), problem.study.run.progress, "DAG") as bar:
        for member in members:
            found = problem.counted(member) if is_counted else problem.estimate(member, mechanisms)
            member_values.append(MemberValue(member, mechanisms, found.value, found.standard_error))
            bar.update()
    return member_values
