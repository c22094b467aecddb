"""What experiments add to each district's program."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from ..._core.errors import InputError, listing
from ...inference.elimination import Factor
from ...inference.query import World
from ..evidence import DataSet
from .config import TooLargeError
from .decomposition import Decomposition, Events
from .diagram import Diagram
from .polynomial import Polynomial
from .program import Rows
from .tables import Tables
from .worlds import Event, Network, Wiring


def experiment_rows(
    diagram: Diagram,
    tables: Tables,
    polynomial_of: Callable[[Network, list[Wiring]], Polynomial],
    notes: list[str],
) -> dict[Diagram, list[Rows]]:
    """By district. `polynomial_of` fills in a network's tables, except those it is given."""
    rows: dict[Diagram, list[Rows]] = {}
    for number, experiment in enumerate(tables.experiments, 1):
        recorded = set(experiment.counts.states).intersection(diagram.names) - set(experiment.do)
        if set(diagram.within(recorded).outside) <= set(experiment.do):
            # With all their causes recorded, the likelihood still has a factor for each district.
            for district in diagram.districts(diagram.names):
                if own := recorded.intersection(district.names):
                    part = diagram.within(own)
                    rows.setdefault(district, []).append(tables.under(experiment, part))
            continue
        world, sizes = World(tuple(sorted(experiment.do.items()))), tables.budget.sizes
        events = [Event(name, world, np.ones(sizes[name])) for name in sorted(recorded)]
        parts = Decomposition(diagram, [Events(events, [])])
        free = [group for group in parts.networks[0].groups if not parts.is_identified(group)]
        if not free:
            notes.append(
                f"Experiment {number} adds nothing, as the graph identifies what it records."
            )
            continue
        polynomial = polynomial_of(parts.networks[0], free)
        districts = {diagram.district(group.names) for group in free}
        if len(districts) > 1 or polynomial.has_gaps:
            raise InputError(
                f"Experiment {number} leaves out some causes of {listing(sorted(recorded))}, and "
                "what it records rests on more than one unknown mechanism. Record those causes "
                "too, or leave the experiment out."
            )
        district = districts.pop()
        rows.setdefault(district, []).append(_mixed_rows(experiment, polynomial, district, tables))
    return rows


def _mixed_rows(
    experiment: DataSet, polynomial: Polynomial, district: Diagram, tables: Tables
) -> Rows:
    """Each recorded cell is a known combination of the cells of one free table."""
    wiring, copies = Wiring.joined(polynomial.free, district), list(polynomial.network.weights)
    if polynomial.cells([*wiring.axes, *copies]) > tables.budget.config.most_cells:
        raise TooLargeError
    recorded = {name: polynomial.sizes[name] for name, _ in copies}
    links: list[Factor] = [((copy[0], copy), np.eye(recorded[copy[0]])) for copy in copies]
    weights = polynomial.contract(links, wiring.axes, recorded)[0].reshape(
        polynomial.cells(copies), -1
    )
    counts = experiment.counts.dense(list(recorded), tables.budget.backend)
    seen = np.flatnonzero((counts > 0) & weights.any(axis=1))
    return Rows(
        wiring, counts[seen] / counts.sum(), counts[seen], matrix=csr_array(weights[seen].T)
    )
