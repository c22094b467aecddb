"""One run of the structural method, from the summed rows to a graph on numbered variables."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .dag_search import best_dag, curved_start, needs_curves, needs_more_than_lines, straight_dag
from .direction import judge_directions
from .families import Families
from .hidden_causes import earned_edges, is_mostly_straight, suspect_pairs
from .misfit import Misfit
from .mixed_fit import has_room, linked_pairs
from .ordering import order_by_weight, precedes
from .problem import Problem
from .refinement import Refinement
from .training import Model

_LEAST_ARC, _LEAST_LINK = 0.05, 0.1


@dataclass(frozen=True, eq=False)
class Found:
    """Matrices as [cause, effect]. An arc in `unoriented` could as well point the other way."""

    arcs: np.ndarray
    unoriented: np.ndarray
    links: np.ndarray
    unexplained: np.ndarray  # symmetric: the pairs that the graph leaves dependent
    arc_strengths: np.ndarray
    link_strengths: np.ndarray
    could_be_arcs: list[tuple[int, int]]  # links that an arc would explain as well
    fragile: list[tuple[int, int]]  # arcs directed only by a kind of fit that often misleads


@dataclass(frozen=True)
class Observer:
    """`trained` gets a few epochs' losses, or one's if `singly`. `tick` follows other work."""

    trained: Callable[[Model, np.ndarray], object] = lambda model, losses: None
    tick: Callable[[], object] = lambda: None
    singly: bool = False


def find_graph(problem: Problem, random: np.random.Generator, observer: Observer) -> Found:
    config, constraints, tick = problem.config, problem.constraints, observer.tick
    families = Families(problem)
    misfit = Misfit(families)
    starts, has_curves, is_linear = [], True, False
    if config.order_search:
        straight = straight_dag(families, random, tick)
        starts.append((straight.order, straight.arcs()))
        has_curves = needs_curves(problem, straight)
        # A linear model that fits is kept: uneven noise lets a wrong direction come very close.
        is_linear = not (has_curves or needs_more_than_lines(families, straight))
    blocks = problem.blocks if has_curves else problem.blocks.straight()

    def train(allowed: np.ndarray, epochs: int, acyclic: bool) -> Model:
        model = Model(blocks, allowed, constraints, config, random)
        for losses in model.train(problem.run, epochs, acyclic=acyclic, singly=observer.singly):
            observer.trained(model, losses)
        return model

    model = train(constraints.allowed, config.epochs, acyclic=False)
    if has_curves:
        trained = order_by_weight(model.directed(), constraints.required)
        starts.append(curved_start(problem, trained, tick))
    dag = best_dag(families, misfit, starts, config.order_search and not is_linear, random, tick)
    model = train(constraints.allowed & precedes(dag.order), config.ordered_epochs, acyclic=True)

    tied: list[tuple[int, int]] = []
    if config.refine:
        linkable = suspect_pairs(problem, dag)
        problem = replace(problem, constraints=replace(constraints, linkable=linkable))
    refinement = Refinement(problem, *_trained_edges(problem, model), dag.levels(), tick)
    if config.refine:
        if problem.constraints.linkable.any():
            refinement.run()
        if is_mostly_straight(dag, refinement.fit):
            refinement.prefer_straight_arcs(dag.order)
        earned = earned_edges(families, misfit, dag, refinement.fit, tick)
        refinement.fit, tied = refinement.fit.with_edges(earned.levels, earned.links), earned.tied
    if constraints.bow_free:
        refinement.settle_bows()
    fit = refinement.fit
    unexplained = misfit.unexplained(fit.levels.T > 0, fit.links, precedes(dag.order))
    if config.refine:  # a pair that is dependent in a way that no model fits still gets an edge
        fit = fit.with_edges(
            np.maximum(fit.levels, (unexplained & constraints.allowed).T), fit.links
        )
    as_arcs = {*refinement.could_be_arcs(), *(arc for arc in tied if not fit.levels[arc[::-1]])}
    unoriented, fragile = judge_directions(families, fit.levels, fit.links, not is_linear, tick)
    return Found(
        fit.levels.T > 0,
        unoriented,
        fit.links,
        unexplained | unexplained.T,
        fit.strengths(),
        refinement.tests.sizes(fit),
        sorted(arc for arc in as_arcs if constraints.allowed[arc]),
        fragile,
    )


def _trained_edges(problem: Problem, model: Model) -> tuple[np.ndarray, np.ndarray]:
    blocks, constraints = problem.blocks, problem.constraints
    by_chance = problem.by_chance(np.outer(blocks.outputs, blocks.outputs), 1) / blocks.rows
    strengths, links = model.bidirected(), np.zeros_like(constraints.linkable)
    pairs = linked_pairs(
        constraints.linkable & (strengths > np.maximum(_LEAST_LINK, np.sqrt(by_chance)))
    )
    for a, b in sorted(pairs, key=lambda pair: -strengths[pair]):
        links[a, b] = links[b, a] = has_room(links, a, b)
    return (model.directed() > _LEAST_ARC) | constraints.required, links
