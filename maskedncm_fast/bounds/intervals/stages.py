"""What a term's treatments must be adjusted for in one DAG."""

from typing import NamedTuple

from ...inference.coded_query import CodedTerm
from ...inference.mechanisms import Dag
from ...inference.sampling import ancestral_order


class Stage(NamedTuple):
    treatment: str
    state: int
    history: tuple[str, ...]  # what to adjust for, besides the earlier treatments
    causes: tuple[str, ...]  # which of both set its chance


def plan_stages(term: CodedTerm, dag: Dag) -> tuple[tuple[Stage, ...], tuple[str, ...]]:
    """The treatments that matter, causes first, and the conditions that come before them all.

    Each treatment comes as late as it can. It is adjusted for the earlier variables that act on a
    later one, which for one treatment is the adjustment set of least variance.
    """
    setting = effective_setting(term, dag)
    order = ancestral_order(dag, [*term.observed, *setting], {})
    treatments = [name for name in order if name in setting]
    relevant = set(ancestral_order(dag, term.observed, term.do)) - set(setting)
    # A variable's turn is how many treatments come before it.
    turns: dict[str, int] = {}
    for name in order:
        after = treatments.index(name) + 1 if name in setting else 0
        turns[name] = max([after, *(turns[parent] for parent in dag[name])])
    fixed = tuple(name for name in term.given if not turns[name])
    stages, history = [], set[str]()
    for turn, name in enumerate(treatments):
        acting = {parent for later in relevant if turns[later] > turn for parent in dag[later]}
        acting |= {term.outcome, *term.also, *term.given.keys() - set(fixed)}
        history |= {earlier for earlier in acting & relevant if turns[earlier] <= turn}
        known = history.union(treatments[:turn])
        causes = dag[name] if known.issuperset(dag[name]) else sorted(known)
        stages.append(Stage(name, setting[name], tuple(sorted(history)), tuple(causes)))
    return tuple(stages), fixed


def effective_setting(term: CodedTerm, dag: Dag) -> dict[str, int]:
    """The part of the intervention that can reach what the term observes."""
    causes = set(ancestral_order(dag, term.observed, term.do))
    return {name: state for name, state in term.do.items() if name in causes}
