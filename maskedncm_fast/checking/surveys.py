"""Tests of independence for rows that have sampling weights or were drawn in clusters.

The rows are dealt into independent groups, each with its own table of residuals. A dependence
makes the groups' residuals agree. Without one each group is as likely to have its signs reversed,
which gives the statistic its cumulants.
"""

from dataclasses import replace

import numpy as np

from ..data.discrete.table import Table

_HALVINGS = 7
_GROUPS = 2**_HALVINGS
_FEWEST_GROUPS = 4  # that a stratum must be spread over


def deal_into_groups(table: Table, seed: int) -> tuple[Table, np.ndarray]:
    """The rows, with each repeated one cut into pieces, and their groups."""
    rng = np.random.default_rng(seed)
    if table.clusters is not None:
        return table, (rng.permutation(table.clusters.max() + 1) % _GROUPS)[table.clusters]
    if table.repeats is None or table.weights is None:
        return table, rng.permutation(table.rows) % _GROUPS
    rows, repeats = np.arange(table.rows), table.repeats.astype(np.int64)
    groups = np.zeros_like(rows)
    for _ in range(_HALVINGS):
        half = rng.binomial(repeats, 0.5)
        pieces = np.block([[rows, rows], [2 * groups, 2 * groups + 1], [half, repeats - half]])
        rows, groups, repeats = pieces[:, pieces[2] > 0]
    weights = (table.weights / table.repeats)[rows] * repeats
    codes = [own[rows] for own in table.codes]
    return replace(table, codes=codes, weights=weights, repeats=repeats), groups


def survey_statistics(cells: np.ndarray) -> list[tuple[float, float, float]]:
    """For the strata apart and pooled: Pearson's statistic less its mean, and two more cumulants.

    `cells` holds the weights in [groups, strata, a, b].
    """
    totals = cells.sum((2, 3))
    spread = totals.sum(0) ** 2 / np.maximum((totals**2).sum(0), np.finfo(float).tiny)
    is_kept = spread >= _FEWEST_GROUPS
    cells, spread = cells[:, is_kept], spread[is_kept]
    of_a, of_b = cells.sum(3, keepdims=True), cells.sum(2, keepdims=True)
    totals = of_a.sum(2, keepdims=True)
    share_a, share_b = of_a.sum(0) / totals.sum(0), of_b.sum(0) / totals.sum(0)
    residuals = cells - of_a * share_b - share_a * (of_b - totals * share_b)
    expected = totals.sum(0) * share_a * share_b

    statistics = []
    for is_pooled in False, True:
        variance = expected.sum(0) if is_pooled else expected
        scaled = residuals / np.sqrt(np.where(variance > 0, variance, 1))
        # Margins that are estimated from the same groups make their residuals agree a little.
        bias = np.einsum("gsab,gsab->s", scaled, scaled) @ (1 / (spread - 1))
        vectors = (scaled.sum(1) if is_pooled else scaled).reshape(len(cells), -1)
        agreement = vectors @ vectors.T
        np.fill_diagonal(agreement, 0)
        squared = agreement @ agreement
        statistics.append(
            (agreement.sum() - bias, 2 * squared.trace(), 8 * (squared * agreement).sum())
        )
    return statistics
