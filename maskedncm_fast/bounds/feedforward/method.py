"""`method="feedforward"`: gradient descent on soft masks finds the members."""

from ...inference.members import Member
from ..study import Problem, Search, Solution
from .config import FeedForwardConfig
from .mechanisms import member_of, scope_of, solution_of
from .training import MaskSearch, Trainer, training


def solve(problem: Problem, config: FeedForwardConfig, search: Search) -> Solution:
    run, signs = problem.study.run, [-1, 1] * config.restarts
    # Under the likelihood one network serves every mask. Under the MMD each has its own.
    batches = [signs] if config.loss == "likelihood" else [[sign] for sign in signs]
    steps = len(batches) * (config.warm_up_steps + config.steps + config.refinement_steps)
    fits: dict[Member, Trainer] = {}
    with training("Training", steps, run) as bar:
        for stream, batch in enumerate(batches):
            trainer = Trainer(scope_of(problem), problem.study.evidence, config, run, stream, bar)
            fits |= dict.fromkeys(_find_members(problem, config, trainer, batch), trainer)
    remedy = "Raise `restarts` or `steps` in the config"
    return solution_of(problem, fits, "feedforward", "soft_masks", remedy)


def _find_members(
    problem: Problem, config: FeedForwardConfig, trainer: Trainer, signs: list[int]
) -> list[Member]:
    """One member for each choice of the targets' parents that was reached, fitted by `trainer`."""
    search = MaskSearch(trainer, config, problem, signs)
    dags = search.by_likelihood() if config.loss == "likelihood" else search.by_mmd()
    members = {member.parent_sets: member for member in (member_of(problem, dag) for dag in dags)}
    trainer.refine([member.dag for member in members.values()], config.refinement_steps)
    return list(members.values())
