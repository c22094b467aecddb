"""An outer bound without types: each cell of a free table lies between a floor and a ceiling."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from .diagram import Diagram
from .district_tables import spread
from .polynomial import Polynomial
from .worlds import Source, Wiring

Box = tuple[np.ndarray, np.ndarray]


def box_of(
    group: Wiring,
    diagram: Diagram,
    sizes: Mapping[str, int],
    floor_of: Callable[[Diagram], np.ndarray],
) -> Box:
    """The floors and ceilings of a group's table. `floor_of` gives a part's in one world."""
    shape = group.shape(sizes)
    states: dict[Source, np.ndarray] = dict(
        zip(group.axes, np.indices(shape, sparse=True), strict=True)
    )

    def state_of(source: Source) -> np.ndarray:
        return np.asarray(source) if isinstance(source, int) else states[source]

    # Where all the sources of each variable agree, the copies are those of one world.
    part, sources = diagram.within(group.names), group.sources(diagram, group.names)
    for copy in group.copies:
        sources.setdefault(copy[0], set()).add(copy)
    agreed, agrees = [], np.ones(shape, bool)
    for name in part.scope:
        first, *others = map(state_of, sources[name])
        agreed.append(first)
        for state in others:
            agrees &= state == first
    floor = agrees * floor_of(part)[tuple(agreed)]

    # Fréchet's bounds, from each copy's own. Copies with the same inputs are one, and count once.
    shortfall, ceiling, is_possible = np.zeros(shape), np.ones(shape), np.ones(shape, bool)
    for place, (copy, inputs) in enumerate(zip(group.copies, group.inputs, strict=True)):
        own, row = floor_of(diagram.within([copy[0]])), tuple(map(state_of, inputs))
        is_new = np.ones(shape, bool)
        for other, other_inputs in zip(group.copies[:place], group.inputs, strict=False):
            if other[0] == copy[0]:
                is_same = np.ones(shape, bool)
                for mine, its in zip(row, other_inputs, strict=True):
                    is_same &= mine == state_of(its)
                is_new &= ~is_same
                is_possible &= ~is_same | (states[other] == states[copy])
        least = own[(*row, states[copy])]
        shortfall += is_new * (1 - least)
        ceiling = np.minimum(ceiling, least + 1 - own.sum(axis=-1)[row])
    floor = np.maximum(floor, is_possible * (1 - shortfall))
    return floor, np.maximum(ceiling * is_possible, floor)


def lowest_in_boxes(
    polynomial: Polynomial, coefficient: float, boxes: Mapping[Wiring, Box], most_cells: int
) -> float:
    """A backward pass from the outcome, in which each table may be chosen anew for each past."""
    groups, floors = list(polynomial.free), []
    while polynomial.cells({axis for group in groups for axis in group.axes}) > most_cells:
        group = groups.pop(0)
        floors.append((group.axes, boxes[group][0]))
    axes = list(dict.fromkeys(axis for group in groups for axis in group.axes))
    constant, values = polynomial.lower_form(polynomial.contract(floors, axes), coefficient, True)
    while groups:
        read = {axis for group in groups for axis in group.outside}
        group = next((g for g in reversed(groups) if read.isdisjoint(g.copies)), groups[-1])
        groups.remove(group)
        floor, ceiling = (spread(end[None], group.axes, axes) for end in boxes[group])
        if read.isdisjoint(group.copies):
            own = [1 + axes.index(copy) for copy in group.copies]
            values = _cheapest_filling(values, floor, ceiling, own)
            axes = [axis for axis in axes if axis not in group.copies]
        else:
            values = values * floor  # the least that it can be, as no value is negative
        needed = {axis for other in groups for axis in other.axes}
        values = values.sum(tuple(i for i, axis in enumerate(axes, 1) if axis not in needed))
        axes = [axis for axis in axes if axis in needed]
    return constant + float(values[0])


def _cheapest_filling(
    values: np.ndarray, floor: np.ndarray, ceiling: np.ndarray, own: list[int]
) -> np.ndarray:
    """The least mean of `values` over the axes `own`, for a distribution within the box."""

    def flat(array: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(array, own, range(-len(own), 0))
        return moved.reshape(*moved.shape[: -len(own)], math.prod(moved.shape[-len(own) :]))

    values, floor, room = flat(values), flat(floor), flat(ceiling - floor)
    order = values.argsort(axis=-1)
    room = np.take_along_axis(np.broadcast_to(room, values.shape), order, axis=-1)
    left = 1 - floor.sum(axis=-1, keepdims=True) - (room.cumsum(axis=-1) - room)
    extra = np.take_along_axis(values, order, axis=-1) * np.clip(left, 0, room)
    return (values * floor + extra).sum(axis=-1)
