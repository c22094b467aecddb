"""Conditional distributions read from trained feed-forward networks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from .._core.errors import warn
from ..inference.mechanisms import Dag, Family, Mechanisms
from ..inference.members import Member
from .evidence import Evidence
from .feedforward_config import NetworkConfig
from .feedforward_network import NamedNetwork
from .feedforward_training import Trainer, training
from .study import Finding, Problem, Run, Solution

_POOR_FIT = 0.02
_COVERING_STEPS = 400


class FeedForwardMechanisms(Mechanisms):
    """The first network answered the query. A second holds the variables that it did not need."""

    def __init__(
        self,
        evidence: Evidence,
        config: NetworkConfig,
        run: Run,
        networks: tuple[NamedNetwork, ...],
    ) -> None:
        super().__init__(evidence.sizes, run.backend)
        self.evidence, self.config, self.run, self.networks = evidence, config, run, networks
        # A row costs one evaluation of a network, or thousands if it is a mean over the noise.
        self.most_cells = 2**18 if config.loss == "likelihood" else 2**12

    def probabilities(self, family: Family, parent_codes: np.ndarray) -> np.ndarray:
        network = self.networks[0 if family[0] in self.networks[0].index else -1]
        return network.probabilities(family, parent_codes)

    def covering(self, families: list[Family]) -> FeedForwardMechanisms:
        missing = {child: own for child, own in families if child not in self.networks[0].index}
        if not missing or len(self.networks) > 1:
            return self
        variables = {name for child, parents in missing.items() for name in (child, *parents)}
        config = replace(self.config, loss="likelihood")
        with training("Fitting", _COVERING_STEPS, self.run) as bar:
            trainer = Trainer(variables, self.evidence, config, self.run, 0, bar)
            trainer.refine([missing], _COVERING_STEPS)
        networks = self.networks[0], trainer.named
        covered = FeedForwardMechanisms(self.evidence, self.config, self.run, networks)
        if doubt := _doubt_about((covered.misfit(family), family) for family in missing.items()):
            warn(doubt)
        return covered

    def misfit(self, family: Family) -> float:
        return self.evidence.misfit(family, self)


def scope_of(problem: Problem) -> tuple[str, ...]:
    """The variables of a query's network: all that can be its ancestors."""
    dag_class = problem.study.dag_class
    names = dag_class.pdag.names_of(dag_class.scope(problem.query))
    problem.study.counts.require(names)
    return names


def member_of(problem: Problem, dag: Dag) -> Member:
    return Member(tuple((target, dag[target]) for target in problem.query.targets), dag)


def solution_of(
    problem: Problem, fits: Mapping[Member, Trainer], method: str, search: str
) -> Solution:
    """Each member's value under the network that was fitted to it, with a doubt if any is poor."""
    readers = {
        trainer: FeedForwardMechanisms(
            trainer.evidence, trainer.config, problem.study.run, (trainer.named,)
        )
        for trainer in fits.values()
    }
    used = {(readers[t], family) for member, t in fits.items() for family in member.dag.items()}
    if doubt := _doubt_about((mechanisms.misfit(family), family) for mechanisms, family in used):
        problem.doubts.add(doubt)
    findings = []
    for member, trainer in fits.items():
        found = problem.estimate(member, readers[trainer])
        findings.append(Finding(member, readers[trainer], found.value, found.standard_error))
    device, history = problem.study.run.device, {"loss": trainer.losses}
    return Solution(method, search, findings, False, device, history, fitted=not doubt)


def _doubt_about(misfits: Iterable[tuple[float, Family]]) -> str | None:
    misfit, (child, _) = max(misfits)
    if misfit <= _POOR_FIT:
        return None
    return (
        f"The network has not fitted the data: its probabilities for {child!r} are off by about "
        f"{misfit:.2f} more than chance explains, so its values are not bounds. Give it more steps "
        "or a larger `hidden_width` in the config, or use method='exact'."
    )
