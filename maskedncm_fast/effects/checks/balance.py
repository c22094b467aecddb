"""How alike the arms are in each covariate, before and after weighting."""

import numpy as np
import pandas as pd

from ..doubly_robust import Averages, Population
from ..inputs import input_names
from ..regression.propensity import DoseDensity
from ..table import EffectTable


def balance_table(table: EffectTable, averages: Averages, target: Population) -> pd.DataFrame:
    """On the rows that fitted the models."""
    rows, assignment = averages.models.outcome.cohort, averages.models.assignment
    scores = averages.scores[rows.index]
    if isinstance(assignment, DoseDensity):
        after = assignment.density_ratio(rows, scores)
        columns = [_correlations(rows.inputs, weights) for weights in (rows.weight, after)]
    else:
        pair = table.treatment.pair
        before = rows.weight[:, None] * (rows.arm[:, None] == pair)
        after = averages.weigh(rows, scores, target)[1][:, pair]
        means = _means(rows.x, before)
        # Both columns use the unweighted spread, so that only the means can change.
        spread = np.sqrt((_means(rows.x**2, before) - means**2).mean(0).clip(1e-12))
        columns = [np.diff(_means(rows.x, own), axis=0)[0] / spread for own in (before, after)]
    index = pd.Index(input_names(table.covariates, table.label_inputs), name="covariate")
    return pd.DataFrame({"before": columns[0], "after": columns[1]}, index)


def _means(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("ra,rx->ax", weights / weights.sum(0), x)


def _correlations(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each input with the last."""
    centred = inputs - _means(inputs, weights[:, None])
    products, squares = (
        _means(centred * own, weights[:, None])[0] for own in (centred[:, -1:], centred)
    )
    return (products / np.sqrt((squares * squares[-1]).clip(1e-24)))[:-1]
