"""Rank the candidate treatments of one outcome."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..bounds.options import BoundOptions
from ..bounds.screen import screen_treatments
from ..bounds.screening import Screening
from ..graphs.job_input import variable_names
from ..inference.query import Query


def screen(
    data: Any,
    graph: Any,
    outcome: Query | Mapping[Any, Any] | str,
    *,
    treatments: Iterable[Any] | None = None,
    method: str = "exact",
    **options: Any,
) -> Screening:
    """Rank treatments by the change in `outcome` that holds in every member of the class.

    Each treatment is given the change of state whose least effect is greatest.

    Args:
        graph: As in `bound`. None learns one.
        outcome: An event such as "y=1" or {"y": 1}, a numeric variable's name for its mean, or a
            query without do(...), such as "P(y >= 4 | age=30)".
        treatments: The candidates. By default they are all the other variables.
        options: Any of `bound`'s.
    """
    checked = BoundOptions.given_to("screen", method=method, **options)
    named = variable_names(treatments, "treatments")
    return screen_treatments(data, graph, outcome, named, checked)
