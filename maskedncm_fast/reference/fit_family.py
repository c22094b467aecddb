"""One variable's best model among candidate parents, by penalised likelihood.

csrc/cpu/discovery/fit_family.cpp describes the arguments.
"""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import logit

from .noise_losses import GAUSSIAN_ENTROPY, RIDGE, ordered_logit_loss, spacing_entropy
from .stepwise import Group, select_terms

_FACTORS = ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1), (2, 2))
_SCREENED, _MOST_PAIRS = 4, 8
_SCALE_ROUNDS, _FARTHEST, _MARGINS = 4, 5, np.array([[0.02], [0.3]])


def fit_family(
    features: np.ndarray,
    gram: np.ndarray,
    first: np.ndarray,
    lines: np.ndarray,
    scores: np.ndarray,
    score_gram: np.ndarray,
    score_first: np.ndarray,
    candidates: np.ndarray,
    prices: np.ndarray,
    interacts: np.ndarray,
    target: np.ndarray,
    classes: int,
    penalty: float,
    shares: np.ndarray,
    shape_price: float,
    curved: bool,
) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss, the uses and the noise. The Gram matrices are only the kernel's shortcut."""
    curves = [features[first[v] : first[v + 1]] for v in candidates]
    spreads = [scores[score_first[v] : score_first[v + 1]] for v in candidates]
    values = target
    if classes:  # least squares sees each at about its place on the logit's own scale
        counts = np.bincount(target.astype(int))
        values = logit((counts.cumsum() - counts / 2) / len(target))[target.astype(int)]
    family = _Family(curves, spreads, prices, interacts, _centred(values), penalty, classes > 0)
    models = [family.additive([own[: lines[v]] for own, v in zip(curves, candidates, strict=True)])]
    if curved and curves:
        models.append(family.additive(curves))
        models += family.enriched(models[-1])

    def weighed(model: _Model) -> tuple[float, np.ndarray, np.ndarray]:
        uses, groups = model.uses(len(curves)), [*model.mean, *model.scale]
        loss = penalty * sum(g.size + (not g.is_plain) for g in groups if g.size)
        loss += prices @ uses.any(axis=1)
        if classes:
            design = np.vstack([features[:0], *(g.terms[: g.size] for g in model.mean)])
            return loss + ordered_logit_loss(target.astype(int), design), uses, model.residual
        noise = _centred(model.residual * np.exp(-model.log_scale))
        entropy = np.log(noise.var() + RIDGE) / 2 + GAUSSIAN_ENTROPY
        if noise.var() > 9 * RIDGE:
            entropy = min(entropy, spacing_entropy(noise, shares) + shape_price)
        return float(loss + entropy), uses, noise

    return min(map(weighed, models), key=lambda result: result[0])


@dataclass(frozen=True, eq=False)
class _Model:
    mean: list[Group]
    parts: list[np.ndarray]  # what each of those groups adds
    residual: np.ndarray
    scale: list[Group] = field(default_factory=list)
    log_scale: np.ndarray | float = 0.0

    def uses(self, count: int) -> np.ndarray:
        uses = np.zeros((count, 3), np.int64)
        for group in self.mean:
            uses[list(group.owners), 0 if group.is_plain else 2] += group.size
        for group in self.scale:
            uses[list(group.owners), 1] += group.size
        return uses


@dataclass(frozen=True, eq=False)
class _Family:
    curves: list[np.ndarray]
    spreads: list[np.ndarray]
    prices: np.ndarray
    interacts: np.ndarray
    target: np.ndarray
    penalty: float
    has_classes: bool

    def additive(self, blocks: list[np.ndarray]) -> _Model:
        groups = [Group(own, self.prices[c], (c,), 1, True) for c, own in enumerate(blocks)]
        return self._fitted(groups, np.ones(len(self.target)))

    def enriched(self, model: _Model) -> list[_Model]:
        """With a scale and products, if the residuals call for either."""
        index = self._index(model)
        model = self._scaled(model, index)
        weights = np.exp(-2 * model.log_scale) * np.ones(len(self.target))
        has_scale = model.uses(len(self.curves))[:, 1] > 0
        products = self._products(model, weights)
        if not (products or has_scale.any()):
            return []
        prices = np.where(has_scale, 0, self.prices)
        groups = [
            replace(group, terms=group.terms[: group.size + 2], price=price)
            for group, price in zip(model.mean, prices, strict=True)
        ]
        return [self._scaled(self._fitted([*groups, *products, *index[:1]], weights), index)]

    def _fitted(self, groups: list[Group], weights: np.ndarray) -> _Model:
        groups, parts = select_terms(groups, self.target, self.penalty, weights)
        residual = self.target - sum(parts)
        return _Model(groups, parts, residual - np.average(residual, weights=weights))

    def _entries(self, model: _Model) -> np.ndarray:
        """What it costs to give each candidate one more use."""
        return np.where(model.uses(len(self.curves)).any(axis=1), 0, self.prices)

    def _index(self, model: _Model) -> list[Group]:
        """Powers of the fitted mean, and logarithms of its distance from each of its ends."""
        owners = tuple(c for c, group in enumerate(model.mean) if group.size and self.interacts[c])
        if not owners:
            return []
        fitted = np.sum([model.parts[c] for c in owners], axis=0)
        fitted /= np.sqrt(np.mean(fitted**2) + RIDGE)
        powers = (fitted / np.sqrt(1 + fitted**2 / 4)) ** np.array([[1], [2], [3]])
        bounds = np.log(fitted - fitted.min() + _MARGINS), np.log(fitted.max() - fitted + _MARGINS)
        return [Group(_centred(terms), self.penalty, owners) for terms in (powers, *bounds)]

    def _scaled(self, model: _Model, index: list[Group]) -> _Model:
        """Fisher scoring on the residuals' sizes, with the terms chosen again in each round."""
        entries, log_scale = self._entries(model), np.zeros(len(self.target))
        free = np.flatnonzero(self.interacts).tolist()
        groups = [*(Group(self.spreads[c], entries[c] + self.penalty, (c,)) for c in free), *index]
        for _ in range(0 if self.has_classes else _SCALE_ROUNDS):
            sizes = np.abs(model.residual) * np.exp(-log_scale)
            working = np.minimum(sizes / (sizes.mean() + 1e-12), _FARTHEST) + log_scale
            groups, parts = select_terms(groups, working, self.penalty)
            if not any(group.size for group in groups):
                return model
            log_scale = np.sum(parts, axis=0)
        return replace(model, scale=groups, log_scale=log_scale)

    def _products(self, model: _Model, weights: np.ndarray) -> list[Group]:
        """Those that the residuals follow most, if any seems to pay."""
        pull, entries, found, pays = (
            _centred(model.residual * weights),
            self._entries(model),
            [],
            False,
        )
        for a, b in itertools.combinations(np.flatnonzero(self.interacts).tolist(), 2):
            x, y, entry = self.curves[a], self.curves[b], entries[a] + entries[b]
            terms = {
                k: x[i] * y[j] for k, (i, j) in enumerate(_FACTORS) if i < len(x) and j < len(y)
            }
            pulls = np.array([pull * terms.get(k, 0) for k in range(_SCREENED)])
            gains = pulls.mean(axis=1) ** 2 / (2 * (pulls**2).mean(axis=1) + 1e-300)
            totals = np.cumsum(gains - self.penalty / 2) - entry
            pays |= (totals > self.penalty * (np.arange(_SCREENED) / 2 + 1)).any()
            if totals.max() > 0:
                group = Group(np.array([*terms.values()]), self.penalty + entry, (a, b))
                found.append((totals.max(), group))
        found.sort(key=lambda pair: -pair[0])
        return [group for _, group in found[: _MOST_PAIRS * pays]]


def _centred(series: np.ndarray) -> np.ndarray:
    return np.asarray(series - series.mean(axis=-1, keepdims=True))
