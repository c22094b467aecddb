"""What separate hidden causes add to a program that has merged them, where that is linear."""

from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from .district_tables import DistrictTable
from .program import Rows
from .type_space import TypeSpace
from .worlds import Wiring

_MOST_VARIABLES = 8
_MOST_ROWS = 1000


def independence_rows(table: DistrictTable, space: TypeSpace) -> list[Rows]:
    """For each connected set with an identified table, and those that share no cause with it:

    P(their joint type, a cell of its table) = P(their joint type) * that cell's known value.
    """
    district, found, rows_left = table.part, [], _MOST_ROWS
    sizes = range(1, len(district.names)) if len(district.names) <= _MOST_VARIABLES else ()
    for names in (own for size in sizes for own in combinations(district.names, size)):
        steps = district.reductions(names)
        is_identified = steps and len(steps[-1][1].names) == len(names)
        if not is_identified or len(district.district(names[:1], names).names) < len(names):
            continue
        near = set(names).union(*(own for own in district.latents if not own.isdisjoint(names)))
        apart = [name for name in space.type_counts if name not in near]
        known = table.reduced(names)
        outcomes = int(np.prod(known.values.shape[-len(names) :]))
        values = known.values.reshape(-1, outcomes)
        # The last cell of each context follows from the others.
        contexts, cells = np.nonzero(~np.isnan(values[:, :-1]))
        while apart and len(cells) * _joint_types(space, apart) > rows_left:
            apart.remove(max(apart, key=space.type_counts.__getitem__))
        is_implied = not apart and district.ancestors(names) == set(names)
        if is_implied or not 0 < len(cells) <= rows_left:
            continue
        types = _joint_types(space, apart)
        count = types * len(cells)
        amounts = (np.arange(outcomes) == cells[:, None]) - values[contexts, cells][:, None]
        places = (np.arange(types)[:, None] * len(values) + contexts).reshape(-1, 1) * outcomes
        entries = (places + np.arange(outcomes)).ravel(), np.arange(count).repeat(outcomes)
        matrix = csr_array((np.tile(amounts.ravel(), types), entries), (types * values.size, count))
        zeros = np.zeros(count)
        found.append(Rows(Wiring.plain(known.part), zeros, zeros, None, matrix, tuple(apart)))
        rows_left -= count
    return found


def _joint_types(space: TypeSpace, names: list[str]) -> int:
    return int(np.prod([space.type_counts[name] for name in names]))
