"""Bound many queries about one table and one class."""

from collections.abc import Iterable
from typing import Any, Literal

from .._core.errors import InputError, check_choice
from ..bounds.batch import each_bound, warn_once
from ..bounds.options import BoundOptions
from ..bounds.result import Bounds
from ..inference.query import Query


def bound_many(
    data: Any,
    graph: Any,
    queries: Iterable[Query | str],
    *,
    executor: Any = None,
    errors: Literal["raise", "return"] = "raise",
    **options: Any,
) -> list[Any]:
    """One result for each query, in order, from one pass over the table.

    The queries share their counts, their elimination work and one attention network.

    Args:
        executor: A `concurrent.futures` executor or a Dask client to share the queries out over.
            Its workers are sent counts, not rows.
        errors: With "return", a bad query's place in the list holds its `InputError`.
        options: Any of `bound`'s.
    """
    check_choice("errors", errors, ("raise", "return"))
    if isinstance(queries, str | Query) or not isinstance(queries, Iterable):
        raise InputError("`queries` is a list of queries. For one query, call `bound`.")
    checked = BoundOptions.given_to("bound_many", executor=executor, **options)
    outcomes = list(each_bound(data, graph, list(queries), checked, errors == "raise"))
    warn_once([outcome.warnings for outcome in outcomes if isinstance(outcome, Bounds)])
    return outcomes
