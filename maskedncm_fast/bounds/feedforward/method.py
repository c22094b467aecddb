"""`method="feedforward"`: gradient descent on soft masks finds the members."""

from ...inference.members import Member
from ..study import Problem, Search, Solution
from .config import FeedForwardConfig
from .mask_search import MaskSearch
from .mechanisms import member_of, possible_parents, solution_of
from .training import FeedForwardTrainer, new_trainer, training


def solve(problem: Problem, config: FeedForwardConfig, search: Search) -> Solution:
    run, signs = problem.study.run, [-1, 1] * config.restarts
    # Under the likelihood one network serves every mask. Under the MMD each has its own.
    batches = [signs] if config.loss == "likelihood" else [[sign] for sign in signs]
    parents = possible_parents(problem)
    steps = len(batches) * (config.warm_up_steps + config.steps + config.refinement_steps)
    fits: dict[Member, FeedForwardTrainer] = {}
    with training("Training", steps, run) as bar:
        for stream, batch in enumerate(batches):
            trainer = new_trainer(parents, problem.study.evidence, config, run, stream, bar)
            fits |= dict.fromkeys(_find_members(problem, config, trainer, batch), trainer)
    remedy = "Raise `restarts` or `steps` in the config"
    return solution_of(problem, fits, "feedforward", "soft_masks", remedy)


def _find_members(
    problem: Problem, config: FeedForwardConfig, trainer: FeedForwardTrainer, signs: list[int]
) -> list[Member]:
    """One member for each choice of the targets' parents that was reached, fitted by `trainer`."""
    dags = MaskSearch(trainer, config, problem, signs).members()
    members = {member.parent_sets: member for member in (member_of(problem, dag) for dag in dags)}
    trainer.refine([member.dag for member in members.values()], config.refinement_steps)
    return list(members.values())
