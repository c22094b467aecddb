"""`method="auto"`: the counts where they support the query, and the network where they do not."""

from dataclasses import replace

from .attention import method as attention
from .config import AttentionConfig
from .counted import method as exact
from .study import Problem, Search, Solution
from .support import is_supported, judged_members, unsupported_share


def solve(problem: Problem, config: AttentionConfig, search: Search) -> Solution:
    counted = exact.solve(problem, config, search)
    members = judged_members(problem, counted)
    share = unsupported_share(problem, members)
    if is_supported(problem, members):
        return replace(
            counted,
            reason=f"the counts support the query ({share} rests on unseen parent values)",
        )
    reason = f"{share} of the query rests on parent values that the data never shows"
    return replace(attention.solve(problem, config, search), reason=reason)
