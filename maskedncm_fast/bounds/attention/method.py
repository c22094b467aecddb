"""`method="attention"`: values from a trained attention E-NCM."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from ..._core.errors import InputError
from ...inference.evaluation import needed_families
from ...inference.mechanisms import Family
from ...inference.members import Member
from ..config import AttentionConfig
from ..counted.method import evaluate
from ..counted.policy import search_by_policy
from ..study import Batch, MemberValue, NetworkNeededError, Problem, Search, Solution, Study
from .convergence import converge
from .fit import AttentionFit
from .mechanisms import AttentionMechanisms, variables_of
from .together import run_together


def solve(problem: Problem, config: AttentionConfig, search: Search) -> Solution:
    study = problem.study
    members = problem.members(search, config.most_parent_sets)
    complete = members is not None
    history: dict[str, list[float]] = {}
    if members is None:
        fit = AttentionFit(study.counts, problem.needed_variables, config, study.run)
        members, history = search_by_policy(problem, config, _Learner(problem, fit))
    families = families_of(problem, members)
    if not complete:
        mechanisms = AttentionMechanisms.after(fit, families)
    elif study.batch:
        mechanisms = _shared_network(study, study.batch, config, search)
    else:
        mechanisms = train(study, families, config)
    if warning := mechanisms.warning_about(families):
        problem.warnings.add(warning)
    _prepare_small_tables(mechanisms, sorted(families))
    member_values = evaluate(problem, members, mechanisms)
    if not warning:
        _check_against_counts(problem, member_values)
    return Solution(
        "attention",
        "enumerate" if complete else "policy",
        member_values,
        complete,
        study.run.device,
        {"loss": mechanisms.losses, **history},
        fitted=warning is None,
    )


def _check_against_counts(problem: Problem, member_values: list[MemberValue]) -> None:
    """Probabilities that fit well can still give a wrong mean, when a rare state is very large."""
    is_probability = all(term.payoff_range == (0, 1) for term in problem.coded)
    tolerance = 0.04 + 2 / math.sqrt(problem.study.counts.total)
    for found in member_values:
        counted = problem.counted(found.member)
        low, high = counted.worst_case
        margin = tolerance * max(counted.spread, 0.5 if is_probability else 1e-6 * abs(high))
        margin += 4 * (found.standard_error + counted.standard_error)
        if not low - margin <= found.value <= high + margin:
            problem.warnings.add(
                f"The network gives {found.value:.4g} where the counts allow only [{low:.4g}, "
                f"{high:.4g}]. Unless the rows are too few to trust those, use method='exact'."
            )
            return


def _prepare_small_tables(mechanisms: AttentionMechanisms, families: list[Family]) -> None:
    """One pass of the network makes them for all the members."""
    mechanisms.prepare(family for family in families if mechanisms.cells(family) <= 256)


def families_of(problem: Problem, members: Iterable[Member]) -> set[Family]:
    return {family for m in members for family in needed_families(problem.coded, m.dag)}


def train(study: Study, families: set[Family], config: AttentionConfig) -> AttentionMechanisms:
    return AttentionMechanisms(study.counts, config, study.run).covering(sorted(families))


def _shared_network(
    study: Study, batch: Batch, config: AttentionConfig, search: Search
) -> AttentionMechanisms:
    """One network for the whole batch, so that no answer depends on which query came first."""
    if batch.is_remote:
        raise NetworkNeededError
    if batch.network is None:
        train_together([study], config, search)
    assert isinstance(batch.network, AttentionMechanisms)
    return batch.network


def train_together(studies: Sequence[Study], config: AttentionConfig, search: Search) -> None:
    """Trains the network of each study's batch of queries. On a GPU they share every launch."""
    waiting, tasks = [], []
    for study in studies:
        assert study.batch is not None
        families: set[Family] = set()
        for query in study.batch.queries:
            with suppress(InputError):  # it is reported when that query's turn comes
                problem = Problem(study, query)
                members = problem.members(search, config.most_parent_sets)
                families |= families_of(problem, members or ())
        if families:
            fit = AttentionFit(study.counts, variables_of(families), config, study.run)
            waiting.append((study, study.batch))
            tasks.append(converge(fit, sorted(families)))
    networks = run_together(tasks, studies[0].run) if tasks else []
    for (study, batch), network in zip(waiting, networks, strict=True):
        batch.network = AttentionMechanisms(study.counts, config, study.run, (network,))


class _Learner:
    """The network's side of Algorithm 2: it fits the DAGs that the policy draws."""

    def __init__(self, problem: Problem, fit: AttentionFit) -> None:
        self.problem, self.fit = problem, fit
        self.run = replace(fit.run, progress=False)  # the search has a bar of its own

    def learn(self, members: list[Member], share_done: float) -> None:
        families = sorted(families_of(self.problem, members))
        run_together([self.fit.continue_on(families, share_done)], self.run)

    def judge(self, members: list[Member]) -> list[tuple[float, float]]:
        families = sorted(families_of(self.problem, members))
        mechanisms = AttentionMechanisms.during(self.fit)
        _prepare_small_tables(mechanisms, families)
        (losses,) = run_together([self.fit.excess_losses(families)], self.run)
        excess = dict(zip(families, losses, strict=True))
        return [
            (
                self.problem.estimate(member, mechanisms, roughly=True).value,
                sum(excess[family] for family in needed_families(self.problem.coded, member.dag)),
            )
            for member in members
        ]
