"""`search="policy"`: Algorithm 2 of the masked-NCM paper, a policy over orders for each bound.

The algorithm also lists edge logits, which the paper never defines. They are left out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Protocol

import numpy as np

from ..._core.progress import progress_bar
from ...inference.coded_query import value_range
from ...inference.mechanisms import Dag
from ...inference.members import Member, ParentSets
from ..config import SearchConfig
from ..study import Problem
from .order_policy import Draw, OrderPolicy

_SIDES = {"lower": -1, "upper": 1}


class Learner(Protocol):
    """Mechanisms that are fitted while the search runs."""

    def learn(self, members: list[Member], share_done: float) -> None: ...

    def judge(self, members: list[Member]) -> list[tuple[float, float]]:
        """Each DAG's value, and its negative log-likelihood above that of its count tables."""


@dataclass(frozen=True, eq=False)
class _Candidate:
    member: Member  # with orders="any", perhaps not a member at all
    new_colliders: int = 0
    structural_misfit: float = 0.0  # the negative log-likelihood that its wrong structure costs


def search_by_policy(
    problem: Problem, config: SearchConfig, learner: Learner | None = None
) -> tuple[list[Member], dict[str, list[float]]]:
    """The members to freeze and refine, and each policy's mean value by iteration."""
    search = _PolicySearch(problem, config, learner)
    history: dict[str, list[float]] = {side: [] for side in _SIDES}
    with progress_bar("Searching", config.policy_iterations, problem.study.run.progress) as bar:
        for iteration in range(config.policy_iterations):
            for side, value in search.iterate(iteration / config.policy_iterations).items():
                history[side].append(value)
            bar.update()
    return search.finalists(), history


class _Agent:
    """One bound's policy, its moving baseline, and Adam on its scores."""

    def __init__(self, policy: OrderPolicy, config: SearchConfig) -> None:
        self.policy, self.config = policy, config
        self.baseline: float | None = None
        self.moments, self.steps = np.zeros((2, len(policy.scores))), 0

    def reinforce(self, draws: list[Draw], rewards: list[float], entropy_weight: float) -> None:
        mean, decay = sum(rewards) / len(rewards), self.config.baseline_decay
        baseline = mean if self.baseline is None else self.baseline
        self.baseline = decay * baseline + (1 - decay) * mean
        ascent = sum(
            (reward - baseline) * draw.gradient + entropy_weight * draw.entropy_gradient
            for draw, reward in zip(draws, rewards, strict=True)
        ) / len(draws)
        self.steps += 1
        betas = np.array([[0.9], [0.99]])
        self.moments = betas * self.moments + (1 - betas) * np.stack([ascent, np.square(ascent)])
        first, second = self.moments / (1 - betas**self.steps)
        self.policy.scores += self.config.policy_learning_rate * first / (np.sqrt(second) + 1e-8)


class _PolicySearch:
    def __init__(self, problem: Problem, config: SearchConfig, learner: Learner | None) -> None:
        self.problem, self.config, self.learner = problem, config, learner
        self.dag_class = problem.study.dag_class
        self.pdag, self.targets = self.dag_class.pdag, self.dag_class.numbers(problem.query.targets)
        self.rng = np.random.default_rng([problem.study.run.seed, 3])
        self.only_members = config.orders == "members"
        self.scope = self.dag_class.scope(problem.query)
        self.agents = {side: _Agent(self._new_policy(), config) for side in _SIDES}
        self.candidates: dict[ParentSets, _Candidate] = {}
        self.outsiders: dict[ParentSets, _Candidate] = {}  # DAGs outside the class, by all families
        self.values: dict[Member, float] = {}  # the latest, of each true member seen
        # A ratio can be infinite, so its reward follows its arctangent.
        self.squash: Callable[[float], float] = math.atan if problem.query.is_ratio else float
        self.lowest, self.highest = map(self.squash, value_range(problem.coded))

    def _new_policy(self) -> OrderPolicy:
        if not self.only_members:
            return OrderPolicy(self.pdag, [n for n in self.scope if self.pdag.neighbours[n]], False)
        # Only the targets' own components can change the value. In a large one, few orders would
        # start near a target unless its scores began higher.
        policy = OrderPolicy(self.pdag, self.targets, True)
        near = set(self.targets).union(*(self.pdag.neighbours[t] for t in self.targets))
        for component in policy.components:
            policy.scores[list(component & near)] = math.log(len(component) / len(component & near))
        return policy

    def iterate(self, share_done: float) -> dict[str, float]:
        until = self.targets if self.only_members else None
        draws = {
            side: [
                agent.policy.draw(self.rng, until) for _ in range(self.config.orders_per_iteration)
            ]
            for side, agent in self.agents.items()
        }
        drawn = {side: [self._candidate(draw.order) for draw in own] for side, own in draws.items()}
        distinct = list(dict.fromkeys(c for own in drawn.values() for c in own))
        if self.learner:
            self.learner.learn([candidate.member for candidate in distinct], share_done)
        judged = self._judge(distinct)
        for side, agent in self.agents.items():
            rewards = [self._reward(_SIDES[side], c, *judged[c]) for c in drawn[side]]
            agent.reinforce(draws[side], rewards, self.config.entropy_weight * (1 - share_done))
        return {side: float(np.mean([judged[c][0] for c in own])) for side, own in drawn.items()}

    def finalists(self) -> list[Member]:
        """Each policy's likeliest member, and the best members seen on the way."""
        chosen = []
        for agent in self.agents.values():
            # Decoding among members keeps the answer in the class, whatever was drawn in training.
            decoder = OrderPolicy(self.pdag, self.targets, True)
            decoder.scores = agent.policy.scores
            chosen.append(self._member_candidate(decoder.draw(None, self.targets).order).member)
        if self.learner and self.config.finalists and self.values:
            # Values from early in training are stale.
            self._judge([_Candidate(m) for m in self._extremes(4 * self.config.finalists)])
            chosen += self._improved_by_counts(self._extremes(self.config.finalists))
        elif self.config.finalists:
            self._climb(min)
            self._climb(max)
        return list(dict.fromkeys([*chosen, *self._extremes(self.config.finalists)]))

    def _improved_by_counts(self, members: list[Member]) -> list[Member]:
        """The counts lead the climb, since the network has not met the families along it."""
        counted = _PolicySearch(self.problem, self.config, None)
        counted.candidates = self.candidates
        counted._judge([_Candidate(member) for member in members])
        counted._climb(min)
        counted._climb(max)
        return counted._extremes(1)

    def _climb(self, best_of: Callable[..., Member]) -> None:
        """From the best member seen, turn one edge at a target for as long as that helps."""
        query, reached = self.problem.query, None
        while self.values and (best := best_of(self.values, key=self.values.get)) is not reached:
            reached = best
            for turn in self.dag_class.turns(query, best):
                member = self.dag_class.member_with(query, dict(best.parent_sets), turn)
                self._judge([self.candidates.setdefault(member.parent_sets, _Candidate(member))])

    def _extremes(self, count: int) -> list[Member]:
        ranked = sorted(self.values, key=self.values.__getitem__)
        return list(dict.fromkeys([*ranked[:count], *ranked[::-1][:count]]))

    def _judge(self, candidates: list[_Candidate]) -> dict[_Candidate, tuple[float, float]]:
        members = [candidate.member for candidate in candidates]
        if self.learner:
            verdicts = self.learner.judge(members)
        else:
            verdicts = [(self._counted_value(member), 0.0) for member in members]
        judged = dict(zip(candidates, verdicts, strict=True))
        self.values.update({c.member: v for c, (v, _) in judged.items() if not c.new_colliders})
        return judged

    def _counted_value(self, member: Member) -> float:
        if member in self.values:
            return self.values[member]
        return self.problem.estimate(member, self.problem.study.frequencies, roughly=True).value

    def _reward(self, sign: int, candidate: _Candidate, value: float, excess_loss: float) -> float:
        config = self.config
        as_probability = (self.squash(value) - self.lowest) / (self.highest - self.lowest or 1)
        misfit = excess_loss + candidate.structural_misfit - config.fit_allowance
        return (
            config.query_weight * sign * math.log(max(as_probability, 1e-3))
            - config.fit_weight * max(misfit, 0)
            - config.collider_weight * candidate.new_colliders
        )

    def _candidate(self, order: list[int]) -> _Candidate:
        if self.only_members:
            return self._member_candidate(order)
        parents = self._parents_under(order, sorted(self.scope))
        new_colliders = sum(
            b not in self.pdag.adjacent[a] and not {a, b} <= self.pdag.parents[node]
            for node, own in parents.items()
            for a, b in combinations(own, 2)
        )
        if not new_colliders:
            return self._member_candidate(order)
        dag = self.dag_class.named(parents)
        key = tuple(dag.items())
        if key not in self.outsiders:
            member = Member(tuple((t, dag[t]) for t in self.problem.query.targets), dag)
            misfit = self._entropy(dag) - self._entropy(
                {n: self.dag_class.one_member[n] for n in dag}
            )
            self.outsiders[key] = _Candidate(member, new_colliders, misfit)
        return self.outsiders[key]

    def _member_candidate(self, order: list[int]) -> _Candidate:
        # The value depends only on the targets' parents, so one member stands for all that agree.
        parents = self.dag_class.named(self._parents_under(order, self.targets))
        key = tuple(parents.items())
        if key not in self.candidates:
            self.candidates[key] = _Candidate(
                self.dag_class.member_with(self.problem.query, parents)
            )
        return self.candidates[key]

    def _parents_under(self, order: list[int], nodes: list[int]) -> dict[int, tuple[int, ...]]:
        rank = {node: position for position, node in enumerate(order)}
        return {
            node: tuple(
                sorted(
                    self.pdag.parents[node].union(
                        other
                        for other in self.pdag.neighbours[node]
                        if rank.get(other, math.inf) < rank[node]
                    )
                )
            )
            for node in nodes
        }

    def _entropy(self, dag: Dag) -> float:
        counts = self.problem.study.counts
        return sum(
            counts.entropy((*parents, child)) - counts.entropy(parents)
            for child, parents in dag.items()
            if counts.states.keys() >= {child, *parents}
        )
