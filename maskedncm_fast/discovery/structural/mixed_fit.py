"""The Gaussian likelihood of a fixed graph of arcs and hidden causes."""

from dataclasses import dataclass

import numpy as np

from ...kernels.fit_mixed_graph import fit_mixed_graph
from .problem import Problem

_SWEEPS, _TOLERANCE = 60, 1e-5
_RIDGE = 1e-4
_LARGEST_DISTRICT = 24
# At a bow, the arc's line and the hidden cause can trade off freely, and drag other arcs along.
# This gives what the data leave open to the hidden cause.
_BOW_RIDGE = 0.03


@dataclass(frozen=True, eq=False)
class MixedFit:
    """A graph and its fitted equations, one for each output. Changes return a new fit."""

    problem: Problem
    levels: np.ndarray
    links: np.ndarray  # symmetric: the bidirected edges
    residuals: np.ndarray  # [outputs, features]
    noise: np.ndarray  # their covariance
    losses: np.ndarray  # each district's loss, shared evenly among its variables

    @classmethod
    def of(cls, problem: Problem, levels: np.ndarray, links: np.ndarray) -> "MixedFit":
        blocks = problem.blocks
        residuals = np.eye(len(blocks.gram))[blocks.targets]
        start = cls(problem, levels, links, residuals, np.eye(len(residuals)), np.zeros(len(links)))
        return start._refitted(levels, links, np.ones(len(links), dtype=bool))

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def with_arc(self, cause: int, effect: int, level: int) -> "MixedFit":
        levels = self.levels.copy()
        levels[effect, cause] = level
        return self.with_edges(levels, self.links)

    def with_link(self, a: int, b: int, present: bool) -> "MixedFit":
        links = self.links.copy()
        links[a, b] = links[b, a] = present
        return self.with_edges(self.levels, links)

    def with_edges(self, levels: np.ndarray, links: np.ndarray) -> "MixedFit":
        changed = ((levels != self.levels) | (links != self.links)).any(axis=1)
        return self._refitted(levels, links, changed) if changed.any() else self

    def _refitted(self, levels: np.ndarray, links: np.ndarray, changed: np.ndarray) -> "MixedFit":
        """The likelihood is a product over districts, so only those that changed are refitted."""
        blocks = self.problem.blocks
        owner = blocks.owner[blocks.targets]
        linked = (links | np.eye(len(links), dtype=bool))[owner][:, owner]
        residuals, noise, losses = self.residuals.copy(), self.noise * linked, self.losses.copy()
        for members in districts(links, changed):
            rows = np.flatnonzero(members[owner])
            block = rows[:, None], rows
            uses = levels[owner[rows]][:, blocks.owner] > blocks.is_curved
            at_bow = links[owner[rows]][:, blocks.owner] & ~blocks.is_curved
            ridge = np.ascontiguousarray(uses * (_RIDGE + _BOW_RIDGE * at_bow))
            own_residuals, own_noise = residuals[rows], _positive_definite(noise[block])
            # A large district takes its sweeps a few at a time, which leaves room for Ctrl-C.
            sweeps, loss = _SWEEPS if len(rows) <= 32 else 4, np.inf
            equations = (
                blocks.gram,
                blocks.targets[rows],
                ridge,
                linked[block],
                sweeps,
                _TOLERANCE,
            )
            for _ in range(_SWEEPS // sweeps):
                before = loss
                loss = fit_mixed_graph(
                    *equations, own_residuals, own_noise, self.problem.run.backend
                )
                if not before - loss >= sweeps * _TOLERANCE:
                    break
            residuals[rows], noise[block] = own_residuals, own_noise
            losses[members] = loss / members.sum()
        return MixedFit(self.problem, levels, links, residuals, noise, losses)

    def sampled_residuals(self, variable: int) -> np.ndarray:
        """[outputs, rows]"""
        weights = self.residuals[self.problem.blocks.outputs_of(variable)]
        return self.problem.sampled(weights, [variable, *np.flatnonzero(self.levels[variable])])

    def sampled_term(self, cause: int, effect: int) -> np.ndarray:
        """[outputs, rows]: what one arc adds to its effect."""
        features = self.problem.features[self.problem.blocks.slice_of(cause)]
        return np.asarray(self._weights(cause, effect) @ features)

    def strength(self, cause: int, effect: int) -> float:
        return float(np.linalg.norm(self._weights(cause, effect)))

    def noise_variance(self, variable: int) -> float:
        return float(self.noise.diagonal()[self.problem.blocks.outputs_of(variable)].mean())

    def _weights(self, cause: int, effect: int) -> np.ndarray:
        blocks = self.problem.blocks
        return -self.residuals[blocks.outputs_of(effect), blocks.slice_of(cause)]

    def strengths(self) -> np.ndarray:
        """[cause, effect]: the size of each arc's term, in standard deviations of the effect."""
        blocks = self.problem.blocks
        return blocks.arc_norms(self.residuals.T) / np.sqrt(blocks.outputs) * (self.levels.T > 0)

    def correlations(self) -> np.ndarray:
        scale = np.sqrt(self.noise.diagonal())
        return self.problem.blocks.pair_norms(self.noise / np.outer(scale, scale))


def linked_pairs(links: np.ndarray) -> list[tuple[int, int]]:
    return [(a, b) for a, b in np.argwhere(np.triu(links)).tolist()]


def has_room(links: np.ndarray, a: int, b: int) -> bool:
    """Whether linking the pair keeps its district small enough to fit, again and again."""
    seeds = np.isin(np.arange(len(links)), (a, b))
    return bool(np.sum(districts(links, seeds)) <= _LARGEST_DISTRICT)


def districts(links: np.ndarray, seeds: np.ndarray) -> list[np.ndarray]:
    """As boolean masks, the groups joined by bidirected edges that hold any of the `seeds`."""
    found, left = [], seeds.copy()
    while left.any():
        members = np.zeros_like(left)
        members[left.argmax()] = True
        while (reached := links[members].any(axis=0) & ~members).any():
            members |= reached
        found.append(members)
        left &= ~members
    return found


def _positive_definite(noise: np.ndarray) -> np.ndarray:
    """Removing a link can leave a covariance that is no longer one."""
    least = np.linalg.eigvalsh(noise)[0] if len(noise) > 1 else 1.0
    return noise if least > 1e-4 else noise + (1e-2 - least) * np.eye(len(noise))
