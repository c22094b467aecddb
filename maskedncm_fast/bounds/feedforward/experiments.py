"""Interventional data sets: their counts, and the edges that they orient."""

from dataclasses import replace
from itertools import islice
from typing import Any

import networkx as nx
import numpy as np
from scipy.special import chdtri

from ..._core.errors import WarningLog
from ...data.discrete.contingency import group_rows
from ...data.options import TableOptions
from ...graphs.pdag import Pdag
from ...inference.mechanisms import Dag, Family
from ...inference.members import DagClass
from ..evidence import DataSet, Evidence
from ..experiment_counts import count_experiments
from ..study import Study

_SIGNIFICANCE = 1e-4  # at which an orientation is ruled out
_MOST_ORIENTATIONS = 4096
_LEAST_SHIFT = 0.02  # in a probability, below which tables that differ are still pooled in silence
_LEAST_EXPECTED = 5  # rows in a cell, for Pearson's statistic to follow the chi-squared law


def with_experiments(study: Study, experiments: Any, reading: TableOptions) -> Study:
    """The study with these (do, table) pairs, and its class narrowed by them."""
    warnings = WarningLog(study.warnings)
    data_sets = count_experiments(study.counts, experiments, reading, study.run.backend, warnings)
    before = study.dag_class.pdag
    notes: list[str] = []
    evidence = Evidence([DataSet({}, study.counts), *data_sets])
    after, likeliest = _narrowed(before, evidence, notes)
    for child, parents in sorted(likeliest.items()):
        if evidence.sizes.keys() >= {child, *parents} and _shifts((child, parents), evidence):
            warnings.add(
                f"No member explains the experiments: even in the likeliest, {child!r} follows its "
                "parents differently from one table to another. The answer pools them, and may be "
                "wrong. Check the graph, what each experiment set, and that all the tables come "
                "from one population."
            )
            break
    if settled := sorted(set(after.named_arcs()) - set(before.named_arcs())):
        notes.append(f"The experiments orient {', '.join(f'{a} -> {b}' for a, b in settled)}.")
    return replace(
        study,
        dag_class=DagClass(study.dag_class.graph._with(after)) if settled else study.dag_class,
        counts=replace(study.counts, notes=(*study.counts.notes, *notes)),
        warnings=warnings,
        experiments=tuple(data_sets),
    )


def _narrowed(pdag: Pdag, evidence: Evidence, notes: list[str]) -> tuple[Pdag, Dag]:
    """Orient each edge on which all the members that can explain the experiments agree.

    A member's likelihood depends only on the parents that it gives the intervened variables.
    Also returns the likeliest member's families, less those that could not be tested.
    """
    narrowed = pdag.copy()
    likeliest = {pdag.names[node]: pdag.names_of(ps) for node, ps in pdag.member_parents().items()}
    targets = {pdag.index[name] for data_set in evidence.data_sets for name in data_set.do}
    for part in nx.connected_components(nx.Graph(pdag.undirected_edges())):
        around = part.union(*(pdag.parents[node] for node in part))
        if part.isdisjoint(targets):
            continue
        for name in pdag.names_of(part):
            del likeliest[name]
        if not evidence.sizes.keys() >= set(pdag.names_of(around)):
            continue
        choices = islice(pdag.orientations_at(sorted(part & targets)), _MOST_ORIENTATIONS + 1)
        arcs, fits = [], []
        for oriented in choices:
            arcs.append({(a, b) for b in part for a in oriented.parents[b]})
            parents = oriented.member_parents(pdag.possible_ancestors(part))
            fits.append({(pdag.names[node], pdag.names_of(parents[node])) for node in part})
        if len(fits) > _MOST_ORIENTATIONS:
            notes.append(
                f"The edges around {pdag.names[min(part & targets)]!r} can be oriented in too many "
                "ways to test against the experiments, and were left open."
            )
            continue
        best = max(fits, key=lambda families: _log_likelihood(families, evidence))
        likeliest.update(best)
        kept = [
            own for own, fit in zip(arcs, fits, strict=True) if _is_plausible(fit, best, evidence)
        ]
        for a, b in set.intersection(*kept):
            if b in narrowed.neighbours[a]:
                narrowed.orient(a, b)
    return narrowed, likeliest


def _log_likelihood(families: set[Family], evidence: Evidence) -> float:
    return sum(evidence.family_counts(family).log_likelihood() for family in sorted(families))


def _is_plausible(families: set[Family], best: set[Family], evidence: Evidence) -> bool:
    """A likelihood-ratio test, made cautious by counting every parameter in which they differ."""
    gap = _log_likelihood(best - families, evidence) - _log_likelihood(families - best, evidence)
    shapes = [evidence.family_counts(family).counts.shape for family in families ^ best]
    freedom = max(sum(rows * (states - 1) for rows, states in shapes), 1)
    return bool(2 * gap <= chdtri(freedom, _SIGNIFICANCE))


def _shifts(family: Family, evidence: Evidence) -> bool:
    """Whether a family's table differs between the data sets that leave it alone."""
    child, parents = family
    tables = [Evidence([d]).family_counts(family) for d in evidence.data_sets if child not in d.do]
    codes = np.concatenate([table.parent_codes for table in tables], axis=1)
    counts = np.concatenate([table.counts for table in tables])
    rows, _ = group_rows(codes, [evidence.sizes[name] for name in parents], len(counts))
    pooled, totals = evidence.family_counts(family).counts[rows], counts.sum(axis=1, keepdims=True)
    everyone = pooled.sum(axis=1, keepdims=True)
    # Each cell is tested against the other data sets, as a 2 x 2 table.
    shares, others = pooled / everyone, everyone - totals
    variances = shares * (1 - shares) * totals * others / everyone
    is_testable = np.minimum(shares, 1 - shares) * np.minimum(totals, others) >= _LEAST_EXPECTED
    if not is_testable.any():
        return False
    surplus = abs(counts - totals * shares) - _LEAST_SHIFT * totals * others / everyone
    deviations = surplus[is_testable] / np.sqrt(variances[is_testable])
    return bool(deviations.max() > np.sqrt(chdtri(1, _SIGNIFICANCE / deviations.size)))
