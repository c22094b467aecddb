"""Conditional distributions read from trained feed-forward networks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..._core.errors import warn
from ..._core.run import Run
from ...inference.mechanisms import Dag, Family, Mechanisms
from ...inference.members import Member
from ..evidence import Evidence
from ..study import MemberValue, Problem, Solution
from .checks import warning_about_search, warning_about_tables, warning_about_values
from .config import NetworkConfig
from .network import NamedNetwork
from .training import FeedForwardTrainer, PossibleParents, new_trainer, training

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
        config = replace(self.config, loss="likelihood")
        with training("Fitting", _COVERING_STEPS, self.run) as bar:
            trainer = new_trainer(missing, self.evidence, config, self.run, 0, bar)
            trainer.refine([missing], _COVERING_STEPS)
        networks = self.networks[0], trainer.named
        covered = FeedForwardMechanisms(self.evidence, self.config, self.run, networks)
        if warning := warning_about_tables(
            ((covered, own) for own in missing.items()), self.evidence
        ):
            warn(warning)
        return covered


def scope_of(problem: Problem) -> tuple[str, ...]:
    """The variables of a query's network: all that can be its ancestors."""
    dag_class = problem.study.dag_class
    names = dag_class.pdag.names_of(dag_class.scope(problem.query))
    problem.study.counts.require(names)
    return names


def possible_parents(problem: Problem) -> PossibleParents:
    """The variables of a query's network, each with all that some member has as its parents."""
    pdag = problem.study.dag_class.pdag
    nodes = {name: pdag.index[name] for name in scope_of(problem)}
    return {name: pdag.names_of(pdag.parents[i] | pdag.neighbours[i]) for name, i in nodes.items()}


def member_of(problem: Problem, dag: Dag) -> Member:
    return Member(tuple((target, dag[target]) for target in problem.query.targets), dag)


def solution_of(
    problem: Problem,
    fits: Mapping[Member, FeedForwardTrainer],
    method: str,
    search: str,
    remedy: str,
) -> Solution:
    """Each member's value under its own network, checked. `remedy` widens the method's search."""
    readers = {
        trainer: FeedForwardMechanisms(
            trainer.evidence, trainer.config, problem.study.run, (trainer.named,)
        )
        for trainer in fits.values()
    }
    member_values = []
    for member, trainer in fits.items():
        found = problem.estimate(member, readers[trainer])
        member_values.append(
            MemberValue(member, readers[trainer], found.value, found.standard_error)
        )
    used = {(own.mechanisms, family) for own in member_values for family in own.member.dag.items()}
    misfit = warning_about_tables(used, problem.study.evidence)
    misfit = misfit or warning_about_values(problem, member_values)
    for warning in filter(None, [misfit, warning_about_search(problem, member_values, remedy)]):
        problem.warnings.add(warning)
    device, history = problem.study.run.device, {"loss": trainer.losses()}
    return Solution(method, search, member_values, False, device, history, fitted=not misfit)
