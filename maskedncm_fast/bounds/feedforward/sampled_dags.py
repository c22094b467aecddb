"""`method="sampled_dags"`: the paper's baseline, one network for each of a few uniform draws."""

import random

from ...graphs.members import Members
from ...inference.members import Member
from ..study import Problem, Search, Solution
from .config import SampledDagsConfig
from .mechanisms import member_of, scope_of, solution_of
from .training import FeedForwardTrainer, new_trainer, training


def solve(problem: Problem, config: SampledDagsConfig, search: Search) -> Solution:
    dag_class, run, variables = problem.study.dag_class, problem.study.run, scope_of(problem)
    members, generator = Members(dag_class.pdag), random.Random(run.seed)
    scope = dag_class.numbers(variables)
    dags = [
        dag_class.named(members.draw(generator).member_parents(scope)) for _ in range(config.dags)
    ]
    # Draws that give the targets the same parents have the same value, so one of them is trained.
    distinct = {member.parent_sets: member for member in (member_of(problem, dag) for dag in dags)}
    evidence = problem.study.evidence
    fits: dict[Member, FeedForwardTrainer] = {}
    with training("Training", len(distinct) * config.steps, run) as bar:
        for stream, member in enumerate(distinct.values()):
            trainer = fits[member] = new_trainer(member.dag, evidence, config, run, stream, bar)
            trainer.refine([member.dag], config.steps)
    return solution_of(problem, fits, "sampled_dags", "uniform", "Raise `dags` in the config")
