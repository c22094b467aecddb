"""Which outcomes of a query may be continuous, and what such an outcome cannot be asked."""

import math
from collections.abc import Iterable, Mapping

import pandas as pd

from .._core.errors import QueryError
from ..data.discrete.scales import OutcomeUse, is_measured
from .members import DagClass
from .query import Query, Term
from .states import cut_of


def outcome_uses(queries: Iterable[Query]) -> dict[str, OutcomeUse]:
    """The outcomes that are only averaged or compared with numbers, and so need no states."""
    uses: dict[str, OutcomeUse] = {}
    for term in (term for query in queries for term in query.terms):
        for name in term.outcome_names:
            if use := _use(term, name):
                uses[name] = uses.get(name, use) | use
    return uses


def _use(term: Term, name: str) -> OutcomeUse | None:
    conditions = term.given if isinstance(term.outcome, str) else term.outcome + term.given
    cuts = [cut_of(condition) for condition in conditions if condition.name == name]
    has_mean = isinstance(term.outcome, str)
    return None if any(map(math.isnan, cuts)) else OutcomeUse(has_mean, frozenset(cuts))


def refuse_continuous_causes(
    query: Query, dag_class: DagClass, states: Mapping[str, pd.Index]
) -> None:
    """A continuous outcome's states keep its sums, but not what it does to other variables."""
    pdag = dag_class.pdag
    for name in query.observed:
        if not is_measured(states[name]):
            continue
        node = pdag.index[name]
        for term in query.terms:
            targets = dag_class.numbers([target for target, _ in term.do])
            caused = pdag.possible_descendants(node) - {node}
            for other in term.observed_names:
                number = pdag.index[other]
                if number in caused and node in pdag.possible_ancestors([number], targets):
                    raise QueryError(
                        f"{term} also rests on {other!r}, which the continuous outcome {name!r} "
                        f"causes in some DAG of the class. Leave {other!r} out, rule this out with "
                        f"arrows or `knowledge`, or cut {name!r} with `bins` and ask about a bin, "
                        f"as in P({name}=0 | ...)."
                    )
