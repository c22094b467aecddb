"""An outcome under every single treatment, from one pass over the graph.

The outcome under do(t) is the sum of P(s) P(outcome | t, s) over the values s of the treatment's
parents. Each set of parents lies with its treatment inside a family of any one member. So one
elimination, and its derivative by each table, serve all treatments in all members.
"""

from collections.abc import Iterator

import numpy as np

from ..graphs.pdag import Pdag
from ..inference.coded_query import CodedTerm
from ..inference.mechanisms import Family
from .derivatives import summed_to, table_derivatives
from .study import Study

# Spread over a table's cells, it changes no value but lets every treatment have some chance.
_PRIOR_ROWS = 1e-10
_MOST_TABLE_CELLS = 2**18
_ROUNDING = 1e-9


class AllTreatments:
    """Made by `of`, which gives None where elimination would not fit in memory."""

    def __init__(self, study: Study, term: CodedTerm, slopes: dict[Family, np.ndarray]) -> None:
        self._study, self._term, self._slopes = study, term, slopes
        self._holding: dict[str, list[Family]] = {}
        for family in slopes:
            for name in (family[0], *family[1]):
                self._holding.setdefault(name, []).append(family)

    @staticmethod
    def of(study: Study, term: CodedTerm) -> "AllTreatments | None":
        dag_class, sizes = study.dag_class, study.counts.sizes
        scope = dag_class.pdag.possible_ancestors(dag_class.numbers(term.observed))
        families = [(name, dag_class.one_member[name]) for name in dag_class.pdag.names_of(scope)]
        if max(map(study.frequencies.cells, families)) > _MOST_TABLE_CELLS:
            return None
        # The two leading axes are those of `inference.evaluation`: whether unseen rows are filled
        # in or zeroed, and whether nothing counts, the conditions, or those and the outcome.
        factors = [((*own[1], own[0]), _both_tables(study, own)[:, None]) for own in families]
        for name, mask in term.given.items():
            factors.append(((name,), np.stack([np.ones(len(mask)), mask, mask])[None]))
        for name, payoff in [(term.outcome, term.payoff), *term.also.items()]:
            factors.append(((name,), np.stack([*np.ones((2, len(payoff))), payoff])[None]))
        if (slopes := table_derivatives(factors, sizes, (2, 3))) is None:
            return None
        return AllTreatments(study, term, dict(zip(families, slopes, strict=False)))

    def values(self, treatment: str, most: int) -> np.ndarray | None:
        """[states, parent sets, (value, low, high, unsupported mass)], or None past `most` sets.

        The last three allow for unseen rows anywhere above the outcome, so they may be too wide.
        """
        pdag = self._study.dag_class.pdag
        masses: list[np.ndarray] = []
        for parents in parent_sets(pdag, pdag.index[treatment]):
            if len(masses) == most:
                return None
            masses.append(self._masses((treatment, tuple(sorted(pdag.names_of(parents))))))
        (_, filled_met, filled_paid), (seen, met, paid) = np.stack(masses, axis=-1)
        missing = np.where(seen < 1 - _ROUNDING, 1 - seen, 0)
        values = filled_paid / filled_met
        low, high = ((paid + missing * end) / (met + missing) for end in self._term.payoff_range)
        low, high = np.where(missing > 0, [low, high], values)
        return np.stack([values, low, high, missing], axis=-1)

    def _masses(self, family: Family) -> np.ndarray:
        """[2, 3, states of the treatment], in the members where it has this family."""
        if (slopes := self._slopes.get(family)) is None:
            names = (*family[1], family[0])
            around = next(f for f in self._holding[family[0]] if {f[0], *f[1]} >= set(names))
            axes = (*around[1], around[0])
            joint = self._slopes[around] * _both_tables(self._study, around)[:, None]
            kept = [0, 1, *(2 + axes.index(name) for name in names)]
            slopes = summed_to(joint, kept) / _both_tables(self._study, family)[0]
            # Nothing is known of a treatment among parent values that never had it.
            slopes[1] *= _cells(self._study, family) > 0
        return np.asarray(slopes.reshape(2, 3, -1, slopes.shape[-1]).sum(axis=2))


def parent_sets(pdag: Pdag, node: int) -> Iterator[set[int]]:
    """Each set of parents that `node` has in some member of this closed graph.

    A set is valid when it makes no new collider and no directed triangle at the node, as Fang and
    He show in "IDA with Background Knowledge".
    """
    beside = pdag.neighbours[node]
    stack = [(pdag.parents[node], sorted(beside))]
    while stack:
        parents, open_ = stack.pop()
        if all(pdag.parents[parent] & beside <= parents for parent in parents & beside):
            yield parents
        for place, other in enumerate(open_):
            joinable = [later for later in open_[place + 1 :] if later in pdag.adjacent[other]]
            stack.append((parents | {other}, joinable))


def possible_causes(pdag: Pdag, nodes: set[int]) -> set[int]:
    """The nodes that cause one of `nodes` in some member: `Pdag.possible_descendants`, reversed."""
    steps = {(other, n) for n in nodes for other in pdag.parents[n] | pdag.neighbours[n]}
    frontier = list(steps)
    while frontier:
        node, following = frontier.pop()
        earlier = (pdag.parents[node] | pdag.neighbours[node]) - pdag.adjacent[following]
        new = {(previous, node) for previous in earlier - {following}} - steps
        steps |= new
        frontier.extend(new)
    return {node for node, _ in steps}


def _cells(study: Study, family: Family) -> np.ndarray:
    names = [*family[1], family[0]]
    shape = [study.counts.sizes[name] for name in names]
    return study.counts.dense(names, study.run.backend).reshape(shape)


def _both_tables(study: Study, family: Family) -> np.ndarray:
    """[(filled, zeroed), *parents, child]"""
    cells = _cells(study, family)
    padded = cells + _PRIOR_ROWS / cells.size
    table = padded / padded.sum(axis=-1, keepdims=True)
    return np.stack([table, table * cells.any(axis=-1, keepdims=True)])
