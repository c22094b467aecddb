"""`method="auto"`: the counts where they support the query, and the network where they do not."""

from dataclasses import replace

from .conclusion import MOST_UNSUPPORTED, counted_range
from .config import AttentionConfig
from .counted import method as exact
from .study import Problem, Search, Solution


def solve(problem: Problem, config: AttentionConfig, search: Search) -> Solution:
    counted = exact.solve(problem, config, search)
    share = unsupported_share(problem, counted)
    if share <= MOST_UNSUPPORTED:
        return replace(
            counted,
            reason=f"the counts support the query ({share:.2%} rests on unseen parent values)",
        )

    from .attention import method as attention  # only now, as it imports torch

    reason = f"{share:.1%} of the query rests on parent values that the data never shows"
    return replace(attention.solve(problem, config, search), reason=reason)


def unsupported_share(problem: Problem, counted: Solution) -> float:
    return max(estimate.unsupported_share for estimate in counted_range(problem, counted))
