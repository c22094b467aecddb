"""Conditional distributions read from trained attention models."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.errors import warn
from ..._core.run import Run
from ...data.discrete.counts import Counts
from ...inference.mechanisms import Family, Mechanisms
from ...models.attention.network import AttentionNCM
from ...models.attention.training import Trainer
from ..config import AttentionConfig
from .family_rows import FamilyRows
from .fit import POOR_FIT, AttentionFit, table_noise


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """A network, the names of its variables, and the families that it was fitted to."""

    module: AttentionNCM
    variables: tuple[str, ...]
    misfits: Mapping[Family, float]  # the error in each family's probabilities, beyond chance
    losses: Sequence[float]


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
        self._readers: dict[int, tuple[Trainer, FamilyRows, np.ndarray]] = {}

    @staticmethod
    def during(fit: AttentionFit) -> AttentionMechanisms:
        """Every family as the unfinished fit has it now, from one draw of the noise."""
        mechanisms = AttentionMechanisms(fit.layout.counts, fit.config, fit.run)
        mechanisms._readers[0] = fit.trainer, fit.layout, np.full_like(fit.table_noise[:, :1], 0.5)
        return mechanisms

    @staticmethod
    def after(fit: AttentionFit, families: Iterable[Family]) -> AttentionMechanisms:
        """Finish the fit on these families."""
        trained = _converged(fit, sorted(families))
        return AttentionMechanisms(fit.layout.counts, fit.config, fit.run, (trained,))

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
            variables = {name for child, parents in missing for name in (child, *parents)}
            added = _converged(AttentionFit(self.counts, variables, self.config, self.run), missing)
            networks = (*self.networks, added)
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
        return self._read(self._owner(family), [family], [parent_codes])[0]

    def prepare(self, families: Iterable[Family]) -> None:
        by_owner: dict[int, list[Family]] = {}
        for family in families:
            if self.cache.get(family) is None:
                by_owner.setdefault(self._owner(family), []).append(family)
        for owner, own in by_owner.items():
            tables = self._read(owner, own, [self.every_parent_value(family) for family in own])
            for family, table in zip(own, tables, strict=True):
                self.cache.put(family, table)

    def _owner(self, family: Family) -> int:
        if not self.networks:
            return 0  # the unfinished fit of a search
        return [family in known.misfits for known in self.networks].index(True)

    def _read(
        self, owner: int, families: list[Family], parent_codes: list[np.ndarray]
    ) -> list[np.ndarray]:
        if owner not in self._readers:
            known = self.networks[owner]
            self._readers[owner] = (
                Trainer(known.module, self.backend, self.run.device),
                FamilyRows(self.counts, known.variables),
                table_noise(len(known.variables), self.config, self.run.seed),
            )
        trainer, layout, noise = self._readers[owner]
        flat, tables = trainer.probabilities(layout.rows(families, parent_codes), noise), []
        for (child, _), codes in zip(families, parent_codes, strict=True):
            cells = codes.shape[1] * self.sizes[child]
            tables.append(flat[:cells].reshape(-1, self.sizes[child]))
            flat = flat[cells:]
        return tables

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_readers": {}, "_covered": None}


def _converged(fit: AttentionFit, families: list[Family]) -> TrainedNetwork:
    misfits = dict(zip(families, fit.converge(families).beyond_chance.tolist(), strict=True))
    return TrainedNetwork(fit.trainer.finish(), fit.layout.variables, misfits, fit.losses)
