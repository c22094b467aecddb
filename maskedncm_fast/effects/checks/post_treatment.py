"""Looks for covariates that the treatment seems to cause. Adjusting for one biases the effect.

Data alone cannot always tell, so this finds only these signs:

- The covariate hardly varies in one arm and does in the other, like taking up an offer.
- The treatment looks randomised, until the covariate is known.
- The treatment shifts the covariate and leaves its shape alone, and that explains the data better
  than the covariate driving the treatment does.
- Two covariates are dependent only through the treatment. Had both caused it, knowing the
  treatment would make them dependent instead.
"""

from itertools import combinations

import numpy as np
from numpy.polynomial import legendre
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, log_expit

from ..._core.errors import WarningLog
from ...data.numeric.table import NumericColumn
from ..inputs import input_owners
from ..table import EffectTable

_MOST_INPUTS, _MOST_SUSPECTS = 40, 6
_CLEAR_Z = 4.5
_FEWEST_UNUSUAL = 20
_DECISIVE = 4.0  # a log likelihood ratio
_REMEDY = (
    "Adjusting for a mediator or any other post-treatment variable biases the effect: leave it "
    "out of `covariates`, or give a `graph`."
)


def check_post_treatment(table: EffectTable, warnings: WarningLog) -> list[str]:
    """Returns the names of the covariates that it warned of."""
    rows, treatment = table.preview, table.treatment
    if rows.dose is None:
        rows = rows.take(np.isin(rows.arm, treatment.pair))
        t = (rows.arm == treatment.treated).astype(float)
        if min(t.sum(), (1 - t).sum()) < 20:
            return []
    else:
        t = rows.dose
    varying = np.flatnonzero(rows.x.std(0) > 1e-9)
    x = _standardised(rows.x[:, varying])
    closest = np.argsort(-np.abs(x.T @ t), kind="stable")[: min(_MOST_INPUTS, len(t) // 10)]
    by_name, owners = {own.name: own for own in table.covariates}, input_owners(table.covariates)
    x, columns = x[:, closest], [by_name[owners[j]] for j in varying[closest]]

    # One effect among the covariates distorts the evidence on the rest, so they go one at a time.
    caused: list[str] = []
    while columns and len(caused) < _MOST_SUSPECTS:
        one_sided = None if treatment.doses else _one_sided(x, t)
        found = (
            [one_sided[0]] if one_sided else _likeliest_effect(x, t, columns, treatment.arms > 1)
        )
        if not found:
            break
        names = [columns[j].name for j in found]
        who = f"The covariate {names[0]!r}"
        if len(names) == 2:
            who = f"Either {names[0]!r} or {names[1]!r}"
        message = f"{who} looks caused by the treatment {treatment.name!r}. {_REMEDY}"
        if one_sided:
            message += (
                f" The sign is that it, or one of its labels, hardly varies where "
                f"{treatment.describe(treatment.pair[one_sided[1]])}. If it was settled first and "
                "limits who is treated, keep it."
            )
        warnings.add(message)
        caused += names
        kept = [j for j, column in enumerate(columns) if column.name not in names]
        x, columns = x[:, kept], [columns[j] for j in kept]
    return caused


def _one_sided(x: np.ndarray, t: np.ndarray) -> tuple[int, int] | None:
    """An input, and the arm in which it nearly always has one value, unlike in the other arm."""
    for arm in (0, 1):
        is_unusual = x != np.median(x[t == arm], axis=0)
        here, there = is_unusual[t == arm].mean(0), is_unusual[t != arm].mean(0)
        fewer = min((t == arm).sum(), (t != arm).sum())
        is_clear = (here == 0) | ((here < 0.03) & (there > 0.3))
        is_clear &= there * fewer > _FEWEST_UNUSUAL
        if is_clear.any():
            return int((there * is_clear).argmax()), arm
    return None


def _likeliest_effect(
    x: np.ndarray, t: np.ndarray, columns: list[NumericColumn], has_arms: bool
) -> list[int]:
    """One input, two between which the data cannot choose, or none."""
    given_t, without_t = np.abs(_partial_z(np.c_[x, _standardised(t)])), np.abs(_partial_z(x))
    links = given_t[-1, :-1]
    suspects = [j for j in np.argsort(-links)[:_MOST_SUSPECTS] if links[j] > _CLEAR_Z]
    shifted = [j for j in suspects if has_arms and columns[j].kind == "continuous"]
    evidence = {j: _shift_evidence(x, t, j) for j in shifted}
    if max(evidence.values(), default=0) > _DECISIVE:
        return [max(evidence, key=evidence.__getitem__)]

    if len(suspects) > 1:
        others = [j for j, column in enumerate(columns) if column is not columns[suspects[0]]]
        alone = _partial_z(np.c_[x[:, others], _standardised(t)])[-1, :-1]
        if links[others].max(initial=0) > 2 * _CLEAR_Z and np.abs(alone).max() < 2.5:
            return suspects[:1]

    pairs = [
        (a, b)
        for a, b in combinations(suspects, 2)
        if columns[a] is not columns[b]
        and without_t[a, b] > _CLEAR_Z
        and given_t[a, b] < max(2.5, without_t[a, b] / 10)
        and given_t[a, b] < without_t[a, b] / 3
    ]
    if not pairs:
        return []
    pair = max(pairs, key=lambda pair: without_t[pair])
    # An effect is dependent on every cause of the treatment, so it is in more pairs than they are.
    counts = [sum(j in other for other in pairs) for j in pair]
    lead = evidence.get(pair[0], 0) - evidence.get(pair[1], 0)
    if counts[0] != counts[1]:
        return [pair[counts[1] > counts[0]]]
    return [pair[lead < 0]] if abs(lead) > _DECISIVE else list(pair)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / values.std(0)


def _partial_z(x: np.ndarray) -> np.ndarray:
    """Fisher's z for each pair of standardised columns, given all the others."""
    precision = np.linalg.inv(x.T @ x / len(x) + 1e-8 * np.eye(x.shape[1]))
    correlation = -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    return np.arctanh(correlation.clip(-0.999999, 0.999999)) * np.sqrt(len(x) - x.shape[1] - 1)


def _shift_evidence(x: np.ndarray, t: np.ndarray, suspect: int) -> float:
    """The log likelihood of "treatment shifts suspect" over "suspect drives treatment"."""
    rest, own = np.c_[np.ones(len(t)), np.delete(x, suspect, 1)], x[:, suspect]
    as_effect, as_cause = _residuals(np.c_[rest, t], own), _residuals(rest, own)
    if as_effect.std() < 1e-6:
        return 0.0
    treatment_ratio = _logistic_fit(rest, t) - _logistic_fit(np.c_[rest, own], t)
    gaussian = len(t) * np.log(as_cause.std() / as_effect.std())
    width = as_effect.std() * len(t) ** -0.2
    any_shape = _density_fit(as_effect, width) - _density_fit(as_cause, width)
    # The free-form densities are the noisier evidence, so they must clear the bar twice.
    ratio = float(treatment_ratio + max(gaussian, any_shape - _DECISIVE))

    # A cause that is not Gaussian can pass for an effect, but its shape then differs by arm.
    ranks = (as_effect.argsort().argsort() + 0.5) / len(t)
    shapes = _standardised(legendre.legvander(2 * ranks - 1, 4)[:, 1:])
    chi_square = np.square(shapes.T @ _standardised(t)).sum() / len(t)
    return ratio if chi_square < max(12, ratio / 4) else min(ratio, 0.0)


def _residuals(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    gram = design.T @ design + 1e-8 * np.eye(design.shape[1])
    return target - design @ np.linalg.solve(gram, design.T @ target)


def _logistic_fit(design: np.ndarray, t: np.ndarray) -> float:
    """The greatest log likelihood, under a slight ridge."""
    weights, ridge = np.zeros(design.shape[1]), 0.01 * np.eye(design.shape[1])
    for _ in range(20):
        chance = expit(design @ weights)
        gradient = design.T @ (t - chance) - ridge @ weights
        step = np.linalg.solve((design.T * (chance * (1 - chance))) @ design + ridge, gradient)
        weights += step
        if step @ gradient < 1e-3:
            break
    return float(log_expit((2 * t - 1) * (design @ weights)).sum())


def _density_fit(values: np.ndarray, width: float) -> float:
    """The log likelihood of a kernel density estimate, up to a constant that depends on `width`."""
    bins = np.rint(values / width * 4).clip(-50_000, 50_000).astype(int)
    counts = np.bincount(bins - bins.min()).astype(float)
    smooth = gaussian_filter1d(counts, 4, mode="constant")
    return float(counts[counts > 0] @ np.log(smooth[counts > 0]))
