"""Finds thresholds at which the outcome or the chance of treatment jumps.

Rules such as "over 65 and diabetic" often decide who is treated. Smooth functions fit a jump
badly, and what both models miss of it would stay in the estimate as bias.
"""

from dataclasses import dataclass

import numpy as np

from ..cohort import Cohort

_MOST_CELLS, _MOST_CANDIDATES, _MOST_ROUNDS = 2**20, 192, 16

# An input, and a value that it exceeds.
Condition = tuple[int, float]


@dataclass(frozen=True, eq=False)
class Jumps:
    """Each is 1 where both of two inputs exceed their cuts. The two may be the same."""

    source: np.ndarray  # [jumps, 2]
    cut: np.ndarray

    @classmethod
    def found_in(cls, cohort: Cohort, random: np.random.Generator) -> "Jumps":
        inputs = cohort.inputs.shape[1]
        rows = cohort.balanced(min(_MOST_CELLS // (3 * inputs + 1), 10_000), random)
        x, t, jumps = rows.x, rows.exposure, set()
        bent = np.minimum(x[:, [len(np.unique(column)) > 2 for column in x.T]] ** 2, 16)
        smooth = np.c_[np.ones(len(t)), x, bent]
        pairs = [pair for own in t.T for pair in _search(x, smooth, own, rows)]
        by_treatment = [t, *(own[:, None] * x for own in t.T)]
        for pair in pairs + _search(np.c_[x, t], np.hstack([smooth, *by_treatment]), rows.y, rows):
            # Each arm has weights of its own, so a condition on the arm can be left out.
            own = [condition for condition in pair if condition[0] < inputs]
            jumps |= {(a, b) for a in own for b in own if a <= b}
        table = np.array(sorted(jumps)).reshape(-1, 2, 2)
        return cls(table[..., 0].astype(np.int64), table[..., 1].copy())

    def among(self, inputs: np.ndarray) -> "Jumps":
        """Those that read only these rising inputs, which are numbered afresh."""
        kept = np.isin(self.source, inputs).all(1)
        return Jumps(np.searchsorted(inputs, self.source[kept]).astype(np.int64), self.cut[kept])


def _search(
    x: np.ndarray, smooth: np.ndarray, target: np.ndarray, rows: Cohort
) -> list[list[Condition]]:
    """Add the best jump to a regression on `smooth`, for as long as that is beyond chance."""
    if not x.shape[1] or len(x) < 3 * smooth.shape[1]:
        return []
    shares = np.linspace(0, 1, min(max(_MOST_CANDIDATES // x.shape[1], 1), 9) + 2)[1:-1]
    grid = [
        (j, cut)
        for j, cuts in enumerate(np.quantile(x, shares, 0, method="lower").T)
        for cut in np.unique(np.minimum(cuts, np.nextafter(x[:, j].max(), -np.inf)))
        if cut >= x[:, j].min()
    ]
    steps = np.column_stack([np.ones(len(x)), *(_step(x, c) for c in grid)]).astype(np.float32)
    sizes = np.square(steps).T @ np.square(steps) + 1e-6
    inputs = np.array([-1, *(j for j, _ in grid)])
    sizes[inputs[:, None] >= inputs] = np.inf
    beyond_chance = 2 * np.log(np.isfinite(sizes).sum() + 1) + 6

    span = _orthonormal(smooth)
    found: list[list[Condition]] = []
    residual = target - span @ (span.T @ target)
    for _ in range(_MOST_ROUNDS if grid else 0):
        if residual.std() < 1e-6:
            break
        gains = np.square((steps.T * residual.astype(np.float32)) @ steps) / sizes
        # The grid's gains ignore what the regression already spans, so the best few are refined.
        starts = [(0, gains[0].argmax()), np.unravel_index(gains.argmax(), gains.shape)]
        pairs = [[grid[i - 1] for i in start if i] for start in dict.fromkeys(starts)]
        refined = [_refine(x, span, residual, pair, rows) for pair in pairs if pair]
        score, pair = max(refined, default=(0.0, []))
        if score < beyond_chance:
            break
        factors = [_step(x, condition) for condition in pair]
        jump = _beyond(span, np.column_stack([*factors, np.prod(factors, 0)]))
        # A curve or a product would pass for a flight of steps, so it competes for the place.
        curves = _beyond(span, _curves(x[:, [source for source, _ in pair]]))
        if _gain(jump, residual) >= _gain(curves, residual) or not curves.size:
            found.append(pair)
            span = np.c_[span, jump]
        else:
            span = np.c_[span, curves]
        residual -= span @ (span.T @ residual)
    return found


def _refine(
    x: np.ndarray, span: np.ndarray, residual: np.ndarray, pair: list[Condition], rows: Cohort
) -> tuple[float, list[Condition]]:
    """Move each cut to its best place. Returns the squared z-score too, robust to uneven noise."""
    for own in (0, 1, 0) if len(pair) == 2 else (0,):
        other = _step(x, pair[1 - own]) if len(pair) == 2 else np.ones(len(x))
        pair[own] = pair[own][0], _best_cut(x[:, pair[own][0]], other, span, residual)
    column = np.prod([_step(x, condition) for condition in pair], 0)
    terms = rows.by_cluster((column - span @ (span.T @ column)) * residual)
    return float(terms.sum() ** 2 / (terms @ terms + 1e-12)), pair


def _best_cut(
    values: np.ndarray, other: np.ndarray, span: np.ndarray, residual: np.ndarray
) -> float:
    """The cut whose centred step, times `other`, most lowers the squared error."""
    order = np.argsort(values, kind="stable")
    values, other = values[order], other[order]
    ends = np.flatnonzero(values[:-1] < values[1:])
    below = (ends + 1) / len(values)
    running = (np.c_[residual, span][order] * other[:, None]).cumsum(0)
    products = np.square(running[ends] - below[:, None] * running[-1])
    weights = np.square(other).cumsum()
    size = weights[ends] * (1 - 2 * below) + below**2 * weights[-1]
    best = ends[(products[:, 0] / np.maximum(size - products[:, 1:].sum(1), 1e-3 * size)).argmax()]
    middle = (values[best] + values[best + 1]) / 2
    return float(middle if middle < values[best + 1] else values[best])


def _curves(x: np.ndarray) -> np.ndarray:
    """Smooth functions of one or two standardised inputs."""
    bumps = np.exp(-np.square(x[:, :, None] - np.linspace(-2, 2, 5))).reshape(len(x), -1)
    return np.c_[bumps, x.clip(-4, 4).prod(1)]


def _beyond(span: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return _orthonormal(columns - span @ (span.T @ columns))


def _gain(columns: np.ndarray, residual: np.ndarray) -> float:
    """The fall in squared error that orthonormal columns bring, less what chance would give."""
    return float(np.square(residual @ columns).sum() - columns.shape[1] * residual.var())


def _step(x: np.ndarray, condition: Condition) -> np.ndarray:
    above = x[:, condition[0]] > condition[1]
    return above - above.mean()


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    squares, directions = np.linalg.eigh(columns.T @ columns)
    kept = squares > max(1e-10 * squares[-1], 1e-6)
    return columns @ (directions[:, kept] / np.sqrt(squares[kept]))
