"""Conditional distributions read from trained attention models."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..._core.errors import warn
from ..._core.run import Run
from ...data.discrete.counts import Counts
from ...inference.mechanisms import Family, Mechanisms, counts_at
from ...kernels.attention import attention_probabilities
from ...kernels.attention_inputs import FlatNetwork, Prediction
from ..config import AttentionConfig
from .convergence import converge
from .family_rows import FamilyRows
from .fit import AttentionFit
from .residuals import POOR_FIT
from .together import run_together
from .trained import TrainedNetwork


class AttentionMechanisms(Mechanisms):
    most_cells, row_cost = 2**18, 8
    # The last that `covering` made. The two ends of a range often lack the same families.
    _covered: AttentionMechanisms | None = None

    def __init__(
        self,
        counts: Counts,
        config: AttentionConfig,
        run: Run,
        networks: tuple[TrainedNetwork, ...] = (),
    ) -> None:
        super().__init__(counts.sizes, run.backend)
        self.counts, self.config, self.run, self.networks = counts, config, run, networks
        self._readers: dict[int, tuple[FlatNetwork, FamilyRows, np.ndarray]] = {}

    @staticmethod
    def during(fit: AttentionFit) -> AttentionMechanisms:
        """Every family as the unfinished fit has it now, from one draw of the noise."""
        mechanisms = AttentionMechanisms(fit.layout.counts, fit.config, fit.run)
        mechanisms._readers[0] = fit.network, fit.layout, fit.median_noise
        return mechanisms

    @staticmethod
    def after(fit: AttentionFit, families: Iterable[Family]) -> AttentionMechanisms:
        """Finish the fit on these families."""
        trained = run_together([converge(fit, sorted(families))], fit.run)
        return AttentionMechanisms(fit.layout.counts, fit.config, fit.run, tuple(trained))

    @property
    def losses(self) -> Sequence[float]:
        return self.networks[0].losses

    def covering(self, families: list[Family]) -> AttentionMechanisms:
        # A new network takes the new families, so that the values already reported do not move.
        missing = [f for f in families if not any(f in known.misfits for known in self.networks)]
        if not missing:
            return self
        covered = self._covered
        if covered is None or list(covered.networks[-1].misfits) != missing:
            fit = AttentionFit(self.counts, variables_of(missing), self.config, self.run)
            networks = (*self.networks, *run_together([converge(fit, missing)], self.run))
            covered = AttentionMechanisms(self.counts, self.config, self.run, networks)
            self._covered = covered
        if self.networks and (warning := covered.warning_about(missing)):
            warn(warning)
        return covered

    def warning_about(self, families: Iterable[Family]) -> str | None:
        misfit, (child, _) = max((self.networks[self._owner(f)].misfits[f], f) for f in families)
        if misfit <= POOR_FIT:
            return None
        return (
            f"The network fits the data poorly: its probabilities for {child!r} are off by about "
            f"{misfit:.2f} more than chance explains, so its values may be off as well. Raise "
            "`most_steps` or `width` in the config, or use method='exact'."
        )

    def probabilities(self, family: Family, parent_codes: np.ndarray) -> np.ndarray:
        (guesses,) = self._read(self._owner(family), [family], [parent_codes])
        if prior_count := self._prior_count(family):
            return _shrunk(counts_at(self.counts, family, parent_codes), guesses, prior_count)
        return guesses

    def prepare(self, families: Iterable[Family]) -> None:
        by_owner: dict[int, list[Family]] = {}
        for family in families:
            if self.cache.get(family) is None:
                by_owner.setdefault(self._owner(family), []).append(family)
        for owner, own in by_owner.items():
            tables = self._read(owner, own, [self.every_parent_value(family) for family in own])
            for family, table in zip(own, tables, strict=True):
                if prior_count := self._prior_count(family):
                    seen = self.counts.dense([*family[1], family[0]], self.backend)
                    table = _shrunk(seen.reshape(table.shape), table, prior_count)
                self.cache.put(family, table)

    def _prior_count(self, family: Family) -> float | None:
        if not self.networks:
            return None
        return self.networks[self._owner(family)].prior_counts.get(family)

    def _owner(self, family: Family) -> int:
        if not self.networks:
            return 0  # the unfinished fit of a search
        return [family in known.misfits for known in self.networks].index(True)

    def _read(
        self, owner: int, families: list[Family], parent_codes: list[np.ndarray]
    ) -> list[np.ndarray]:
        if owner not in self._readers:
            known = self.networks[owner]
            layout = FamilyRows(self.counts, known.variables)
            self._readers[owner] = known.flat(), layout, known.table_noise
        network, layout, noise = self._readers[owner]
        job = Prediction(network, layout.rows(families, parent_codes), noise)
        (flat,), tables = attention_probabilities([job], self.run), []
        for (child, _), codes in zip(families, parent_codes, strict=True):
            cells = codes.shape[1] * self.sizes[child]
            tables.append(flat[:cells].reshape(-1, self.sizes[child]))
            flat = flat[cells:]
        return tables

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_readers": {}, "_covered": None}


def variables_of(families: Iterable[Family]) -> set[str]:
    return {name for child, parents in families for name in (child, *parents)}


def _shrunk(counts: np.ndarray, guesses: np.ndarray, prior_count: float) -> np.ndarray:
    """The posterior mean under a Dirichlet prior around the network's guesses."""
    return (counts + prior_count * guesses) / (counts.sum(axis=1, keepdims=True) + prior_count)
