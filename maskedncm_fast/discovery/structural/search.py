"""One run of the structural method, from the summed rows to a graph on numbered variables."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .direction import unoriented_arcs
from .ordering import order_by_weight, parents_in, precedes, search_order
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
    arc_strengths: np.ndarray
    link_strengths: np.ndarray
    could_be_arcs: list[tuple[int, int]]  # links that an arc would explain as well


@dataclass(frozen=True)
class Observer:
    """`trained` gets a few epochs' losses, or one's if `singly`. `tick` follows other work."""

    trained: Callable[[Model, np.ndarray], object] = lambda model, losses: None
    tick: Callable[[], object] = lambda: None
    singly: bool = False


def find_graph(problem: Problem, random: np.random.Generator, observer: Observer) -> Found:
    config, constraints = problem.config, problem.constraints

    def train(allowed: np.ndarray, epochs: int, acyclic: bool) -> Model:
        model = Model(problem.blocks, allowed, constraints, config, random)
        for losses in model.train(problem.run, epochs, acyclic=acyclic, singly=observer.singly):
            observer.trained(model, losses)
        return model

    model = train(constraints.allowed, config.epochs, acyclic=False)
    order = order_by_weight(model.directed(), constraints.required)
    if config.order_search:
        order, plain = search_order(problem, order, random, observer.tick)
    else:
        plain, _ = parents_in(problem, order)
    model = train(constraints.allowed & precedes(order), config.ordered_epochs, acyclic=True)

    arcs = (model.directed() > _LEAST_ARC) | constraints.required
    blocks = problem.blocks
    by_chance = problem.by_chance(np.outer(blocks.outputs, blocks.outputs), 1) / blocks.rows
    links = model.bidirected() > np.maximum(_LEAST_LINK, np.sqrt(by_chance))
    refinement = Refinement(problem, arcs, links, plain, observer.tick)
    if config.refine:
        refinement.run()
    elif constraints.bow_free:
        refinement.settle_bows()
    fit = refinement.fit
    unoriented = unoriented_arcs(problem, fit.levels, fit.links)
    return Found(
        fit.levels.T > 0,
        unoriented,
        fit.links,
        fit.strengths(),
        refinement.tests.sizes(fit),
        refinement.could_be_arcs(),
    )
